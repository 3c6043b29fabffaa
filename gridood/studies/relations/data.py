"""Runs that train on a file of problems."""

import warnings
from pathlib import Path

import torch

from gridood.errors import UnusedSettingWarning
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.from_file import DataError, FileTask, digest, read_problems, split_sizes
from gridood.tasks.task import Problems, Task

_EXACT_IN_FLOAT64 = 2**53


def with_data(spec: RelationsSpec) -> tuple[RelationsSpec, Task]:
    """The spec with the settings that its file decides, if it names one, and its task."""
    kind = spec.parts.task.build()
    if not spec.data:
        return spec, kind
    if spec.data_sha256 and not Path(spec.data).exists():
        raise DataError(
            f"this run's tests need its problems, but there is no {Path(spec.data).absolute()}; "
            "go to the folder where the run was started, or put the file back"
        )
    stored = read_problems(Path(spec.data), kind)
    if spec.data_sha256 not in ("", found := digest(stored)):
        raise DataError(f"{spec.data} no longer holds the problems whose digest the run names")
    if (extent := spec.parts.code.on_meta_device.extent) is not None:
        low, high = map(int, torch.cat((stored.context, stored.choices), dim=1).aminmax())
        if low < 0 or high >= spec.region_size:
            raise DataError(
                f"{spec.data}: code {spec.code} ends at {extent - 1}, so it needs training points "
                f"from 0 to {spec.region_size - 1}, got {low} to {high}"
            )
    _check_reach(spec, kind, stored)
    train, validation = split_sizes(stored)
    sizes = {"choices": stored.choices.shape[1], "train_problems": train}
    sizes["validation_problems"] = validation
    for name, size in sizes.items():
        if spec.given.get(name, size) != size:
            message = f"{name} has no effect in this run, since {spec.data} makes it {size}"
            warnings.warn(message, UnusedSettingWarning, stacklevel=2)
    spec = spec.replace(data_sha256=found, **sizes)
    spec.check()
    return spec, FileTask(spec.parts.task.build(), stored)


def _check_reach(spec: RelationsSpec, kind: Task, stored: Problems) -> None:
    points = torch.cat((stored.context, stored.choices), dim=1)
    reach = int(points.abs().max()) * max(map(abs, kind.regions.scale), default=1)
    if "scale" in kind.kinds and reach > _EXACT_IN_FLOAT64:
        raise DataError(f"{spec.data}: scaled by {spec.scale}, its points would pass ±2^53")
    if stored.operation is not None and "add" in kind.operations:  # which is never warped
        points = points[stored.operation != kind.operations.index("add")]
    if spec.warp == "log" and (points < 0).any():
        raise DataError(f"{spec.data}: warp log takes no negative points, got {int(points.min())}")
