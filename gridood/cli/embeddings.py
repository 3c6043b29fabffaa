"""Embeddings in a .npy file or a table, and which of a table's columns are features."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gridood.errors import DataError, one_line
from gridood.tasks.files.table import SEPARATORS, HeaderError, Table, find_table, listed

_NAMES_A_ROW = re.compile(
    r"(?i:unnamed: \d+|#|no\.?|row|level_0|(.*[ _.-])?(id|idx|index|key))|.*[a-z](Id|ID)"
)
_NAMES_NO_FEATURE = re.compile(r"(.*[ _.-])?(label|target|class|score|relevance|weight)s?", re.I)
# Fewer whole numbers than this may well all differ by chance.
_ENOUGH_TO_BE_IDS = 20


@dataclasses.dataclass(frozen=True)
class Embeddings:
    values: np.ndarray  # (N, D). Those of a .npy file are mapped, not read.
    notes: list[str]  # how the file was read, for the user to check
    names: Sequence[str] = ()  # of a table: the columns that `values` holds
    rows: Sequence[int] = ()  # and each item's row
    table: Table | None = None
    scores: np.ndarray | None = None

    def place_of(self, index: int) -> str:
        return (
            f"index {index}" if self.table is None else f"index {index}, in row {self.rows[index]}"
        )


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def read_embeddings(
    path: Path,
    *,
    header: bool | None = None,
    columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
    score_column: str | None = None,
    like: Embeddings | None = None,
) -> Embeddings:
    """A table's features are `columns`, where A:B is a range, or else all that look like features.

    Those in `ignore` are left out. A column that may or may not be a feature raises DataError.
    With `like`, a table with the same columns or the same header has the same features.
    """
    if is_array_file(path):
        values = _mapped(path)
        if values.ndim != 2 or not values.size:
            raise DataError(f"{path}: expected shape (items, dimensions), got {values.shape}")
        if _counts_rows(values[:1000, 0]):
            return Embeddings(values, ["its first column counts the rows, and IS a feature"])
        return Embeddings(values, [])
    table = find_table(path, header)
    other = like.table if like else None
    if like and other and (table.names == other.names or (table.header_row and other.header_row)):
        columns = like.names
    if score_column and score_column not in table.names:
        raise _no_column(table, score_column)
    ignored = {*_expanded(table, ignore), score_column}
    names = [name for name in _expanded(table, columns) or table.names if name not in ignored]
    cells, notes = _items(table)
    left_out = [] if columns else _not_features(table, cells[names])
    if left_out:
        notes.append(f"without the id, text or empty column(s) {listed(left_out)}")
    if not (names := [name for name in names if name not in left_out]):
        raise DataError(f"{path}: no column of features is left among {listed(table.names)}")
    features = [table.numbers(cells[name]) for name in names]
    is_wide = like is not None and like.values.dtype == np.float64  # Equal rows must stay equal.
    dtype = np.float32 if not is_wide and all(map(_fits_float32, features)) else np.float64
    values = np.stack(features, 1, dtype=dtype)
    scores = table.numbers(cells[score_column]) if score_column else None
    return Embeddings(values, notes, names, cells.index, table, scores)


def read_scores(path: Path, count: int) -> np.ndarray:
    """One number for each item, (N,). The expected `count` tells a header of 0 from a score."""
    if is_array_file(path):
        values = _mapped(path)
    else:
        try:
            table = find_table(path)
        except HeaderError:
            table = find_table(path, header=False)
        cells, _ = _items(table)
        if not table.header_row and len(cells) == count + 1 and cells.iat[0, -1] == 0:
            cells, _ = _items(table := find_table(path, header=True))
        names = [n for n in cells if cells[n].notna().any() and not table.is_text(cells[n])]
        names = [name for name in names if not _NAMES_A_ROW.fullmatch(name)] or names
        if len(names) != 1:
            raise DataError(f"{path}: expected one column of scores, got {listed(table.names)}")
        values = table.numbers(cells[names[0]])
    if values.shape[1:] not in ((), (1,)) or not values.ndim:
        raise DataError(f"{path}: expected one score for each item, got shape {values.shape}")
    return values.astype(np.float64).reshape(-1)


def _items(table: Table) -> tuple[pd.DataFrame, list[str]]:
    """A row for each item, and notes. As in pandas, only a blank line gets no index."""
    cells = table.read()
    notes = [f"separated by {SEPARATORS[table.separator]}"] if len(table.titles) > 1 else []
    notes.append("with a header" if table.header_row else "with no header")
    if above := (table.header_row or table.first_row) - 1:
        notes.append(f"{above} row(s) of title skipped")
    if cells.isna().all(axis=1).any():
        blank = table.blank_lines()
        cells = cells.drop(index=blank, errors="ignore")
        if gaps := [row for row in blank if row < cells.index.max()]:
            notes.append(f"{len(gaps):,} blank line(s) not counted, the first in row {gaps[0]}")
    if cells.empty:
        raise DataError(f"{table.path} has no rows below its header")
    return cells, notes


def _mapped(path: Path) -> np.ndarray:
    try:
        values = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError) as error:
        raise DataError(
            f"{path}: expected one whole array of numbers from numpy.save ({one_line(error)})"
        ) from error
    if values.dtype.kind not in "biuf":
        raise DataError(f"{path}: expected real numbers, got {values.dtype}")
    if values.dtype in (np.float16, np.float32, np.float64):
        return values
    return values.astype(np.float64 if values.dtype.itemsize > 2 else np.float32)


def _expanded(table: Table, wanted: Sequence[str]) -> list[str]:
    names, found = table.names, []
    for entry in wanted:
        ends = [entry] if entry in names else entry.split(":", 1)
        if unknown := [end for end in ends if end not in names]:
            raise _no_column(table, unknown[0])
        start, stop = sorted(names.index(end) for end in (ends[0], ends[-1]))
        found += names[start : stop + 1]
    return list(dict.fromkeys(found))


def _no_column(table: Table, name: str) -> DataError:
    return DataError(f"{table.path} has no column {name!r}; it has {listed(table.names)}")


def _fits_float32(column: np.ndarray) -> bool:
    """Embeddings do, and then break near ties as their .npy file does. Timestamps do not."""
    finite = column[np.isfinite(column)]
    size = np.abs(finite).max(initial=0)
    return size == 0 or (size < 1e15 and not 0 < np.ptp(finite) < size / 100)


def _counts_rows(values: np.ndarray) -> bool:
    return len(values) > 2 and bool((np.diff(values.astype(np.float64)) == 1).all())


def _not_features(table: Table, cells: pd.DataFrame) -> list[str]:
    """The columns that plainly hold ids, text or nothing. One in doubt raises DataError."""
    names = list(cells.columns)
    plain = [name for name in names if _NAMES_A_ROW.fullmatch(name) or table.is_text(cells[name])]
    rest = {name: table.numbers(cells[name]) for name in names if name not in plain}
    rest = {name: values[np.isfinite(values)] for name, values in rest.items()}
    whole = [name for name, values in rest.items() if (values % 1 == 0).all()]
    distinct = {name: len(np.unique(rest[name])) for name in whole}
    for name, values in rest.items():
        doubt = None
        if not len(values) or (name == names[0] and name in whole and _counts_rows(values)):
            plain.append(name)
        elif _NAMES_NO_FEATURE.fullmatch(name):
            doubt = "is not named like a feature"
        elif distinct.get(name, 0) > 1 and len(whole) < len(rest):
            doubt = "has whole numbers where others have fractions, so it may be an id or a label"
        elif distinct.get(name) == len(values) and (
            len(values) >= _ENOUGH_TO_BE_IDS or (len(values) > 2 and (np.diff(values) > 0).all())
        ):
            doubt = "has a different whole number in each row, so it may be an id"
        if doubt:
            raise DataError(
                f"{table.path}: column {name} {doubt}. Leave it out with --ignore, or name the "
                "features with --columns FIRST:LAST"
            )
    return plain
