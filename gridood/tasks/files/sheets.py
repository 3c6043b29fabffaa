"""Problems in a table with one problem to a row, such as a spreadsheet's CSV."""

import csv
import functools
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from gridood._runtime.text import cell_text
from gridood.errors import DataError
from gridood.tasks.files.columns import Columns, Header, header_for
from gridood.tasks.files.stored import (
    blocks,
    check_size,
    find_answers,
    in_one_dtype,
    most_problems,
    out_of_range,
    shown,
)
from gridood.tasks.files.table import Table, find_table
from gridood.tasks.problems import StoredProblems
from gridood.tasks.rng import random_words, stream_key

_OTHER_WORDS = {
    "add": ("+", "addition", "plus", "sum"),
    "multiply": ("*", "\N{MULTIPLICATION SIGN}", "x", "mul", "multiplication", "times", "product"),
}
_SUMMARY = r"((grand |sub)?totals?|sum|mean|average):?"


def read_sheet(path: Path, context_length: int, operations: tuple[str, ...]) -> StoredProblems:
    header = Header(context_length, bool(operations))
    table = find_table(path, header=True, is_name=header.is_known)
    if sum(map(header.is_known, table.titles)) < 2:
        raise DataError(f"{path}: expected a header such as {header.example}, and found none")
    where = f"{path}, row {table.header_row}"
    columns = header.columns(table.titles, where)
    offered = len(columns.offered) + columns.are_foils
    sizes = context_length, offered, len(columns.terms[0])
    check_size(where, 0, *sizes)
    most = most_problems(*sizes)
    if (room := table.count_rows(most)) > most:
        raise DataError(f"{path}: expected at most {most:,} rows of this size, got more")

    arrays: dict[str, np.ndarray] = {}
    count = 0
    for cells in table.read_in_pieces():
        parts = _problems(table, cells, columns, operations, count)
        for name, values in parts.items():
            if name not in arrays:
                arrays[name] = np.empty((room, *values.shape[1:]), values.dtype)
            arrays[name][count : count + len(values)] = values
        count += len(parts["rows"])
    if not count:
        raise DataError(f"{path} has no problems below its header in row {table.header_row}")
    arrays = {name: values[:count] for name, values in arrays.items()}
    others = [name for name in ("correct", "operation", "rows") if name in arrays]
    indices = {name: torch.from_numpy(arrays.pop(name)) for name in others}
    return StoredProblems(**in_one_dtype(arrays), **indices)


def write_sheet(
    path: Path, stored: StoredProblems, operations: tuple[str, ...], separator: str
) -> None:
    _, length, dimensions = stored.context.shape
    points, choices = [stored.context.numpy(), stored.answers.numpy()[:, None]], 0
    if stored.choices is not None:
        points.append(stored.choices.numpy())
        choices = stored.choices.shape[1]
        # A table tells the right choice only by its value.
        find_answers(points[1][:, 0], points[2], lambda row: f"{path.name}, problem {row}")
    titles = header_for(length, choices, dimensions, stored.operation is not None)
    words = list(map(cell_text, operations))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        writer.writerow(titles)
        for block in blocks(points[-1]):
            values = np.concatenate([part[block] for part in points], axis=1)
            # Python writes the shortest digits that give the same float back.
            rows = values.reshape(len(values), -1).tolist()
            if stored.operation is not None:
                for row, operation in zip(rows, stored.operation[block].tolist(), strict=True):
                    row.append(words[operation])
            writer.writerows(rows)


def _problems(
    table: Table, cells: pd.DataFrame, columns: Columns, operations: tuple[str, ...], start: int
) -> dict[str, np.ndarray]:
    """The members of StoredProblems for a piece whose first problem has the index `start`."""
    points = [*columns.terms, *columns.offered]
    coordinates = [places for point in points for places in point]
    used = cells.columns[[*itertools.chain(*coordinates), *columns.operation]]
    cells = _without_empty_rows(cells, used)
    _refuse_a_summary(table, cells.drop(columns=used), bool(operations))

    rows = cells.index.to_numpy(np.int64)
    values = np.stack([_agreed(table, cells, places, _coordinates) for places in coordinates], 1)
    values = values.reshape(len(rows), len(points), len(points[0]))
    context, answers, offered = np.split(values, [len(columns.terms) - 1, len(columns.terms)], 1)
    parts = {"rows": rows, "context": context, "answers": answers[:, 0]}
    if columns.operation:
        read = functools.partial(_operations, operations=operations)
        parts["operation"] = _agreed(table, cells, columns.operation, read)

    def where(index: int) -> str:
        return f"{table.path}, row {rows[index]}"

    if columns.are_foils:
        parts["choices"], parts["correct"] = _among_foils(answers, offered, start, where)
    elif columns.offered:
        parts["choices"], parts["correct"] = offered, find_answers(answers[:, 0], offered, where)
    return parts


