"""The life of one run, for every study: start or resume, train, test, and save it."""

import contextlib
import dataclasses
import functools
import platform
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gridood._runtime import ranks
from gridood._runtime.devices import describe_hardware, random_state, set_random_state
from gridood._runtime.progress import Progress, silent
from gridood._runtime.torch_modes import torch_defaults
from gridood._version import __version__
from gridood.errors import RunError, SpecError
from gridood.ops import usage
from gridood.profiling import phase
from gridood.runs import tensorboard as boards
from gridood.runs.checkpoints import SAVED, Checkpoint, Checkpoints, fitting_checkpoint
from gridood.runs.folder import RunFolder, claimed, save
from gridood.runs.results import Result
from gridood.runs.spec import Spec
from gridood.runs.study import Callback, Trainer, study_of

_HINT = "choose another --out, or pass --overwrite to replace it"

_PACKAGE = Path(__file__).resolve().parents[1]
_SOURCES = (_PACKAGE.name, "csrc")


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


@torch_defaults()
@usage.recording()
def execute(
    spec: Spec[Any],
    inputs: Any,
    device: torch.device,
    progress: Progress = silent,
    *,
    checkpoints: Checkpoints | None = None,
    resumed: Checkpoint | None = None,
    callback: Callback | None = None,
) -> tuple[nn.Module, Result]:
    """Carry out a spec, with the inputs that its study has read. It writes only `checkpoints`.

    If training diverges, the result has a `diverged_step` and no scores.
    """
    study, notes = study_of(spec), resumed.notes if resumed else {}
    started = time.perf_counter() - notes.get("seconds", 0)
    source_commit()  # It is read once, and the checkout may move on during a long run.

    def backends() -> dict[str, str]:
        return notes.get("backends", {}) | usage.backends_called()

    def autosave(
        state: Callable[[], Checkpoint], on_signal: Callable[[int], None]
    ) -> contextlib.AbstractContextManager[Callable[[], None]]:
        def snapshot() -> Checkpoint:
            checkpoint = state()
            checkpoint.notes.update(seconds=time.perf_counter() - started, backends=backends())
            return checkpoint

        if checkpoints is None:
            return contextlib.nullcontext(lambda: None)
        return checkpoints.autosave(snapshot, on_signal)

    trainer = study.start(spec, inputs, device, progress, resumed, autosave)
    if resumed and not resumed.stage:
        with fitting_checkpoint():
            trainer.restore(resumed)
        progress("train", trainer.step, trainer.steps, "resumed")

    def announce(step: int) -> None:
        progress("train", step, trainer.steps, SAVED)

    def between_steps() -> None:
        if callback and trainer.history and trainer.history[-1].step == trainer.step:
            _call_back(callback, trainer, device)
        save_if_due()

    try:
        with phase("train"), autosave(trainer.checkpoint, announce) as save_if_due:
            best_step = trainer.train(progress, between_steps)
        with phase("test"):
            scores, details = study.test(spec, inputs, trainer.model, progress)
    except FloatingPointError:
        best_step, scores, details = None, [], {}

    bands, band_scores = trainer.selection()
    vars(trainer.model)["fitted"] = trainer.fitted()
    return trainer.model, Result(
        **provenance(spec, device),
        seed=spec.seed,
        bands=bands,
        band_scores=band_scores,
        scores=scores,
        history=trainer.history,
        best_step=best_step,
        backends=backends(),
        wall_seconds=round(time.perf_counter() - started, 2),
        diverged_step=None if scores else trainer.step,
        details=details,
    )


def provenance(spec: Spec[Any], device: torch.device) -> dict[str, Any]:
    """The fields of a result that say what was run, and on what."""
    return {
        "config": spec.config,
        "in_use": list(spec.settings),
        "plugins": spec.sources,
        "versions": {
            "gridood": __version__,
            "torch": str(torch.__version__),
            "python": platform.python_version(),
            **({"commit": commit} if (commit := source_commit()) else {}),
        },
        "device": str(device),
        "hardware": describe_hardware(device),
    }


def _call_back(callback: Callback, trainer: Trainer, device: torch.device) -> None:
    """The callback sees the model in eval mode, and cannot disturb the run's random numbers."""
    if ranks.rank() != 0:
        return
    latest, model, state = trainer.history[-1], trainer.model, random_state(device)
    was_training = model.training
    callback(latest.step, {"loss": latest.loss, "validation": latest.value}, model.eval())
    model.train(was_training)
    set_random_state(state, device)


@functools.cache
def source_commit(checkout: Path = _PACKAGE.parent) -> str | None:
    """The commit, with "-dirty" after it if the sources were edited. None for an installed copy."""
    # An installed copy may lie inside the user's own repository, whose commit is not ours.
    if not (checkout / ".git").exists():
        return None

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(checkout), *words]
        return subprocess.run(command, capture_output=True, check=True, text=True).stdout.strip()

    try:
        commit = git("rev-parse", "--short=12", "HEAD")
        edited = git("status", "--porcelain", "--", *_SOURCES)
    except (OSError, subprocess.CalledProcessError):
        return None
    return f"{commit}-dirty" if edited else commit
