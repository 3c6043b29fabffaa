"""The released functions that carry out a run."""

import dataclasses
from typing import Any

import torch

from gridood._compat.checks import check_spec
from gridood._compat.conversion import to_core, to_released
from gridood._compat.specs import BindingSpec, RunSpec
from gridood._runtime.devices import resolve_device
from gridood._runtime.progress import Progress, silent
from gridood.nn.model import Model
from gridood.runs.checkpoints import Checkpoint, Checkpoints
from gridood.runs.results import Result
from gridood.runs.runner import execute
from gridood.studies.binding.model import BindingModel
from gridood.tasks.task import Task


def with_data(spec: RunSpec) -> tuple[RunSpec, Task]:
    """The spec with the settings that its file decides, if it names one, and its task."""
    core = to_core(spec)
    core, task = core.study.read_inputs(core)
    return to_released(core), task


def run(
    spec: RunSpec,
    device: str | torch.device = "auto",
    progress: Progress = silent,
    *,
    task: Task | None = None,
    checkpoints: Checkpoints | None = None,
    resumed: Checkpoint | None = None,
) -> tuple[Model, Result]:
    """Carry out a spec. Raises FloatingPointError if training diverges."""
    check_spec(spec)
    if task is None:
        spec, task = with_data(spec)
    model, result = _execute(spec, task, device, progress, checkpoints, resumed)
    if result.diverged_step is not None:
        raise FloatingPointError(
            f"training diverged by step {result.diverged_step}: the loss or the weights are NaN or "
            "infinite; try a lower learning rate"
        )
    return model, result


def run_binding(
    spec: BindingSpec,
    device: str | torch.device = "auto",
    progress: Progress = silent,
    *,
    checkpoints: Checkpoints | None = None,
    resumed: Checkpoint | None = None,
) -> tuple[BindingModel, Result]:
    """Carry out a spec. If the network diverges, the result has `diverged_step` and no scores."""
    spec.check()
    model, result = _execute(spec, None, device, progress, checkpoints, resumed)
    model.spec = spec
    return model, result


def _execute(
    spec: Any,
    inputs: Any,
    device: str | torch.device,
    progress: Progress,
    checkpoints: Checkpoints | None,
    resumed: Checkpoint | None,
) -> tuple[Any, Result]:
    core, place = to_core(spec), resolve_device(device)
    model, result = execute(core, inputs, place, progress, checkpoints=checkpoints, resumed=resumed)
    if core is not spec:
        result = dataclasses.replace(result, config=dataclasses.asdict(spec), in_use=[])
    return model, result
