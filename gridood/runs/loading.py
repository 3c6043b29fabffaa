"""Models to and from run folders. Weights are safetensors, so loading runs no stored code."""

import json
import os
import shlex
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from gridood._runtime.devices import resolve_device
from gridood._runtime.torch_modes import torch_defaults
from gridood.errors import DataWarning, MissingPartError, RunError, SpecError, one_line
from gridood.runs import results
from gridood.runs.plugins import Plugins, load_plugins
from gridood.runs.results import Result
from gridood.runs.spec import PLUGIN_DIGEST, UNRECORDED, Spec, stored_spec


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
            model = spec.study.untrained(spec, result)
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
