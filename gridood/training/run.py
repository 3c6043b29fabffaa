"""A whole run: choose the bands, train on them, test."""

import dataclasses
import platform
import time

import torch

import gridood
from gridood import ops
from gridood.models.model import Model
from gridood.ops.native import OPS
from gridood.profiling import phase
from gridood.results import Result
from gridood.training.data import with_data
from gridood.training.devices import describe_hardware, resolve_device
from gridood.training.loop import train
from gridood.training.parts import check_spec
from gridood.training.progress import Progress, silent
from gridood.training.spec import RunSpec
from gridood.training.stages import score, untrained_model


def run(
    spec: RunSpec, device: str | torch.device = "auto", progress: Progress = silent
) -> tuple[Model, Result]:
    """Carry out a spec, writing nothing. Seeds torch's global generators with the spec's seed."""
    started = time.perf_counter()
    check_spec(spec)
    device = resolve_device(device)
    spec, task = with_data(spec)
    torch.manual_seed(spec.seed)

    model, choice = untrained_model(spec, task, device, progress)
    with phase("train"):
        history, best_step = train(model, spec, progress)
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
        backends={op: ops.backend(op, device).name for op in OPS},
        wall_seconds=round(time.perf_counter() - started, 2),
    )
