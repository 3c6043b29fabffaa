"""Parquet as a source of embeddings, read in batches. A struct's field is a column such as a.b."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gridood.cli.embeddings.source import (
    ROWS_AT_ONCE,
    TEXT,
    Matrix,
    Source,
    Stacker,
    holds_vectors,
)
from gridood.cli.embeddings.spool import Spool, float_type
from gridood.errors import DataError, one_line
from gridood.tasks.files.stored import opened_file


class ParquetSource(Source):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._opened() as file:
            schema = _flat(pa.Table.from_batches([], file.schema_arrow)).schema
        self.names = schema.names
        self._types = {field.name: _plain_type(field.type) for field in schema}
        if len(self._types) < len(self.names):
            raise DataError(f"{path} has two columns of one name; rename one")
        self.vector_names = [name for name in self.names if self._holds_vectors(name)]

    def vectors(self, name: str, spool: Spool, is_wide: bool) -> Matrix:
        def batches() -> Iterator[np.ndarray]:
            stacker = Stacker(lambda index: self.place(index, name), is_wide)
            for batch in self._batches([name]):
                cells = _plain(batch[name])
                if not _is_list(cells.type) or not _is_number(cells.type.value_type):
                    yield from stacker.from_cells(cells.to_pylist())
                    continue
                lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
                yield from stacker.from_flat(lengths, _floats(cells.flatten()))
            yield from stacker.rest()

        return spool.mapped(batches())

    def numbers(self, name: str) -> np.ndarray:
        if self.is_text(name):
            raise DataError(
                f"{self.path}, column {name}: expected numbers, got {self._types[name]}"
            )
        return _floats(_plain(self._column(name))).astype(np.float64)

    def texts(self, name: str) -> pd.Series:
        cells = self._column(name)
        kind = self._types[name]
        if _is_string(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            return pd.Series(pd.arrays.ArrowStringArray(_plain(cells).cast(pa.large_string())))
        return pd.Series(map(_spelled, cells.to_pylist()), dtype=TEXT)

    def is_text(self, name: str) -> bool:
        kind = self._types[name]
        return not (_is_number(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind))

    def matrix(self, names: Sequence[str], spool: Spool, is_wide: bool) -> Matrix:
        for name in filter(self.is_text, names):
            self.numbers(name)  # It names the fault.
        return spool.mapped(
            np.stack([_floats(_plain(batch[name])) for name in names], 1)
            for batch in self._batches(names)
        )

    def _holds_vectors(self, name: str) -> bool:
        kind = self._types[name]
        if _is_list(kind):
            entry = kind.value_type
            return _is_number(entry.value_type if _is_list(entry) else entry)
        for batch in self._batches([name]) if _is_string(kind) else ():
            cells = _plain(batch[name]).drop_null()[:100].to_pylist()
            if (verdict := holds_vectors(cells)) is not None:
                return verdict
        return False

    def _column(self, name: str) -> pa.ChunkedArray:
        with self._opened() as file:
            return _flat(file.read([name], use_threads=False))[name]

    def _batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        with self._opened() as file:
            for batch in file.iter_batches(ROWS_AT_ONCE, columns=names, use_threads=False):
                yield _flat(pa.Table.from_batches([batch]))

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        with opened_file(self.path) as raw:
            try:
                # Otherwise it would hold a whole row group, which may be the whole file.
                yield pq.ParquetFile(raw, buffer_size=2**20, pre_buffer=False)
            except pa.ArrowException as error:
                raise DataError(
                    f"{self.path} is truncated or damaged, or not Parquet: {one_line(error)}"
                ) from error


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _plain(column: pa.ChunkedArray) -> pa.Array:
    """One array, with the values behind any categories or extension type."""
    cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(cells, pa.ExtensionArray):
        return cells.storage
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def _floats(cells: pa.Array) -> np.ndarray:
    """With NaN for null, in a dtype that only the column's type decides."""
    is_plain = pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)
    dtype = float_type(np.dtype(cells.type.to_pandas_dtype() if is_plain else np.float64))
    cells = cells if is_plain else cells.cast(pa.float64())
    return cells.to_numpy(zero_copy_only=False).astype(dtype, copy=False)


def _spelled(value: Any) -> str | None:
    if value is None or value != value:
        return None
    if isinstance(value, float):  # pandas makes floats of whole numbers that have a gap.
        return repr(value).removesuffix(".0")
    return value.hex() if isinstance(value, bytes) else str(value)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def _is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())
