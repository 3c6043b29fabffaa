"""A task's generated problems, gathered as a file would hold them."""

from typing import ClassVar, Protocol

import torch
from torch import Tensor

from gridood._runtime.devices import problems_at_once
from gridood._runtime.progress import Progress, silent
from gridood.errors import DataError
from gridood.ops.reach import MAX_COORDINATE
from gridood.tasks.files.stored import check_size
from gridood.tasks.problems import Problems, Split, StoredProblems

_CPU = torch.device("cpu")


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
    check_size(
        "the sample", count, task.context_length, task.choices * with_choices, task.dimensions
    )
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
