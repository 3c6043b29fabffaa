"""Runs that train on a file of problems."""

from dataclasses import replace
from pathlib import Path

import torch

from gridood.tasks.from_file import DataError, FileTask, digest, read_problems, split_sizes
from gridood.tasks.task import Problems, Task
from gridood.training.parts import TASKS, code_extent
from gridood.training.spec import RunSpec

_EXACT_IN_FLOAT64 = 2**53


def with_data(spec: RunSpec) -> tuple[RunSpec, Task]:
    """The spec with the settings that its file decides, if it names one, and its task."""
    kind = TASKS[spec.task](spec)
    if not spec.data:
        return spec, kind
    stored = read_problems(Path(spec.data), kind)
    if spec.data_sha256 not in ("", found := digest(stored)):
        raise DataError(f"{spec.data} no longer holds the problems whose digest the run names")
    if (extent := code_extent(spec)) is not None:
        low, high = map(int, torch.cat((stored.context, stored.choices), dim=1).aminmax())
        if low < 0 or high >= spec.region_size:
            raise DataError(
                f"{spec.data}: code {spec.code} ends at {extent - 1}, so it needs training points "
                f"from 0 to {spec.region_size - 1}, got {low} to {high}"
            )
    _check_reach(spec, kind, stored)
    train, validation = split_sizes(stored)
    spec = replace(
        spec,
        data_sha256=found,
        choices=stored.choices.shape[1],
        train_problems=train,
        validation_problems=validation,
    )
    spec.check()
    return spec, FileTask(TASKS[spec.task](spec), stored)


def _check_reach(spec: RunSpec, kind: Task, stored: Problems) -> None:
    points = torch.cat((stored.context, stored.choices), dim=1)
    reach = int(points.abs().max()) * max(map(abs, kind.regions.scale), default=1)
    if "scale" in kind.kinds and reach > _EXACT_IN_FLOAT64:
        raise DataError(f"{spec.data}: scaled by {spec.scale}, its points would pass ±2^53")
    if stored.operation is not None and "add" in kind.operations:  # which is never warped
        points = points[stored.operation != kind.operations.index("add")]
    if spec.warp == "log" and (points < 0).any():
        raise DataError(f"{spec.data}: warp log takes no negative points, got {int(points.min())}")
