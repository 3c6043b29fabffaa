"""What every format of embeddings offers: columns of vectors, numbers and text."""

import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from gridood.cli.embeddings.spool import Spool
from gridood.errors import DataError
from gridood.tasks.files.table import MISSING, listed
from gridood.tasks.files.vector_text import is_vector, parse_vector

Matrix = np.ndarray | Tensor  # (N, D). NumPy has no bfloat16.
ROWS_AT_ONCE = 1024
TEXT = "string[pyarrow]"  # far smaller than Python's strings
_NO_VECTOR = (*MISSING, "[]", "{}", "\\n")  # Postgres writes \N.


class Source(abc.ABC):
    """One file, with a row for each item."""

    names: list[str]
    vector_names: list[str]  # those of `names` that hold a vector in each cell
    has_names = True  # If not, its columns are numbered from 1.

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []  # how it was read, for the user to check

    @abc.abstractmethod
    def vectors(self, name: str, spool: Spool, is_wide: bool) -> Matrix:
        """With NaN for a missing vector, and D = 0 if all are. `is_wide` reads text as float64."""

    @abc.abstractmethod
    def numbers(self, name: str) -> np.ndarray:
        """In float64, with NaN where a value is missing. A word raises DataError."""

    @abc.abstractmethod
    def texts(self, name: str) -> pd.Series:
        """Each cell as the file spells it, or NA if it is empty."""

    @abc.abstractmethod
    def is_text(self, name: str) -> bool:
        """Whether it holds something other than a number to a cell."""

    def matrix(self, names: Sequence[str], spool: Spool, is_wide: bool) -> Matrix:
        """Columns of numbers, side by side."""
        columns = [self.numbers(name) for name in names]
        dtype = np.float32 if not is_wide and all(map(fits_float32, columns)) else np.float64
        starts = range(0, len(columns[0]), step := 8 * ROWS_AT_ONCE)
        return spool.mapped(
            np.stack([column[start : start + step] for column in columns], 1, dtype=dtype)
            for start in starts
        )

    def row_numbers(self) -> np.ndarray | None:
        """Each item's row in a text file, from 1. Rows of a binary file go by their index."""
        return None

    def place(self, index: int, name: str) -> str:
        rows = self.row_numbers()
        return f"{self.path}, row {index if rows is None else rows[index]}, column {name}"

    def _refuse_vectors(self, name: str) -> None:
        if name in self.vector_names:
            raise DataError(f"{self.path}, column {name}: expected a number a row, got vectors")

    def require(self, name: str) -> None:
        if name not in self.names:
            raise DataError(f"{self.path} has no column {name!r}; it has {listed(self.names)}")


def holds_vectors(cells: Iterable[Any]) -> bool | None:
    """Whether most of these cells of text do, of those that hold anything. None if none does."""
    found = [is_vector(cell) for cell in cells if not _is_missing(cell)]
    return 2 * sum(found) > len(found) if found else None


def fits_float32(values: np.ndarray) -> bool:
    """Embeddings do, and then break near ties as their .npy file does. Timestamps do not."""
    finite = values[np.isfinite(values)]
    size = np.abs(finite).max(initial=0)
    return size == 0 or (size < 1e15 and not 0 < np.ptp(finite) < size / 100)


class Stacker:
    """Joins the vectors of a column, which arrive in batches, into rows of one length."""

    def __init__(self, place: Callable[[int], str], is_wide: bool = False) -> None:
        self._place = place
        self._dtype: np.dtype | None = np.dtype(np.float64) if is_wide else None
        self._count = self._width = self._first = 0

    def from_cells(self, cells: Sequence[Any]) -> Iterator[np.ndarray]:
        """Of text, or of lists."""
        vectors = [self._vector(self._count + n, cell) for n, cell in enumerate(cells)]
        lengths = np.array([len(vector) for vector in vectors], np.int64)
        return self._rows(lengths, np.concatenate([np.empty(0), *vectors]), is_parsed=True)

    def from_flat(self, lengths: np.ndarray, values: np.ndarray) -> Iterator[np.ndarray]:
        """Of vectors that lie end to end in floats. A missing one has the length 0."""
        return self._rows(lengths, values, is_parsed=False)

    def rest(self) -> Iterator[np.ndarray]:
        """The rows that still wait for a width, as no vector came."""
        if not self._width:
            yield np.empty((self._count, 0), np.float32)

    def _rows(
        self, lengths: np.ndarray, values: np.ndarray, is_parsed: bool
    ) -> Iterator[np.ndarray]:
        start, self._count = self._count, self._count + len(lengths)
        present = lengths > 0
        waiting = 0
        if not self._width:
            if not present.any():
                return
            waiting, self._first = start, start + int(present.argmax())
            self._width = int(lengths[present][0])
        if (odd := present & (lengths != self._width)).any():
            raise DataError(
                f"{self._place(start + int(odd.argmax()))}: expected {self._width:,} numbers, as "
                f"in {self._place(self._first)}, got {lengths[odd][0]:,}"
            )
        rows = values.reshape(-1, self._width)
        if is_parsed:
            if self._dtype is None:
                self._dtype = np.dtype("f4" if all(map(fits_float32, rows.T)) else "f8")
            rows = rows.astype(self._dtype)
        for done in range(0, waiting, ROWS_AT_ONCE):
            yield np.full((min(ROWS_AT_ONCE, waiting - done), self._width), np.nan, rows.dtype)
        if not present.all():
            rows, found = np.full((len(lengths), self._width), np.nan, rows.dtype), rows
            rows[present] = found
        yield rows

    def _vector(self, index: int, cell: Any) -> np.ndarray:
        if _is_missing(cell):
            return np.empty(0)
        try:
            return parse_vector(cell) if isinstance(cell, str) else _from_list(cell)
        except ValueError as error:
            raise DataError(f"{self._place(index)}: {error}") from error


def _from_list(cell: Any) -> np.ndarray:
    try:
        vector = np.array(cell, np.float64)
    except (TypeError, ValueError, OverflowError):
        vector = np.empty(())
    if vector.ndim == 2 and len(vector) == 1:  # a model's batch of one
        return vector[0]
    if vector.ndim != 1:
        raise ValueError(f"expected one vector of numbers, got {cell!s:.60}")
    return vector


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return len(cell) < 20 and cell.strip().lower() in _NO_VECTOR
    return cell is None or (isinstance(cell, float) and np.isnan(cell))
