"""A run's folder: name it, claim it, reuse or resume what it holds, and save the run there."""

import contextlib
import glob
import io
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from gridood._runtime import ranks
from gridood.errors import DataWarning, RunError, SpecError
from gridood.profiling import phase
from gridood.runs import results
from gridood.runs import tensorboard as boards
from gridood.runs.checkpoints import CHECKPOINT_FILE, Checkpoint, Checkpoints
from gridood.runs.loading import serialize_weights, spec_in
from gridood.runs.results import Result
from gridood.runs.spec import PLUGIN_DIGEST, Spec, digest, stored_spec


def default_folder(spec: Spec[Any]) -> Path:
    """A folder of its own under runs/. Settings off the budget add a digest to the name."""
    named = {name: spec.settings[name] for name in ("task", spec.label_parts[-1], "budget")}
    plain = type(spec)(**named, seed=spec.seed)
    stem = "-".join([*named.values(), f"seed{spec.seed}"])
    return _or_as_named_before(Path("runs"), stem, spec, digested=spec != plain)


def sweep_folder(parent: Path, spec: Spec[Any]) -> Path:
    """The folder of one run among many."""
    names = [spec.settings[name] for name in ("task", *spec.label_parts, "budget")]
    return _or_as_named_before(
        parent / "runs", "-".join([*names, f"seed{spec.seed}"]), spec, digested=True
    )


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


class RunFolder:
    """What a claimed folder holds of one run. Under torchrun, all ranks make the same calls.

    A checkpoint that is damaged or another run's stays until this run has been saved. Meanwhile,
    this run's checkpoints lie beside it under another name.
    """

    def __init__(
        self, path: Path, spec: Spec[Any], checkpoint_seconds: float | None = None
    ) -> None:
        self._path, self._spec = path, spec
        self._usual = self.checkpoints = checkpoints_of(spec, path, checkpoint_seconds)
        self.resumed: Checkpoint | None = None
        self._in_the_way: RunError | None = None
        try:
            self.resumed = self._usual.load()
        except RunError as error:
            self._in_the_way = error
        beside = checkpoints_of(spec, path, checkpoint_seconds, beside_another=True)
        if not self.resumed and (self._in_the_way or ranks.on_rank_zero(beside.path.exists)):
            try:
                self.checkpoints, self.resumed = beside, beside.load()
            except RunError as error:
                raise RunError(f"{error}; delete it to start again") from error

    def finished_result(self, hint: str) -> Result | None:
        """This run's stored result, or None if the folder is free. Anything else is refused."""
        try:
            stored = ranks.on_rank_zero(self._read_own_result)
            if not stored and self._in_the_way:
                raise self._in_the_way
        except (RunError, FileNotFoundError) as error:
            raise RunError(f"{error}; {hint}") from error
        if stored and self.resumed:
            self.checkpoints.discard()
        return stored

    def keep(self, model: nn.Module, result: Result) -> Result:
        """Save the run, unless it diverged and would replace one that did not."""
        if result.diverged_step is None or not (
            self._in_the_way or ranks.on_rank_zero(self._has_scores)
        ):
            with phase("save"):
                result = ranks.on_rank_zero(lambda: save(self._path, model, result))
            ranks.on_rank_zero(lambda: boards.discard_others(self._path, self._spec))
            if self._in_the_way:
                self._usual.discard()
        # Only now: until result.json is in place, the checkpoint shows whose the other files are.
        self.checkpoints.discard()
        return result

    def _read_own_result(self) -> Result | None:
        present = results.files_in_the_way(self._path)
        # A run that has begun here may have been killed between two of its files.
        if not present or (self.resumed and results.RESULT_FILE not in present):
            return None
        if results.RESULT_FILE not in present:
            raise RunError(f"{self._path} already holds a {present[0]}")
        result = results.read_result(self._path)
        if not (changes := _differences(result.config, self._spec)):
            results.read_weights(self._path, result)
            return result
        if result.diverged_step is not None:
            return None  # It has no scores to lose, and its advice was to try other settings.
        listed = ", ".join(f"{name} {value}" for name, value in list(changes.items())[:3])
        raise RunError(f"{self._path} holds another run (with {listed})")

    def _has_scores(self) -> bool:
        try:
            return results.read_result(self._path).diverged_step is None
        except FileNotFoundError:
            return False
        except RunError:
            return True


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
        changes = _differences(config, spec)
        if spec.plugin_parts and PLUGIN_DIGEST not in config and not changes:
            message = (
                f"{folder} has a checkpoint that records nothing of the code of "
                f"{spec.plugin_names}. If you have edited that since, delete {name}"
            )
            warnings.warn(message, DataWarning, stacklevel=1)
        return changes

    return Checkpoints(folder, spec.config, seconds=seconds, name=name, compare=compare)


def _differences(config: Mapping[str, Any], spec: Spec[Any]) -> dict[str, Any]:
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
