"""JSON Lines as a source of embeddings. A nested field is a column such as metadata.label."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gridood.cli.embeddings.source import ROWS_AT_ONCE, TEXT, Matrix, Source, Stacker
from gridood.cli.embeddings.spool import Spool
from gridood.errors import DataError
from gridood.tasks.files.table import MISSING, opened_text
from gridood.tasks.files.vector_text import is_vector

_ONE_TO_A_LINE = "expected one item to a line, as to_json(orient='records', lines=True) writes"


class JsonLinesSource(Source):
    """Numbers are kept as the file spells them, so that no long id is rounded."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._rows: list[int] = []
        self._cells: dict[str, dict[int, str]] = {}  # by name and index
        votes: dict[str, int] = {}  # the cells with a vector, less those with something else
        for index, (row, record) in enumerate(self._records()):
            self._rows.append(row)
            for name, value in record.items():
                cells = self._cells.setdefault(name, {})
                if value is None or value in ("", []):
                    continue
                holds_vector = _is_vector(value)
                votes[name] = votes.get(name, 0) + (1 if holds_vector else -1)
                if not holds_vector:
                    cells[index] = value if isinstance(value, str) else json.dumps(value)
        self.names = list(self._cells)
        self.vector_names = [name for name in self.names if votes.get(name, 0) > 0]

    def vectors(self, name: str, spool: Spool, is_wide: bool) -> Matrix:
        def batches() -> Iterator[np.ndarray]:
            stacker = Stacker(lambda index: self.place(index, name), is_wide)
            cells = (record.get(name) for _, record in self._records())
            while batch := list(itertools.islice(cells, ROWS_AT_ONCE)):
                yield from stacker.from_cells(batch)
            yield from stacker.rest()

        return spool.mapped(batches())

    def numbers(self, name: str) -> np.ndarray:
        self._refuse_vectors(name)
        values = np.full(len(self._rows), np.nan)
        for index, cell in self._cells[name].items():
            if (number := _number(cell)) is None:
                raise DataError(f"{self.place(index, name)}: expected a number, got {cell[:60]!r}")
            values[index] = number
        return values

    def texts(self, name: str) -> pd.Series:
        return pd.Series(map(self._cells[name].get, range(len(self._rows))), dtype=TEXT)

    def is_text(self, name: str) -> bool:
        words = [_number(cell) is None for cell in self._cells[name].values()]
        return name in self.vector_names or 2 * sum(words) > len(words)

    def row_numbers(self) -> np.ndarray:
        return np.array(self._rows)

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        with opened_text(self.path) as file:
            for row, line in enumerate(file, 1):
                if line.isspace():
                    continue
                try:
                    # Files that were joined may each have had a byte-order mark.
                    value = json.loads(line.lstrip("\ufeff"), parse_float=str, parse_int=str)
                except (json.JSONDecodeError, RecursionError) as error:
                    cause = getattr(error, "msg", "nested too deeply")
                    raise DataError(f"{self.path}, row {row}: {cause}; {_ONE_TO_A_LINE}") from error
                if not (value is None or isinstance(value, dict) or _is_vector(value)):
                    raise DataError(f"{self.path}, row {row}: {_ONE_TO_A_LINE}")
                yield row, dict(_fields(value if isinstance(value, dict) else {"1": value}))


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        # An API's answer is a list with one record for each input.
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
            value = value[0]
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _is_vector(value: Any) -> bool:
    if not isinstance(value, list):
        return isinstance(value, str) and is_vector(value)
    if len(value) == 1 and isinstance(value[0], list):
        return _is_vector(value[0])
    return all(
        not isinstance(one, list | dict) and _number(str(one)) is not None for one in value[:4]
    )


def _number(cell: str) -> float | None:
    try:
        return np.nan if cell.lower() in MISSING else float(cell)
    except ValueError:
        return None
