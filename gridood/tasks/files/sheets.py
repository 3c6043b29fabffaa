"""Problems in a table with one problem to a row, such as a spreadsheet's CSV."""

import csv
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from gridood._runtime.text import cell_text
from gridood.errors import DataError
from gridood.tasks.files.columns import OPERATION, Columns, Header, header_for
from gridood.tasks.files.stored import (
    blocks,
    check_size,
    find_answers,
    in_one_dtype,
    most_problems,
    out_of_range,
    shown,
)
from gridood.tasks.files.table import Table, find_named_table
from gridood.tasks.problems import StoredProblems
from gridood.tasks.rng import random_words, stream_key

_OTHER_WORDS = {
    "add": ("+", "addition", "plus", "sum"),
    "multiply": ("*", "\N{MULTIPLICATION SIGN}", "x", "mul", "multiplication", "times", "product"),
}
_SUMMARY = r"\s*((grand |sub)?totals?|sum|mean|average):?\s*"


def read_sheet(path: Path, context_length: int, operations: tuple[str, ...]) -> StoredProblems:
    header = Header(context_length, bool(operations))
    if (table := find_named_table(path, header.is_known)) is None:
        raise DataError(f"{path}: expected a header such as {header.example}, and found none")
    where = f"{path}, row {table.header_row}"
    columns = header.columns(table.titles, where)
    offered = len(columns.offered) + columns.are_foils
    sizes = context_length, offered, len(columns.terms[0])
    check_size(where, 0, *sizes)
    most = most_problems(*sizes)
    if (room := table.count_rows(most)) > most:
        raise DataError(f"{path}: expected at most {most:,} rows of this size, got more")
    table.refuse_shifts_past(columns.width)

    arrays: dict[str, np.ndarray] = {}
    count = 0
    for piece in table.pieces():
        parts = _problems(piece, columns, operations, count)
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
    titles = header_for(length, choices, dimensions) + [OPERATION] * (stored.operation is not None)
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
    piece: Table, columns: Columns, operations: tuple[str, ...], start: int
) -> dict[str, np.ndarray]:
    """The members of StoredProblems for a piece whose first problem has the index `start`."""
    names = piece.names
    points = [*columns.terms, *columns.offered]
    coordinates = [[names[place] for place in places] for point in points for places in point]
    tags = [names[place] for place in columns.operation]
    used = [*(name for repeats in coordinates for name in repeats), *tags]
    piece = _without_empty_rows(piece, used)
    _refuse_a_summary(piece, [name for name in names if name not in used], bool(operations))

    rows = piece.cells.index.to_numpy(np.int64)
    values = np.stack([_agreed(piece, repeats, _coordinates) for repeats in coordinates], axis=1)
    values = values.reshape(len(rows), len(points), len(points[0]))
    context, answers, offered = np.split(values, [len(columns.terms) - 1, len(columns.terms)], 1)
    parts = {"rows": rows, "context": context, "answers": answers[:, 0]}
    if tags:
        parts["operation"] = _agreed(piece, tags, functools.partial(_operations, operations))

    def where(index: int) -> str:
        return f"{piece.path}, row {rows[index]}"

    if columns.are_foils:
        parts["choices"], parts["correct"] = _among_foils(answers, offered, start, where)
    elif columns.offered:
        parts["choices"], parts["correct"] = offered, find_answers(answers[:, 0], offered, where)
    return parts


def _without_empty_rows(piece: Table, used: list[str]) -> Table:
    filled = np.zeros(len(piece.cells), bool)
    for name in used:
        column = piece.cells[name]
        has_value = column.notna().to_numpy(bool)
        if column.dtype.kind not in "biuf":
            has_value = has_value & column.astype(str).str.strip().ne("").to_numpy(bool)
        filled |= has_value
        if filled.all():
            return piece
    return dataclasses.replace(piece, cells=piece.cells[filled])


def _refuse_a_summary(piece: Table, extra: list[str], has_operations: bool) -> None:
    """A last row of totals has a number in every column, just as a problem has."""
    for name in extra:
        if piece.cells[name].dtype.kind in "biuf" or len(piece.cells) < 2:
            continue
        labels = piece.cells[name].iloc[-100:].astype(str)
        is_summary = labels.str.fullmatch(_SUMMARY, case=False, na=False)
        label = str(labels.iloc[-1]).strip()
        may_be_operation = has_operations and label.lower() == "sum"
        if is_summary.iloc[-1] and is_summary.sum() == 1 and not may_be_operation:
            place = piece.place(labels.index[-1], name)
            raise DataError(f"{place}: expected a problem, got a row called {label!r}; delete it")


def _agreed(piece: Table, names: list[str], read: Callable[[Table, str], np.ndarray]) -> np.ndarray:
    """The values of a column, which its repeats must have too."""
    values = read(piece, names[0])
    for name in names[1:]:
        if (differs := read(piece, name) != values).any():
            row = piece.cells.index[differs.argmax()]
            first, second = (piece.names.index(one) + 1 for one in (names[0], name))
            raise DataError(
                f"{piece.path}, row {row}: columns {first} and {second} both give {names[0]}, "
                "and they differ; rename or delete one"
            )
    return values


def _coordinates(piece: Table, name: str) -> np.ndarray:
    column = piece.cells[name]
    # pandas reads a column of TRUE and FALSE as truth values, which would pass for 1 and 0.
    values = np.full(len(column), np.nan) if column.dtype.kind == "b" else piece.numbers(name)
    if (at := out_of_range(values)) is not None:
        found = "an empty cell" if column.isna().iloc[at[0]] else str(column.iloc[at[0]]).strip()
        place = piece.place(column.index[at[0]], name)
        reach = " within ±2^31" * (not np.isnan(values[at]))
        raise DataError(f"{place}: expected a number{reach}, got {found or 'an empty cell'}")
    return values


def _operations(operations: tuple[str, ...], piece: Table, name: str) -> np.ndarray:
    numbers = {w: n for n, one in enumerate(operations) for w in _OTHER_WORDS.get(one, ())}
    numbers |= {w.lower(): n for n, one in enumerate(operations) for w in (cell_text(one), one)}
    codes, words = piece.cells[name].factorize(use_na_sentinel=False)
    found = np.array([numbers.get(str(word).strip().lower(), -1) for word in words], np.int64)
    if (unknown := found[codes] < 0).any():
        at = int(unknown.argmax())
        column = piece.cells[name]
        word = "an empty cell" if column.isna().iloc[at] else repr(str(column.iloc[at])[:60])
        place = piece.place(column.index[at], name)
        raise DataError(f"{place}: expected {' or '.join(operations)}, got {word}")
    operation: np.ndarray = found[codes]
    return operation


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
