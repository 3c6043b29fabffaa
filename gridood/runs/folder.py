"""A run's folder: name it, claim it, reuse or resume what it holds, and save the run there."""

import contextlib
import glob
import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gridood._runtime import ranks
from gridood._runtime.progress import Progress, silent
from gridood.errors import DataWarning, RunError, SpecError
from gridood.profiling import phase
from gridood.runs import results
from gridood.runs import tensorboard as boards
from gridood.runs.checkpoints import CHECKPOINT_FILE, Checkpoint, Checkpoints
from gridood.runs.loading import serialize_weights, spec_in
from gridood.runs.results import Result
from gridood.runs.runner import Callback, execute
from gridood.runs.spec import PLUGIN_DIGEST, Spec, digest, stored_spec
from gridood.runs.study import study_of

HINT = "choose another --out, or pass --overwrite to replace it"


@dataclass(frozen=True)
class Outcome:
    result: Result
    model: nn.Module | None  # None if the folder already held the finished run


def run_in_folder(
    spec: Spec[Any],
    inputs: Any,
    folder: Path,
    device: torch.device,
    progress: Progress = silent,
    *,
    overwrite: bool = False,
    checkpoint_seconds: float | None = None,
    callback: Callback | None = None,
    tensorboard: bool = False,
    on_start: Callable[[], None] = lambda: None,
    hint: str = HINT,
) -> Outcome:
    """Do what is left of a run, and save it. A run that diverged is saved too, as a finding.

    `on_start` is called if there is anything to do, and `hint` ends each refusal.
    """
    if checkpoint_seconds is not None and not checkpoint_seconds >= 0:
        raise SpecError("checkpoint_seconds", "a value from 0", checkpoint_seconds)
    study_of(spec).check_device(spec, device)
    if tensorboard:
        boards.require_package()
    log_folder = boards.log_folder(folder, spec) if tensorboard and ranks.rank() == 0 else None
    with claimed(folder), contextlib.closing(boards.Log(log_folder)) as log:
        checkpoints, resumed, other = _find_checkpoint(spec, folder, checkpoint_seconds)
        if not overwrite:
            with suggesting(hint):
                if stored := ranks.on_rank_zero(
                    lambda: finished_result(folder, spec, bool(resumed))
                ):
                    if resumed:
                        checkpoints.discard()
                    log.finish(stored)
                    return Outcome(stored, None)
                if other:
                    raise other.error
        on_start()
        log.begin(resumed)
        model, result = execute(
            spec,
            inputs,
            device,
            progress,
            checkpoints=checkpoints,
            resumed=resumed,
            callback=log.before(callback),
        )
        log.finish(result)
        if result.diverged_step is None or not (
            other or ranks.on_rank_zero(lambda: _has_scores(folder))
        ):
            with phase("save"):
                result = ranks.on_rank_zero(lambda: save(folder, model, result))
            ranks.on_rank_zero(lambda: boards.discard_others(folder, spec))
            if other:
                other.checkpoints.discard()
        # Only now: until result.json is in place, the checkpoint shows whose the other files are.
        checkpoints.discard()
    return Outcome(result, model)


def save(folder: Path, model: nn.Module, result: Result) -> Result:
    """Write a run's three files. Returns the result as it is stored."""
    results.write_run(folder, result, serialize_weights(model), _plot_file(result))
    return results.read_result(folder)


def _plot_file(result: Result) -> bytes:
    image = io.BytesIO()
    result.plot().savefig(image, format="png")
    return image.getvalue()


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """`results.claim_folder`, by the first rank on behalf of all."""
    with contextlib.ExitStack() as claim:
        ranks.on_rank_zero(lambda: claim.enter_context(results.claim_folder(folder)))
        yield


def checkpoints_of(
    spec: Spec[Any], folder: Path, seconds: float | None = None, beside_another: bool = False
) -> Checkpoints:
    name = f"checkpoint-{digest(spec.identity)}.safetensors" if beside_another else CHECKPOINT_FILE

    def compare(config: Mapping[str, Any]) -> dict[str, Any]:
        changes = differences(config, spec)
        if spec.plugin_parts and PLUGIN_DIGEST not in config and not changes:
            message = (
                f"{folder} has a checkpoint that records nothing of the code of "
                f"{spec.plugin_names}. If you have edited that since, delete {name}"
            )
            warnings.warn(message, DataWarning, stacklevel=1)
        return changes

    return Checkpoints(folder, spec.config, seconds=seconds, name=name, compare=compare)


