"""Models to and from run folders. Weights are safetensors, so loading runs no stored code."""

import json
import os
import shlex
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from gridood._runtime.devices import resolve_device
from gridood._runtime.files import folder_from
from gridood._runtime.torch_modes import torch_defaults
from gridood.errors import DataWarning, MissingPartError, RunError, SpecError, one_line
from gridood.runs import checkpoints, results
from gridood.runs.registry import Plugins, load_plugins
from gridood.runs.results import Result
from gridood.runs.spec import PLUGIN_DIGEST, UNRECORDED, Spec, stored_spec
from gridood.runs.study import study_of

ModelOrFolder = nn.Module | str | os.PathLike[str]


def serialize_weights(model: nn.Module) -> bytes:
    """The file's tensors are the state dict alone. What else was fitted goes in its metadata."""
    # Copies, since safetensors refuses the tied weights that an outside part may have.
    state = {name: t.to("cpu", copy=True).contiguous() for name, t in model.state_dict().items()}
    fitted = vars(model).get("fitted")
    return safetensors.torch.save(state, {"fitted": json.dumps(fitted)} if fitted else None)


def _fitted_in(weights: bytes) -> dict[str, Any]:
    # safetensors reads metadata only from a path, and these are the bytes that were checksummed.
    header = json.loads(weights[8 : 8 + int.from_bytes(weights[:8], "little")])
    return json.loads((header.get("__metadata__") or {}).get("fitted", "{}"))


def spec_of(result: Result, path: object) -> Spec[Any]:
    """The spec of a result that was read from `path`. Raises RunError if it cannot be built."""
    try:
        return stored_spec(result.config)
    except MissingPartError as error:
        kind, name = error.field, error.args[2]
        source = result.plugins.get(kind) or "FILE.py"
        raise RunError(
            f"{path} needs a plugin or a newer gridood: no {kind} is registered as {name!r}. "
            f"Import the code that calls gridood.register({kind!r}, {name!r}), pass "
            f"--plugin {shlex.quote(source)} to the command, "
            f"or pass plugins=[{source!r}] to gridood.load"
        ) from error
    except SpecError as error:
        raise RunError(f"{path} is damaged or needs a newer gridood: {error}") from error


def edited_since(stored: Spec[Any]) -> bool:
    """Whether a stored run's outside parts are known to have had other code than they have now."""
    return stored.settings.get(PLUGIN_DIGEST) not in (UNRECORDED, stored.present_digest())


@torch_defaults()
def load(
    run_dir: str | os.PathLike[str], device: str | torch.device = "cpu", *, plugins: Plugins = ()
) -> Any:
    """Load the trained model of a saved run.

    Only JSON and safetensors are read, so no code from the folder is run.

    Args:
        run_dir: a folder that a run was saved in.
        device: where to put the model: cpu, cuda, cuda:N or auto.
        plugins: Python files or modules that register your own parts, if the run has any.

    Returns:
        The model in eval mode. `model.result` is the run's `Result`.

    Raises:
        FileNotFoundError: the run or one of its files is missing.
        RunError: the run is damaged, has diverged, comes from a newer release, or needs a plugin.
    """
    folder, device = Path(run_dir).expanduser(), resolve_device(device)
    load_plugins(plugins)
    result = results.read_result(folder)
    result.refuse_if_diverged()
    spec, weights = (
        spec_of(result, folder / results.RESULT_FILE),
        results.read_weights(folder, result),
    )
    is_edited = edited_since(spec)
    edited = f"{folder} was trained with other code for {spec.plugin_names}"
    try:
        state = safetensors.torch.load(weights)
        spec.recover_files(state)
        spec.check()
        # Loading must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            model = study_of(spec).untrained(spec, result)
        model.load_state_dict(state)
        vars(model)["fitted"] = _fitted_in(weights)
    except SpecError as error:
        raise RunError(f"{folder} is damaged or needs a newer gridood: {error}") from error
    except (safetensors.SafetensorError, RuntimeError, ValueError) as error:
        cause = f"{folder} is damaged: its weights do not fit its {results.RESULT_FILE}"
        if is_edited:
            cause = f"{edited}, and its weights do not fit the present code"
        raise RunError(f"{cause} ({one_line(error)})") from error
    if is_edited:
        message = f"{edited}. The present code may answer differently with its weights"
        warnings.warn(message, DataWarning, stacklevel=3)
    vars(model)["result"] = result
    return model.to(device).eval()


@dataclass(frozen=True)
class OpenedRun:
    spec: Spec[Any]
    result: Result
    device: torch.device
    model: Any  # None if it cannot be had
    why_no_model: str = ""

    def require_model(self) -> Any:
        if self.model is None:
            raise RunError(self.why_no_model)
        return self.model


def open_run(
    run: ModelOrFolder, device: str | torch.device | None = None, plugins: Plugins = ()
) -> OpenedRun:
    """A model stays where it is. A folder's goes to `device`, which is auto by default."""
    load_plugins(plugins)
    if isinstance(run, nn.Module):
        model = trained_model(run, device)
        return _with_model(spec_of(model.result, "this model"), model)
    folder, place = folder_from(run, "run"), resolve_device(device or "auto")
    result = results.read_result(folder)
    spec = spec_of(result, folder / results.RESULT_FILE)
    if result.diverged_step is not None:
        why = f"training diverged by step {result.diverged_step}, so the run has no usable model"
        return OpenedRun(spec, result, place, None, why)
    if not os.path.lexists(folder / results.WEIGHTS_FILE):
        return OpenedRun(spec, result, place, None, f"the run has no {results.WEIGHTS_FILE}")
    return _with_model(spec, load(folder, place))


def trained_model(model: Any, device: str | torch.device | None) -> Any:
    """The model, if a run made it and it is on this kind of device."""
    if not isinstance(getattr(model, "result", None), Result):
        raise RunError("expected a model from gridood.run or gridood.load, or a run's folder")
    if device is not None and resolve_device(device).type != model.device.type:
        raise SpecError("device", f"{model.device}, where the model is", str(device))
    return model


def _with_model(spec: Spec[Any], model: Any) -> OpenedRun:
    spec.recover_files(model.state_dict())
    return OpenedRun(spec, model.result, model.device, model)


def spec_in(folder: Path) -> Spec[Any] | None:
    """The spec of the run that a folder holds, finished or not. None if it cannot be read."""
    try:
        return stored_spec(checkpoints.stored_config(folder) or results.read_result(folder).config)
    except (RunError, SpecError, OSError):
        return None


def stored_state(folder: Path) -> dict[str, Tensor]:
    """The model's state dict in a run's folder, whether the run is finished or not."""
    if (path := folder / checkpoints.CHECKPOINT_FILE).is_file():
        return checkpoints.Checkpoint(0, checkpoints.read_file(path)[1]).group("weights")
    return safetensors.torch.load(results.read_weights(folder, results.read_result(folder)))


def with_stored_files(given: Mapping[str, Any], folder: Path | None) -> dict[str, Any]:
    """The settings, with the folder in place of each file that is gone but that its run stores."""
    given = dict(given)
    if folder is None or (stored := spec_in(folder)) is None:
        return given  # What is wrong with the folder is said when it is claimed.
    for group in vars(stored.parts).values():
        for name in group.stored_files:
            path = getattr(group, name)
            # A run that has once done without its file names the folder.
            same = str(given.get(name)) == path or Path(path).resolve() == folder.resolve()
            if same and given.get(name) and not os.path.exists(os.path.expanduser(given[name])):
                given[name] = str(folder)
    return given
