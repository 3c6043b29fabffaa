"""The one way to start a run, and the one way to test a trained model again."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gridood._runtime import ranks
from gridood._runtime.progress import Progress
from gridood._runtime.torch_modes import torch_defaults
from gridood.errors import RunError, SpecError
from gridood.ops import usage
from gridood.runs import tensorboard as boards
from gridood.runs.folder import RunFolder, claimed, save
from gridood.runs.results import Result
from gridood.runs.runner import Callback, execute, provenance
from gridood.runs.spec import Spec
from gridood.runs.study import study_of

_HINT = "choose another --out, or pass --overwrite to replace it"


@dataclass(frozen=True)
class Outcome:
    result: Result
    model: nn.Module | None  # None if the folder already held the finished run
    folder: Path | None


def start_run(
    spec: Spec[Any],
    out: Path | Callable[[Spec[Any]], Path] | None,
    device: torch.device,
    progress: Progress,
    *,
    overwrite: bool = False,
    checkpoint_seconds: float | None = None,
    tensorboard: bool = False,
    callback: Callback | None = None,
    hint: str = _HINT,
) -> Outcome:
    """Do what is left of a run, and save it. A run that diverged is saved too, as a finding.

    Args:
        out: the run's folder, or a function that names it once the spec's files have been read.
            Without one, nothing is written.
        progress: is first called when there is something to do.
        hint: ends the refusal of a folder that holds something else.
    """
    if checkpoint_seconds is not None and not checkpoint_seconds >= 0:
        raise SpecError("checkpoint_seconds", "a value from 0", checkpoint_seconds)
    spec, inputs = study_of(spec).read_inputs(spec)
    path = out(spec) if callable(out) else out
    with ranks.joined(device):
        study_of(spec).check_device(spec, device)
        if path is None:
            model, result = execute(spec, inputs, device, progress, callback=callback)
            return Outcome(result, model, None)

        log = boards.Log(boards.log_folder(path, spec) if tensorboard else None)
        with claimed(path), contextlib.closing(log):
            folder = RunFolder(path, spec, checkpoint_seconds)
            if not overwrite and (stored := folder.finished_result(hint)):
                log.finish(stored)
                return Outcome(stored, None, path)
            log.begin(folder.resumed)
            model, result = execute(
                spec,
                inputs,
                device,
                progress,
                checkpoints=folder.checkpoints,
                resumed=folder.resumed,
                callback=log.before(callback),
            )
            log.finish(result)
            return Outcome(folder.keep(model, result), model, path)


@torch_defaults()
@usage.recording()
def retest(
    spec: Spec[Any],
    inputs: Any,
    model: Any,
    out: Path | None,
    progress: Progress,
    *,
    overwrite: bool,
) -> Result:
    """The result of a spec that differs from the model's own only in how it is tested."""
    started, study = time.perf_counter(), study_of(spec)
    study.check_parts(spec, inputs)
    with claimed(out) if out else contextlib.nullcontext():
        stored = RunFolder(out, spec).finished_result(_HINT) if out and not overwrite else None
        scores, details = study.test(spec, inputs, model, progress)
        if stored:
            # The model may have been changed since, and the stored run holds its training time.
            if stored.scores != scores:
                raise RunError(f"{out} holds this run with other scores; {_HINT}")
            return stored
        result = dataclasses.replace(
            model.result,
            **provenance(spec, model.device),
            scores=scores,
            details=details,
            backends=usage.backends_called(),
            wall_seconds=round(time.perf_counter() - started, 2),
        )
        return save(out, model, result) if out else result
