"""Files of problems: .npz archives, and tables with one problem to a row."""

from pathlib import Path
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from gridood._runtime.devices import problems_at_once
from gridood._runtime.progress import Progress, silent
from gridood.errors import DataError
from gridood.ops.reach import MAX_COORDINATE
from gridood.tasks.files.npz import is_archive, read_npz, write_npz
from gridood.tasks.files.stored import check_size, digest
from gridood.tasks.problems import Problems, Split, StoredProblems

__all__ = ["DataError", "StoredProblems", "digest", "read_file", "sample", "write_file"]

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_CPU = torch.device("cpu")


def read_file(path: Path, context_length: int, operations: tuple[str, ...] = ()) -> StoredProblems:
    """Read the problems of an .npz file or a table. Raises DataError, which names what is wrong."""
    if is_archive(path):
        return read_npz(path, context_length, operations)
    from gridood.tasks.files.sheets import read_sheet  # Only tables need pandas.

    return read_sheet(path, context_length, operations)


def write_file(path: Path, stored: StoredProblems, operations: tuple[str, ...] = ()) -> None:
    """Write problems to a file, in the format that its name ends in."""
    if is_archive(path):
        write_npz(path, stored, operations)
    elif separator := _SEPARATORS.get(path.suffix.lower()):
        from gridood.tasks.files.sheets import write_sheet

        write_sheet(path, stored, operations, separator)
    else:
        raise DataError(f"{path}: expected a name that ends in .npz or {' or '.join(_SEPARATORS)}")


class ProblemSource(Protocol):
    """What `sample` needs of a `Task`, which lies above this package."""

    context_length: ClassVar[int]

    @property
    def choices(self) -> int: ...

    @property
    def dimensions(self) -> int: ...

    def problems(self, split: Split, indices: Tensor) -> Problems: ...


def sample(
    task: ProblemSource,
    split: Split,
    count: int,
    with_choices: bool = True,
    progress: Progress = silent,
) -> StoredProblems:
    """The split's first `count` problems. It refuses what `read_file` would refuse."""
    choices = task.choices if with_choices else 0
    check_size("the sample", count, task.context_length, choices, task.dimensions)
    whole: dict[str, Tensor] = {}
    step = problems_at_once(_CPU, task.choices)
    for start in range(0, count, step):
        progress("generating", start, count)
        indices = torch.arange(start, min(start + step, count), device=_CPU)
        for name, part in vars(StoredProblems.of(task.problems(split, indices))).items():
            if part is None or (name in ("choices", "correct") and not with_choices):
                continue
            if (reach := part.abs().max().item()) > MAX_COORDINATE:
                raise DataError(f"a file holds coordinates within ±2^31, but one is {reach:,}")
            if name not in whole:
                whole[name] = part.new_empty((count, *part.shape[1:]))
            whole[name][indices] = part
    progress("generating", count, count)
    return StoredProblems(**whole)
