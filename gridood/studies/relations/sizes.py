"""How large a run may be. It is measured on the meta device, where nothing is allocated."""

from typing import TYPE_CHECKING

import torch
from torch import nn

from gridood._runtime.devices import memory_of
from gridood._runtime.torch_modes import shapes_only
from gridood.errors import SpecError

if TYPE_CHECKING:
    from gridood.studies.relations.spec import RelationsSpec

MAX_WEIGHTS_LOG2, _MAX_KERNEL_LOG2, _MAX_BATCH_RATES_LOG2, _MAX_MODEL_LOG2 = 29, 29, 31, 33
# In float32: a weight, its gradient, Adam's two moments, and the copy that validated best.
_BYTES_PER_TRAINED_WEIGHT = 20


def check_sizes(spec: "RelationsSpec") -> None:
    """Refuse what no machine should be asked for."""
    code, method, readout = spec.parts.code.on_meta_device, spec.parts.method, spec.parts.readout
    cells, bands = code.out_features, len(code.frequencies)
    seen = cells // bands * method.bands_kept(bands)
    blocks = method.kernel_blocks(bands) or readout.kernel_blocks(bands)
    tokens = spec.batch_size * spec.choices * method.tokens_per_choice
    for name, count, log2, what in (
        ("code", _weights_in(code), MAX_WEIGHTS_LOG2, "weights"),
        ("phase_count", blocks and cells**2 // blocks, _MAX_KERNEL_LOG2, "entries in V"),
        ("hidden_size", 4 * spec.hidden_size * seen, MAX_WEIGHTS_LOG2, "input weights"),
        ("batch_size", tokens * seen, _MAX_BATCH_RATES_LOG2, "rates in a batch's choices"),
    ):
        if count > 2**log2:
            expected = f"at most 2^{log2} {what}, not the {count} of this size"
            if name == "phase_count" and name not in spec.settings:
                name = next(iter(spec.parts.code.memory_settings()), "code")
            raise SpecError(name, expected, getattr(spec, name))
    if (weights := _weights_behind_code(spec)) > 2**_MAX_MODEL_LOG2:
        raise _too_large(spec, f"at most 2^{_MAX_MODEL_LOG2} weights, not {weights:.2g}")


def check_memory(spec: "RelationsSpec", device: torch.device) -> None:
    """Refuse a model whose training state alone is more than this device has."""
    needed = _weights_behind_code(spec) * _BYTES_PER_TRAINED_WEIGHT
    if needed > (memory := memory_of(device)):
        amounts = f"{memory / 1e9:.0f} GB on {device}, not {needed / 1e9:.0f} GB"
        raise _too_large(spec, f"weights that can be trained in the {amounts}")


def _too_large(spec: "RelationsSpec", expected: str) -> SpecError:
    own = vars(spec.parts.reasoner).items()
    sizes = ", ".join(f"{name} {value}" for name, value in own if type(value) is int)
    return SpecError("reasoner", f"a model with {expected} ({sizes})", spec.reasoner)


def _weights_behind_code(spec: "RelationsSpec") -> int:
    bands = spec.parts.method.bands_kept(len(spec.parts.code.on_meta_device.frequencies))
    try:
        with shapes_only():
            model = spec.build_model(range(bands))
    except RuntimeError:
        return 0  # An outside part may need real numbers to be built.
    return _weights_in(model) - _weights_in(model.network.embedding)


def _weights_in(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