def _without_empty_rows(cells: pd.DataFrame, used: pd.Index) -> pd.DataFrame:
    gaps = cells[_is_blank(cells[used[0]])]
    for name in used[1:]:
        gaps = gaps[_is_blank(gaps[name])] if len(gaps) else gaps
    return cells.drop(index=gaps.index)


def _is_blank(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biuf":
        return column.isna()
    return column.isna() | column.astype(str).str.strip().eq("")


def _refuse_a_summary(table: Table, extra: pd.DataFrame, has_operations: bool) -> None:
    """A last row of totals has a number in every column, just as a problem has."""
    if len(extra) < 2:
        return
    for name, column in extra.tail(100).items():
        labels = column.astype(str).str.strip()
        is_summary = labels.str.fullmatch(_SUMMARY, case=False, na=False)
        if is_summary.iloc[-1] and is_summary.sum() == 1:
            label, place = labels.iloc[-1], table.place(labels.index[-1], name)
            if not (has_operations and label.lower() == "sum"):
                raise DataError(
                    f"{place}: expected a problem, got a row called {label!r}; delete it"
                )


def _agreed(
    table: Table,
    cells: pd.DataFrame,
    places: list[int],
    read: Callable[[Table, pd.Series], np.ndarray],
) -> np.ndarray:
    """The values of a column, which its repeats must have too."""
    first, *repeats = places
    values = read(table, cells.iloc[:, first])
    for place in repeats:
        if (differs := read(table, cells.iloc[:, place]) != values).any():
            raise DataError(
                f"{table.path}, row {cells.index[differs.argmax()]}: columns {first + 1} and "
                f"{place + 1} both give {table.titles[first]}, and they differ; delete one"
            )
    return values


def _coordinates(table: Table, column: pd.Series) -> np.ndarray:
    # pandas reads a column of TRUE and FALSE as truth values, which would pass for 1 and 0.
    values = table.numbers(column.astype(str) if column.dtype.kind == "b" else column)
    if (at := out_of_range(values)) is not None:
        expected = "a number" if np.isnan(values[at]) else "a number within ±2^31"
        raise _bad_cell(table, column, at[0], expected)
    return values


def _operations(table: Table, column: pd.Series, operations: tuple[str, ...]) -> np.ndarray:
    numbers = {w: n for n, one in enumerate(operations) for w in _OTHER_WORDS.get(one, ())}
    numbers |= {w.lower(): n for n, one in enumerate(operations) for w in (cell_text(one), one)}
    codes, words = column.factorize(use_na_sentinel=False)
    found = np.array([numbers.get(str(word).strip().lower(), -1) for word in words], np.int64)
    if (unknown := found[codes] < 0).any():
        raise _bad_cell(table, column, int(unknown.argmax()), " or ".join(operations))
    return found[codes]


def _bad_cell(table: Table, column: pd.Series, at: int, expected: str) -> DataError:
    is_blank = _is_blank(column).iloc[at]
    found = "an empty cell" if is_blank else repr(str(column.iloc[at]).strip()[:60])
    return DataError(
        f"{table.place(column.index[at], column.name)}: expected {expected}, got {found}"
    )


def _among_foils(
    answers: np.ndarray, foils: np.ndarray, start: int, where: Callable[[int], str]
) -> tuple[np.ndarray, np.ndarray]:
    """Puts each answer (N, 1, D) among its foils, at a place that the problem's index decides."""
    if (same := (foils == answers).all(2).any(1)).any():
        at = int(same.argmax())
        raise DataError(f"{where(at)}: the answer {shown(answers[at, 0])} is one of the foils too")
    count = foils.shape[1] + 1
    indices = torch.arange(start, start + len(foils), device="cpu")
    correct = random_words(stream_key("place among foils"), indices, 1).numpy() % count  # (N, 1)
    places = np.arange(count)
    order = np.where(places == correct, count - 1, places - (places > correct))
    choices = np.take_along_axis(np.concatenate((foils, answers), axis=1), order[..., None], axis=1)
    return choices, correct[:, 0]
