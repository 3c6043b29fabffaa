"""Which of a run's problems a code with gaps can encode."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from gridood.codes import Code
from gridood.errors import DataError, DataWarning
from gridood.runs.spec import Spec
from gridood.tasks.problems import TRAIN, VALIDATION, Split
from gridood.tasks.task import Task

_PROBLEMS_PER_CHUNK, _GENERATED_PROBLEMS_CHECKED = 4096, 8192
_CPU = torch.device("cpu")


def check_coverage(spec: Spec[Any], task: Task) -> None:
    """Before training: refuse problems that must be covered, and name the regions left out."""
    code = spec.parts.code.on_meta_device
    if not code.has_gaps:
        return
    needed = {TRAIN: spec.train_problems, VALIDATION: spec.validation_problems}
    needed = {split: count for split, count in needed.items() if split.name not in task.lost}
    if not spec.data:
        needed = {split: min(n, _GENERATED_PROBLEMS_CHECKED) for split, n in needed.items()}
        if gap := _first_gap(code, task.training_locations(_CPU)):
            raise DataError(
                f"in the training region, {gap}. "
                "Change --region-size, --table-unit or --table-reach"
            )
    # A test split without a number is a file of the user's, which is never left out.
    named = (split for split in task.test_splits if split.k is None)
    needed |= {split: task.problem_count(split, spec.test_problems) for split in named}
    for split, count in needed.items():
        if gap := _first_gap(code, _points(task, split, count)):
            source = spec.data if spec.data and split in (TRAIN, VALIDATION) else split.name
            raise DataError(f"in the problems of {source}, {gap}")
    if left_out := regions_left_out(spec, task):
        message = f"{left_out_text(left_out)}; --regions, --shift and --scale place the regions"
        warnings.warn(message, DataWarning, stacklevel=2)


def regions_left_out(spec: Spec[Any], task: Task) -> dict[str, list[int]]:
    """By the name of a test split: the regions in which the code lacks any point, foils too."""
    code, found = spec.parts.code.on_meta_device, dict[str, list[int]]()
    for split in task.test_splits if code.has_gaps else ():
        points = _points(task, split, task.problem_count(split, spec.test_problems))
        if split.k is not None and not all(code.covers(chunk).all() for chunk in points):
            found.setdefault(split.name, []).append(split.k)
    return found


def left_out_text(regions: dict[str, list[int]]) -> str:
    listed = []
    for name, found in regions.items():
        is_run = found[-1] - found[0] + 1 == len(found) > 2
        numbers = f"{found[0]} to {found[-1]}" if is_run else ", ".join(map(str, found))
        listed.append(f"{name} {numbers}")
    return f"the code does not cover {' or '.join(listed)}, which the tests leave out"


def _points(task: Task, split: Split, count: int) -> Iterator[Tensor]:
    for indices in torch.arange(count, device=_CPU).split(_PROBLEMS_PER_CHUNK):
        problems = task.problems(split, indices)
        yield torch.cat((problems.context, problems.choices), dim=1).flatten(0, 1)


def _first_gap(code: Code, chunks: Iterable[Tensor]) -> str:
    gaps = (points[~code.covers(points)] for points in chunks)
    return next((code.gap_at(points[0]) for points in gaps if len(points)), "")
