"""A whole binding run: train, test, and look inside."""

import contextlib
import dataclasses
import platform
import time
from typing import Any

import torch
from torch import Tensor

import gridood
from gridood import ranks
from gridood.binding.evaluation import break_down, evaluate
from gridood.binding.loop import Training, epoch_steps
from gridood.binding.model import BindingModel
from gridood.binding.spec import BindingSpec
from gridood.binding.task import TRAIN, trained_swapped
from gridood.binding.units import describe_units
from gridood.checkpoints import Checkpoint, Checkpoints
from gridood.ops import usage
from gridood.profiling import phase
from gridood.results import Result, RunError, Score
from gridood.training.devices import describe_hardware, resolve_device
from gridood.training.progress import Progress, silent


@usage.recording()
def run(
    spec: BindingSpec,
    device: str | torch.device = "auto",
    progress: Progress = silent,
    *,
    checkpoints: Checkpoints | None = None,
    resumed: Checkpoint | None = None,
) -> tuple[BindingModel, Result]:
    """Carry out a spec. It writes only to `checkpoints`, and goes on from `resumed`.

    If the network diverges, the result has `diverged_step` and no scores.
    """
    started = time.perf_counter() - (resumed.notes["seconds"] if resumed else 0)
    if ranks.count() > 1:
        raise RunError("a binding run is too small to share among ranks: start it without torchrun")
    device = resolve_device(device)
    model = BindingModel(spec).to(device)
    training, steps = Training(model), spec.epochs * epoch_steps(spec)
    if resumed:
        training.restore(resumed)
        progress("train", training.step, steps, "resumed")

    def backends() -> dict[str, str]:
        return (resumed.notes.get("backends", {}) if resumed else {}) | usage.backends_called()

    def snapshot() -> Checkpoint:
        return training.checkpoint(seconds=time.perf_counter() - started, backends=backends())

    def announce(step: int) -> None:
        progress("train", step, steps, "saved; the same command resumes")

    unkept = contextlib.nullcontext(lambda: None)
    keeping = checkpoints.keeping(snapshot, announce) if checkpoints else unkept
    try:
        with torch.inference_mode():
            with phase("train"), keeping as pause:
                training.finish(progress, pause)
            with phase("test"):
                scores, details = _measure(model, training.splits)
    except FloatingPointError:
        scores, details = [], {}

    return model, Result(
        config=dataclasses.asdict(spec),
        seed=spec.seed,
        bands=[],
        band_scores=[],
        scores=scores,
        history=training.history,
        best_step=steps if scores else None,
        versions={
            "gridood": gridood.__version__,
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        },
        device=str(device),
        hardware=describe_hardware(device),
        backends=backends(),
        wall_seconds=round(time.perf_counter() - started, 2),
        diverged_step=None if scores else training.step,
        details=details,
    )


def _measure(model: BindingModel, splits: dict[str, Tensor]) -> tuple[list[Score], dict[str, Any]]:
    trained, world = splits[TRAIN], model.spec.world
    count = min(len(trained), model.spec.test_items)
    sample = trained[torch.arange(count) * len(trained) // count]
    scores, errors, swapped = [], {}, {}
    for split, items in {**splits, TRAIN: sample}.items():
        marks = evaluate(model, items)
        scores.append(Score(split, None, "error", marks.error))
        scores.append(Score(split, None, "accuracy", marks.accuracy))
        errors[split] = break_down(model.layout, items, trained, marks)
        swapped[split] = int(trained_swapped(world, items, trained).sum()) / len(items)
    units = describe_units(model, trained)
    return scores, {"errors": errors, "trained_swapped": swapped, "hidden_units": units}
