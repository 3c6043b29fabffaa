"""Problems in an .npz archive, in the layout of the paper's authors."""

import contextlib
import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from gridood.errors import DataError, one_line
from gridood.tasks.files.stored import (
    blocks,
    check_size,
    find_answers,
    in_one_dtype,
    opened_file,
    out_of_range,
    shown,
)
from gridood.tasks.problems import StoredProblems, term_names

# What zipfile and NumPy raise for damage. RuntimeError is for a password or an unknown packing.
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError)
_BAD_HEADER = (ValueError, SyntaxError, tokenize.TokenError)

_Shape = tuple[int | str, ...]  # A name stands for any size.


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


@contextlib.contextmanager
def opened_archive(path: Path) -> Iterator["Archive"]:
    """Damage that comes to light inside the block is raised as DataError."""
    with opened_file(path) as file:
        try:
            with zipfile.ZipFile(file) as members:
                yield Archive(path, members)
        except DataError:
            raise
        except (*_DAMAGE, *_BAD_HEADER) as error:
            raise DataError(
                f"{path} is truncated or damaged, or not an .npz file from numpy.savez: "
                f"{one_line(error)}"
            ) from error


def read_npz(path: Path, context_length: int, operations: tuple[str, ...]) -> StoredProblems:
    with opened_archive(path) as arrays:
        return _problems(arrays, context_length, len(operations))


def write_npz(path: Path, stored: StoredProblems, operations: tuple[str, ...]) -> None:
    given, answer, offered, right = _keys(stored.context.shape[1])
    arrays = {given: stored.context.numpy()}
    if stored.choices is None or stored.correct is None:
        arrays[answer] = stored.answers.numpy()
    else:
        arrays |= {offered: stored.choices.numpy(), right: stored.correct.numpy()}
    if stored.operation is not None:
        arrays["one_hot"] = np.eye(len(operations), dtype=np.int8)[stored.operation.numpy()]
    with path.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def _keys(context_length: int) -> tuple[str, str, str, str]:
    *context, answer = map(str.upper, term_names(context_length))
    return "".join(context), answer, f"{answer}_choices", f"{answer}_correct"


