""".npy, .npz and safetensors as sources. A 2-D array is a column of vectors, a 1-D one of cells."""

import abc
import json
import math
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors
import torch

from gridood.cli.embeddings.source import ROWS_AT_ONCE, TEXT, Matrix, Source
from gridood.cli.embeddings.spool import Spool, float_type
from gridood.errors import DataError, one_line
from gridood.tasks.files.npz import opened_archive
from gridood.tasks.files.stored import opened_file

_SAFETENSORS_TYPES = {"BOOL": "?", "BF16": "<i2"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}"
    for kind, sizes in {"F": (2, 4, 8), "I": (1, 2, 4, 8), "U": (1, 2, 4, 8)}.items()
    for size in sizes
}


class ArraySource(Source):
    def __init__(self, path: Path, shapes: dict[str, tuple[int, ...]]) -> None:
        super().__init__(path)
        self.shapes, self.names = shapes, list(shapes)
        self.vector_names = [name for name, shape in shapes.items() if len(shape) == 2]

    @abc.abstractmethod
    def _array(self, name: str) -> Matrix:
        """Mapped, if the format allows it."""

    def vectors(self, name: str, spool: Spool, is_wide: bool) -> Matrix:
        values = self._array(name)
        if values.ndim != 2 or not values.shape[1]:
            raise self._wrong_shape(name, "shape (items, dimensions)")
        if isinstance(values, torch.Tensor):
            return values
        self._require_numbers(name, values)
        if len(values) > 2 and (np.diff(values[:1000, 0].astype(np.float64)) == 1).all():
            self.notes.append("its first column counts the rows, and IS a feature")
        is_usable = values.flags.c_contiguous and values.flags.aligned
        if isinstance(values, np.memmap) and is_usable and values.dtype == float_type(values.dtype):
            return values
        starts = range(0, len(values), ROWS_AT_ONCE)
        return spool.mapped(values[start : start + ROWS_AT_ONCE] for start in starts)

    def numbers(self, name: str) -> np.ndarray:
        self._require_numbers(name, values := self._cells(name))
        return values.astype(np.float64)

    def texts(self, name: str) -> pd.Series:
        values = self._cells(name)
        if values.dtype.kind == "S":
            values = np.char.decode(values, errors="replace")
        texts = pd.Series(values.astype(str), dtype=TEXT)
        if values.dtype.kind == "f":
            return texts.str.removesuffix(".0").mask(np.isnan(values))
        return texts

    def is_text(self, name: str) -> bool:
        return self._cells(name).dtype.kind not in "biuf"

    def no_vectors(self) -> DataError:
        return self._wrong_shape(", ".join(self.names), "shape (items, dimensions)")

    def _cells(self, name: str) -> np.ndarray:
        values = self._array(name)
        if not values.ndim or values.shape[1:] not in ((), (1,)):
            raise self._wrong_shape(name, "one value for each item")
        return (values.float().numpy() if isinstance(values, torch.Tensor) else values).reshape(-1)

    def _require_numbers(self, name: str, values: np.ndarray) -> None:
        if values.dtype.kind not in "biuf":
            raise DataError(f"{self._called(name)}: expected real numbers, got {values.dtype}")

    def _wrong_shape(self, name: str, expected: str) -> DataError:
        shapes = [self.shapes[name]] if name in self.shapes else self.shapes.values()
        found = ", ".join(map(str, shapes)) or "no array"
        return DataError(f"{self._called(name)}: expected {expected}, got {found}")

    def _called(self, name: str) -> str:
        return f"{self.path}: {name}" if self.has_names else str(self.path)


class NpySource(ArraySource):
    has_names = False

    def __init__(self, path: Path) -> None:
        with opened_file(path):
            try:
                self._values = np.lib.format.open_memmap(path, mode="r")
            except (ValueError, EOFError) as error:
                raise DataError(
                    f"{path}: expected one whole array of numbers from numpy.save "
                    f"({one_line(error)})"
                ) from error
        if path.stat().st_size > self._values.offset + self._values.nbytes:
            raise DataError(
                f"{path} goes on after its first array of {self._values.shape}, as when numpy.save "
                "is called again on an open file. Save each batch in a file of its own"
            )
        super().__init__(path, {"1": self._values.shape})

    def _array(self, name: str) -> Matrix:
        return self._values


class NpzSource(ArraySource):
    def __init__(self, path: Path) -> None:
        with opened_archive(path) as arrays:
            super().__init__(path, {key: arrays.header(key)[0] for key in arrays.keys})

    def _array(self, name: str) -> Matrix:
        with opened_archive(self.path) as arrays:
            shape, dtype = arrays.header(name)
            if dtype.hasobject:
                raise DataError(
                    f"{self.path}: {name} holds Python objects, which are not safe to load. Save "
                    f"ids as {name}.astype(str), and vectors as numpy.stack({name})"
                )
            return arrays.read(name, *shape)


class SafetensorsSource(ArraySource):
    """The library checks the file. Its own map is writable, so it must not outgrow memory."""

    def __init__(self, path: Path) -> None:
        with opened_file(path) as file:
            try:
                safetensors.safe_open(path, "numpy")
            except safetensors.SafetensorError as error:
                cause = one_line(error)
                raise DataError(f"{path} is truncated, or not safetensors: {cause}") from error
            self._entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            self._start = file.tell()
        self._entries.pop("__metadata__", None)
        super().__init__(path, {key: tuple(one["shape"]) for key, one in self._entries.items()})

    def _array(self, name: str) -> Matrix:
        entry, shape = self._entries[name], self.shapes[name]
        if not (dtype := _SAFETENSORS_TYPES.get(entry["dtype"])):
            raise DataError(f"{self.path}: {name} is {entry['dtype']}; save it as float16 or wider")
        if not math.prod(shape):
            return np.empty(shape, dtype)
        values = np.memmap(self.path, dtype, "r", self._start + entry["data_offsets"][0], shape)
        if entry["dtype"] != "BF16":
            return values
        return as_tensor(values).view(torch.bfloat16)


def as_tensor(values: Matrix) -> torch.Tensor:
    """The same memory, which must only be read."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.as_tensor(values)
