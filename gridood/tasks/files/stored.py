"""What holds for a file of problems in every format: its limits, its checks and its digest."""

import contextlib
import hashlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gridood.errors import DataError
from gridood.ops.reach import MAX_COORDINATE
from gridood.tasks.problems import StoredProblems

MAX_PROBLEMS = 10_000_000
MAX_NUMBERS = 500_000_000  # coordinates in all, which is 4 GB of float64
MAX_DIMENSIONS = 8
MAX_CHOICES = 256
NUMBERS_AT_ONCE = 2**18


@contextlib.contextmanager
def opened_file(path: Path) -> Iterator[io.BufferedReader]:
    """Raises DataError if it cannot be read. Readers make several passes, so a pipe will not do."""
    try:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "a pipe or a device"
            raise DataError(f"{path} is {kind}; expected a file")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from error


def digest(stored: StoredProblems) -> str:
    """A checksum of the problems, which is the same however a file stores them."""
    state = hashlib.sha256()
    offered = stored.answers if stored.choices is None else stored.choices
    for part in (stored.context, offered, stored.correct, stored.operation):
        if part is None:
            continue
        values = part.numpy()
        dtype, tag = ("<f8", "float64") if part.is_floating_point() else ("<i8", "")
        state.update(f"{values.shape}{tag}".encode())
        for rows in blocks(values):
            # Adding 0 turns -0.0 into 0.0.
            state.update((values[rows].astype(dtype) + 0).tobytes())
    return state.hexdigest()


def blocks(values: np.ndarray) -> Iterator[slice]:
    """Slices of rows that are small enough to copy."""
    step = max(1, NUMBERS_AT_ONCE // max(1, values[:1].size))
    return (slice(start, start + step) for start in range(0, len(values), step))


def check_size(
    name: Path | str, count: int, context_length: int, choices: int, dimensions: int
) -> None:
    """`choices` is 0 if there are none."""
    if not 1 <= dimensions <= MAX_DIMENSIONS:
        raise DataError(f"{name}: expected 1 to {MAX_DIMENSIONS} dimensions, got {dimensions}")
    if choices > MAX_CHOICES:
        raise DataError(f"{name}: expected at most {MAX_CHOICES} choices a problem, got {choices}")
    if count > (most := most_problems(context_length, choices, dimensions)):
        raise DataError(f"{name}: expected at most {most:,} problems of this size, got {count:,}")


def most_problems(context_length: int, choices: int, dimensions: int) -> int:
    return min(MAX_PROBLEMS, MAX_NUMBERS // ((context_length + 1 + choices) * dimensions))


def out_of_range(values: np.ndarray) -> tuple[int, ...] | None:
    """The index of the first value that is no coordinate, if there is one."""
    for rows in blocks(values):
        # As floats, where no unsigned value wraps. NaN fails the comparison.
        fine = np.abs(values[rows].astype(np.float64)) <= MAX_COORDINATE
        if not fine.all():
            row, *rest = map(int, np.argwhere(~fine)[0])
            return rows.start + row, *rest
    return None


def find_answers(
    answers: np.ndarray, choices: np.ndarray, where: Callable[[int], str]
) -> np.ndarray:
    """Each answer's index among its choices (N,), where it must stand exactly once."""
    correct = np.empty(len(answers), np.int64)
    for rows in blocks(choices):
        same = (choices[rows] == answers[rows, None]).all(2)
        correct[rows], counts = same.argmax(1), same.sum(1)
        if (counts != 1).any():
            at = int((counts != 1).argmax())
            found = f"it is there {counts[at]} times" if counts[at] else "it is not there"
            raise DataError(
                f"{where(rows.start + at)}: expected the answer {shown(answers[rows][at])} once "
                f"among the choices, but {found}"
            )
    return correct


def shown(point: np.ndarray) -> str:
    return f"({', '.join(str(value).removesuffix('.0') for value in point.tolist())})"


def in_one_dtype(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    """Coordinates as int32 if that holds them all. It empties `arrays`, to free each in turn."""
    dtype: type = np.float64
    if all(map(_all_whole, arrays.values())):
        fits = all(float(values.max()) < MAX_COORDINATE for values in arrays.values())
        dtype = np.int32 if fits else np.int64
    return {
        name: torch.from_numpy(arrays.pop(name).astype(dtype, order="C", copy=False))
        for name in list(arrays)
    }


def _all_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or all(
        (values[rows] == np.floor(values[rows])).all() for rows in blocks(values)
    )
