"""Models to and from run folders. Weights are safetensors, so loading runs no code."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import nn

from gridood import results
from gridood.models.model import Model
from gridood.training.devices import resolve_device
from gridood.training.parts import build_model, check_spec
from gridood.training.spec import RunSpec, SpecError

_Spec = TypeVar("_Spec")
_Model = TypeVar("_Model", bound=nn.Module)


def serialize_weights(model: nn.Module) -> bytes:
    state = model.state_dict()
    return safetensors.torch.save({name: state[name].cpu().contiguous() for name in state})


def spec_from(spec_type: Callable[..., _Spec], config: Mapping[str, Any]) -> _Spec:
    """A dataclass of settings, not yet checked. Raises SpecError for any that it lacks."""
    if unknown := sorted(config.keys() - vars(spec_type()).keys()):
        raise SpecError("config", "only settings that this release knows", unknown)
    return spec_type(**config)


def stored_spec(result: results.Result) -> RunSpec:
    """The spec of a stored run. Raises SpecError if this release cannot build it."""
    spec = spec_from(RunSpec, result.config)
    check_spec(spec)
    return spec


def load(run_dir: str | os.PathLike[str], device: str | torch.device = "cpu") -> Model:
    """`gridood.load`, for runs on grid codes alone."""
    return load_with(lambda result: build_model(stored_spec(result), result.bands), run_dir, device)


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
        # Loading must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            model = build(result)
        model.load_state_dict(safetensors.torch.load(results.read_weights(folder, result)))
    except results.RunError:
        raise
    except SpecError as error:
        raise results.RunError(
            f"{folder / results.RESULT_FILE} is damaged or needs a newer gridood: {error}"
        ) from error
    except (safetensors.SafetensorError, RuntimeError, ValueError) as error:
        raise results.RunError(
            f"{folder} is damaged: its weights do not fit its {results.RESULT_FILE} "
            f"({' '.join(str(error).split())})"
        ) from error
    return model.to(device).eval()
