"""The released functions that read a run's spec and model from its folder."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import nn

from gridood._compat.checks import build_model, check_spec
from gridood._compat.conversion import to_released
from gridood._compat.specs import FlatSpec, RunSpec, quietly
from gridood._runtime.devices import resolve_device
from gridood.errors import RunError, SpecError, one_line
from gridood.nn.model import Model
from gridood.runs import results
from gridood.runs import spec as core
from gridood.runs.loading import serialize_weights  # noqa: F401

_Model = TypeVar("_Model", bound=nn.Module)


def spec_from(spec_type: Any, config: Mapping[str, Any]) -> Any:
    """A dataclass of settings, not yet checked. Raises SpecError for any that it lacks."""
    if unknown := sorted(config.keys() - vars(spec_type()).keys()):
        raise SpecError("config", "only settings that this release knows", unknown)
    is_flat = isinstance(spec_type, type) and issubclass(spec_type, FlatSpec)
    return quietly(spec_type, **config) if is_flat else spec_type(**config)


def released_spec(spec_type: type, result: results.Result) -> Any:
    """A result that lists the settings in use has the others at their defaults, not as given."""
    if result.in_use:
        return to_released(core.stored_spec(result.config))
    return spec_from(spec_type, result.config)


def stored_spec(result: results.Result) -> RunSpec:
    """The spec of a stored run. Raises SpecError if this release cannot build it."""
    spec = released_spec(RunSpec, result)
    check_spec(spec)
    return spec


def load(run_dir: str | os.PathLike[str], device: str | torch.device = "cpu") -> Model:
    """`gridood.load`, for runs on grid codes alone."""

    def build(result: results.Result) -> Model:
        stored_spec(result)
        return build_model(core.stored_spec(result.config), result.bands)  # type: ignore[arg-type]

    return load_with(build, run_dir, device)


def load_with(
    build: Callable[[results.Result], _Model],
    run_dir: str | os.PathLike[str],
    device: str | torch.device,
) -> _Model:
    """The model that `build` makes for a folder's result, with the folder's weights."""
    folder, device = Path(run_dir), resolve_device(device)
    result = results.read_result(folder)
    result.refuse_if_diverged()
    try:
        with torch.random.fork_rng(devices=[]):
            model = build(result)
        model.load_state_dict(safetensors.torch.load(results.read_weights(folder, result)))
    except RunError:
        raise
    except SpecError as error:
        path = folder / results.RESULT_FILE
        raise RunError(f"{path} is damaged or needs a newer gridood: {error}") from error
    except (safetensors.SafetensorError, RuntimeError, ValueError) as error:
        cause = f"its weights do not fit its {results.RESULT_FILE} ({one_line(error)})"
        raise RunError(f"{folder} is damaged: {cause}") from error
    return model.to(device).eval()
