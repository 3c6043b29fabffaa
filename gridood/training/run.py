"""A whole run: choose the bands, train on them, test."""

import contextlib
import dataclasses
import platform
import time
from typing import Any

import torch

import gridood
from gridood import ranks
from gridood.checkpoints import Checkpoint, Checkpoints
from gridood.models.model import Model
from gridood.ops import usage
from gridood.profiling import phase
from gridood.results import Result, RunError
from gridood.tasks.task import Task
from gridood.training.bands import BandChoice
from gridood.training.data import with_data
from gridood.training.devices import describe_hardware, resolve_device
from gridood.training.loop import train
from gridood.training.parts import check_spec
from gridood.training.precision import check_precision
from gridood.training.progress import Progress, silent
from gridood.training.spec import RunSpec, SpecError
from gridood.training.stages import score, untrained_model
from gridood.training.state import TrainingState


@usage.recording()
def run(
    spec: RunSpec,
    device: str | torch.device = "auto",
    progress: Progress = silent,
    *,
    task: Task | None = None,
    checkpoints: Checkpoints | None = None,
    resumed: Checkpoint | None = None,
) -> tuple[Model, Result]:
    """Carry out a spec, and seed torch's global generators with its seed.

    It writes only to `checkpoints`, and goes on from `resumed`. A caller that has the spec and
    its task from `with_data` passes both, so that a file of problems is not read again.
    """
    started = time.perf_counter() - (resumed.notes["seconds"] if resumed else 0)
    check_spec(spec)
    device = resolve_device(device)
    check_precision(spec.precision, device)
    if spec.batch_size < ranks.count():
        raise SpecError("batch_size", f"at least the {ranks.count()} ranks", spec.batch_size)
    if task is None:
        spec, task = with_data(spec)
    torch.manual_seed(spec.seed)

    earlier = _choice_in(resumed) if resumed else None
    model, choice = untrained_model(spec, task, device, progress, earlier)
    state = TrainingState(model, spec)
    if resumed:
        _restore(state, resumed)
        progress("train", state.step, spec.steps, "resumed")

    def backends() -> dict[str, str]:
        return (resumed.notes.get("backends", {}) if resumed else {}) | usage.backends_called()

    def snapshot() -> Checkpoint:
        seconds = time.perf_counter() - started
        return state.checkpoint(
            choice=dataclasses.asdict(choice), seconds=seconds, backends=backends()
        )

    def announce(step: int) -> None:
        progress("train", step, spec.steps, "saved; the same command resumes")

    unkept = contextlib.nullcontext(lambda: None)
    keeping = checkpoints.keeping(snapshot, announce) if checkpoints else unkept
    with phase("train"), keeping as pause:
        history, best_step = train(model, spec, progress, state=state, between_steps=pause)
    with phase("test"):
        scores = score(model, spec, progress)

    return model, Result(
        config=dataclasses.asdict(spec),
        seed=spec.seed,
        bands=list(choice.bands),
        band_scores=list(choice.scores),
        scores=scores,
        history=history,
        best_step=best_step,
        versions={
            "gridood": gridood.__version__,
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        },
        device=str(device),
        hardware=describe_hardware(device),
        backends=backends(),
        wall_seconds=round(time.perf_counter() - started, 2),
        details={"warps": list(warps.names)} if (warps := model.network.warps) else {},
    )


def _choice_in(checkpoint: Checkpoint) -> BandChoice:
    members: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in checkpoint.notes["choice"].items()
    }
    return BandChoice(**members)


def _restore(state: TrainingState, checkpoint: Checkpoint) -> None:
    try:
        state.restore(checkpoint)
    except (KeyError, RuntimeError, ValueError) as error:
        raise RunError(
            f"the checkpoint does not fit this model ({' '.join(str(error).split())}); "
            "delete it to start again"
        ) from error