class Archive:
    """An .npz file. Unlike `numpy.load`, it gives an array's shape without reading the array."""

    def __init__(self, path: Path, members: zipfile.ZipFile) -> None:
        self.path, self._members = path, members
        self.keys = [n.removesuffix(".npy") for n in members.namelist() if n.endswith(".npy")]
        if not self.keys:
            raise DataError(f"{path} holds no arrays; save them under their keys with numpy.savez")

    def __contains__(self, key: str) -> bool:
        return key in self.keys

    def require(self, keys: list[str], remark: str = "") -> None:
        if missing := [key for key in keys if key not in self]:
            raise DataError(
                f"{self.path} has no key {' or '.join(missing)}{remark}; its keys are {self.keys}"
            )

    def header(self, key: str) -> tuple[tuple[int, ...], np.dtype]:
        with self._members.open(f"{key}.npy") as member:
            old = np.lib.format.read_magic(member) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read(member)
        return shape, dtype

    def shape(self, key: str, *allowed: _Shape) -> tuple[int, ...]:
        """The array's shape, which must be one of these. A message gives the first."""
        shape, dtype = self.header(key)
        if dtype.kind not in "biuf":
            found = "Python objects, as rows of unequal length give" if dtype.hasobject else dtype
            raise DataError(f"{self.path}: {key}: expected an array of plain numbers, got {found}")
        for wanted in allowed:
            if len(wanted) == len(shape) and all(
                isinstance(one, str) or one == size for one, size in zip(wanted, shape, strict=True)
            ):
                return shape
        expected = str(allowed[0]).replace("'", "")
        raise DataError(f"{self.path}: {key}: expected shape {expected}, got {shape}")

    def read(self, key: str, *shape: int) -> np.ndarray:
        with self._members.open(f"{key}.npy") as member:
            values: np.ndarray = np.lib.format.read_array(member, allow_pickle=False)
            # The checksum is compared only at the member's end.
            if member.read(1):
                raise zipfile.BadZipFile(f"{key} is longer than its header says")
        return values.reshape(shape)

    def points(self, key: str, *shape: int) -> np.ndarray:
        values = self.read(key, *shape)
        if (at := out_of_range(values)) is not None:
            raise DataError(
                f"{self.path}: {key}: expected numbers within ±2^31, "
                f"got {values[at]} in row {at[0]}"
            )
        return values

    def refuse_rows(self, key: str, bad: np.ndarray, values: np.ndarray, expected: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            found = str(values[row].tolist()).replace(".0,", ",").replace(".0]", "]")
            raise DataError(
                f"{self.path}: {key}: expected {expected}, "
                f"got {found.removesuffix('.0')} in row {row}"
            )


def _problems(arrays: Archive, length: int, operations: int) -> StoredProblems:
    path, (given, answer, offered, right) = arrays.path, _keys(length)
    has_choices = offered in arrays or right in arrays
    is_needed = {given: True, "one_hot": operations > 0, offered: has_choices}
    arrays.require([key for key in is_needed if is_needed[key]])
    if right not in arrays and answer not in arrays:
        arrays.require([right] if has_choices else [offered, right], f", nor the answers {answer}")

    # On a line, the axis of coordinates may be left out.
    count, _, *axes = arrays.shape(given, ("N", length, "D"), ("N", length))
    size, choices = math.prod(axes), 0
    if not count:
        raise DataError(f"{path}: {given}: expected at least 1 problem, got none")
    if has_choices and (choices := arrays.shape(offered, (count, "C", *axes))[1]) < 2:
        raise DataError(f"{path}: {offered}: expected at least 2 choices a problem, got {choices}")
    check_size(path, count, length, choices, size)
    if right in arrays:
        arrays.shape(right, (count,), (count, 1))
    else:
        arrays.shape(answer, (count, *axes), (count, 1, *axes))
    if operations:
        arrays.shape("one_hot", (count, operations), (count, 1, operations))

    operation = torch.from_numpy(_operation(arrays, count, operations)) if operations else None
    points, correct = {"context": arrays.points(given, count, length, size)}, None
    if has_choices:
        points["choices"] = arrays.points(offered, count, choices, size)
    if right in arrays:
        correct = _correct(arrays, right, count, choices)
        points["answers"] = points["choices"][np.arange(count), correct]
        _check_answers(arrays, answer, right, points["answers"])
    else:
        points["answers"] = arrays.points(answer, count, size)
        if has_choices:
            correct = find_answers(
                points["answers"], points["choices"], lambda n: f"{path}, row {n}"
            )
    indices = None if correct is None else torch.from_numpy(correct)
    return StoredProblems(**in_one_dtype(points), correct=indices, operation=operation)


def _correct(arrays: Archive, key: str, count: int, choices: int) -> np.ndarray:
    values = arrays.read(key, count)
    bad = ~np.isin(values, np.arange(choices))
    arrays.refuse_rows(key, bad, values, f"an index from 0 to {choices - 1}")
    return values.astype(np.int64)


def _operation(arrays: Archive, count: int, operations: int) -> np.ndarray:
    tags = arrays.read("one_hot", count, operations)
    bad = ((tags == 1).sum(1) != 1) | ((tags != 0).sum(1) != 1)
    arrays.refuse_rows("one_hot", bad, tags, "a single 1 among zeros")
    operation: np.ndarray = tags.argmax(1).astype(np.int64)
    return operation


def _check_answers(arrays: Archive, key: str, right: str, answers: np.ndarray) -> None:
    """Answers that a file gives twice must agree. Any other array of that name is an extra."""
    shape, dtype = arrays.header(key) if key in arrays else ((), None)
    if shape != answers.shape or dtype is None or dtype.kind not in "biuf":
        return
    stated = arrays.read(key, *shape)
    for rows in blocks(stated):
        if (differs := (stated[rows] != answers[rows]).any(1)).any():
            row = rows.start + int(differs.argmax())
            raise DataError(
                f"{arrays.path}, row {row}: {key} is {shown(stated[row])}, "
                f"but {right} points to {shown(answers[row])}"
            )
