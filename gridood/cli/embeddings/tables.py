"""A table in text, such as a CSV or a file of word vectors, as a source of embeddings."""

import csv
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from gridood.cli.embeddings.source import (
    ROWS_AT_ONCE,
    TEXT,
    Matrix,
    Source,
    Stacker,
    holds_vectors,
)
from gridood.cli.embeddings.spool import Spool
from gridood.errors import DataError
from gridood.tasks.files.table import SEPARATORS, Table

# The usual limit of 131,072 characters is less than a long document, or 7,000 numbers.
csv.field_size_limit(2**26)


class TableSource(Source):
    """As in pandas, only a blank line gets no index."""

    def __init__(self, table: Table) -> None:
        super().__init__(table.path)
        self.table, self.names, self.has_names = table, table.names, bool(table.header_row)
        self._short = table.short_rows()
        self._blank = [row for row, cells in self._short.items() if not cells]
        self.vector_names = self._find_vectors()
        if len(self.names) > 1:
            self.notes.append(f"separated by {SEPARATORS[table.separator]}")
        self.notes.append("with a header" if table.header_row else "with no header")
        if table.has_counts:
            self.notes.append("below a line of two counts")
        elif above := (table.header_row or table.first_row) - 1:
            self.notes.append(f"{above} row(s) of title skipped")
        if not len(rows := self.row_numbers()):
            return
        if gaps := [row for row in self._blank if row < rows[-1]]:
            self.notes.append(
                f"{len(gaps):,} blank line(s) not counted, the first in row {gaps[0]}"
            )

    def vectors(self, name: str, spool: Spool, is_wide: bool) -> Matrix:
        def batches() -> Iterator[np.ndarray]:
            stacker = Stacker(lambda index: self.place(index, name), is_wide)
            for cells in self._pieces(as_text=True):
                yield from stacker.from_cells(cells[name].tolist())
            yield from stacker.rest()

        return spool.mapped(batches())

    def numbers(self, name: str) -> np.ndarray:
        self._refuse_vectors(name)
        return self.table.numbers(self._cells[name])

    def texts(self, name: str) -> pd.Series:
        return pd.concat(cells[name].astype(TEXT) for cells in self._pieces(as_text=True))

    def is_text(self, name: str) -> bool:
        if name in self.vector_names or (self.table.has_counts and name == self.names[0]):
            return True
        return self.table.is_text(self._cells[name])

    def matrix(self, names: Sequence[str], spool: Spool, is_wide: bool) -> Matrix:
        for name in names:
            self._refuse_vectors(name)
        self._refuse_short_rows(names)
        self._refuse_a_second_header(names)
        return super().matrix(names, spool, is_wide)

    def row_numbers(self) -> np.ndarray:
        return self._cells.index.to_numpy()

    @functools.cached_property
    def _cells(self) -> pd.DataFrame:
        """All but the vectors, whose text is several times their size."""
        if not self.vector_names:
            return self.table.read().drop(index=self._blank, errors="ignore")
        return pd.concat(cells.drop(columns=self.vector_names) for cells in self._pieces())

    def _pieces(self, as_text: bool = False) -> Iterator[pd.DataFrame]:
        for cells in self.table.read_in_pieces(ROWS_AT_ONCE, as_text):
            yield cells[~cells.index.isin(self._blank)]

    def _find_vectors(self) -> list[str]:
        """Each column is judged by its first cells that hold something."""
        verdicts: dict[str, bool | None] = dict.fromkeys(self.names)
        for cells in self._pieces():
            filled, kinds = cells.notna().any(), cells.dtypes
            for name in filled.index[filled]:
                if verdicts[name] is None:
                    is_text = kinds[name].kind not in "biuf"
                    verdicts[name] = is_text and holds_vectors(map(str, cells[name].dropna()))
            if None not in verdicts.values():
                break
        return [name for name, verdict in verdicts.items() if verdict]

    def _refuse_short_rows(self, names: Sequence[str]) -> None:
        """A row with no features is only missing. Of one with too few, any may be the lost one."""
        places = [self.names.index(name) for name in names]
        for row, cells in self._short.items():
            if min(places) < cells <= max(places) and self._cells.loc[row, names].notna().any():
                count = sum(place < cells for place in places)
                raise DataError(
                    f"{self.path}, row {row}: expected {len(names):,} numbers, got {count:,}"
                )

    def _refuse_a_second_header(self, names: Sequence[str]) -> None:
        """pandas names columns 0, 1, 2 and so on, which would pass for a row of numbers."""
        if not self.has_names or len(names) < 2 or not all(map(str.isdecimal, names)):
            return
        repeats = np.logical_and.reduce([self.numbers(name) == int(name) for name in names])
        if repeats.any() and any((self.numbers(name) % 1 > 0).any() for name in names):
            raise DataError(
                f"{self.path}, row {self.row_numbers()[repeats.argmax()]}: the header is repeated "
                "here, as appending to a file does. Delete each repeat"
            )