def differences(config: Mapping[str, Any], spec: Spec[Any]) -> dict[str, Any]:
    """The settings of a stored config by which it is another run than this spec."""
    try:
        stored = stored_spec(config)
    except SpecError as error:
        return {error.field: error.args[2]}
    if stored == spec.without_digest():
        return {}
    ours, theirs = spec.identity, stored.identity
    names = [name for name in {**stored.settings, **ours} if ours.get(name) != theirs.get(name)]
    if names == [PLUGIN_DIGEST]:
        return {"other code for": spec.plugin_names}
    return {name: getattr(stored, name, None) for name in names if name != PLUGIN_DIGEST}


def finished_result(folder: Path, spec: Spec[Any], begun: bool = False) -> Result | None:
    """The stored result of this spec, or None if the folder is free. Anything else is refused."""
    present = results.files_in_the_way(folder)
    # A run that has begun here may have been killed between two of its files.
    if not present or (begun and results.RESULT_FILE not in present):
        return None
    if results.RESULT_FILE not in present:
        raise RunError(f"{folder} already holds a {present[0]}")
    result = results.read_result(folder)
    if not (changes := differences(result.config, spec)):
        results.read_weights(folder, result)
        return result
    if result.diverged_step is not None:
        return None  # It has no scores to lose, and its advice was to try other settings.
    listed = ", ".join(f"{name} {value}" for name, value in list(changes.items())[:3])
    raise RunError(f"{folder} holds another run (with {listed})")


@dataclass(frozen=True)
class _OtherCheckpoint:
    """One that is damaged or another run's. It is kept until this run has been saved."""

    checkpoints: Checkpoints
    error: RunError


def _find_checkpoint(
    spec: Spec[Any], folder: Path, seconds: float | None
) -> tuple[Checkpoints, Checkpoint | None, _OtherCheckpoint | None]:
    usual, beside = (checkpoints_of(spec, folder, seconds, aside) for aside in (False, True))
    try:
        resumed, other = usual.load(), None
    except RunError as error:
        resumed, other = None, _OtherCheckpoint(usual, error)
    if resumed or not (other or ranks.on_rank_zero(beside.path.exists)):
        return usual, resumed, None
    try:
        return beside, beside.load(), other
    except RunError as error:
        raise RunError(f"{error}; delete it to start again") from error


def _has_scores(folder: Path) -> bool:
    """Whether there is a result here that a diverged run must not replace."""
    try:
        return results.read_result(folder).diverged_step is None
    except FileNotFoundError:
        return False
    except RunError:
        return True


@contextlib.contextmanager
def suggesting(hint: str) -> Iterator[None]:
    try:
        yield
    except (RunError, FileNotFoundError) as error:
        raise RunError(f"{error}; {hint}") from error


def default_folder(spec: Spec[Any]) -> Path:
    """A folder of its own under runs/. Settings off the budget add a digest to the name."""
    named = {name: spec.settings[name] for name in ("task", spec.label_parts[-1], "budget")}
    plain = type(spec)(**named, seed=spec.seed)
    stem = "-".join([*named.values(), f"seed{spec.seed}"])
    return _or_as_named_before(Path("runs"), stem, spec, digested=spec != plain)


def sweep_folder(parent: Path, spec: Spec[Any]) -> Path:
    """The folder of one run among many."""
    names = [spec.settings[name] for name in ("task", *spec.label_parts, "budget")]
    return _or_as_named_before(parent / "runs", "-".join([*names, f"seed{spec.seed}"]), spec, True)


def _or_as_named_before(parent: Path, stem: str, spec: Spec[Any], digested: bool) -> Path:
    """Release 0.1.0 took its digests over other settings, so its folders are known by content."""
    folder = parent / (f"{stem}-{digest(spec.identity)}" if digested else stem)
    if spec.plugin_parts and spec_in(folder) not in (None, spec, spec.without_digest()):
        # A plugin's code or defaults have been edited, and the earlier run keeps its name.
        folder = parent / f"{stem}-{digest(spec.settings)}"
    if folder.exists():
        return folder
    earlier = (parent / stem, *sorted(parent.glob(f"{glob.escape(stem)}-*")))
    same = (spec, spec.without_digest())
    return next((other for other in earlier if spec_in(other) in same), folder)
