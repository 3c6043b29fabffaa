"""The spec of a run on relations, the model that its parts make, and how large that may be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import nn

from gridood._runtime.devices import memory_of
from gridood._runtime.torch_modes import shapes_only
from gridood.codes.warps import Warps
from gridood.errors import SpecError
from gridood.nn.embedding import Embedding
from gridood.nn.model import Model
from gridood.nn.network import Network
from gridood.runs.registry import find
from gridood.runs.settings import settings_of
from gridood.runs.spec import Spec
from gridood.studies.relations import own_cells  # noqa: F401  (registers its code)
from gridood.studies.relations.codes import MAX_WEIGHTS_LOG2, CodePart
from gridood.studies.relations.methods.base import Method
from gridood.studies.relations.presets import FORMAT_1, PRESETS
from gridood.studies.relations.readouts.attributes import for_each_attribute
from gridood.studies.relations.readouts.base import ReadoutPart
from gridood.studies.relations.reasoners.base import ReasonerPart
from gridood.studies.relations.settings import Damage, Inputs, Testing, Training
from gridood.studies.relations.tasks import TaskPart
from gridood.studies.relations.views import part  # noqa: F401  (registers its code)

_AWAIT_FILES = ("shift", "scale", "space_size", "region_size", "choices")
_MAX_KERNEL_LOG2, _MAX_BATCH_RATES_LOG2, _MAX_MODEL_LOG2 = 29, 31, 33
# In float32: a weight, its gradient, Adam's two moments, and the copy that validated best.
_BYTES_PER_TRAINED_WEIGHT = 20


@dataclass(frozen=True)
class Parts:
    task: TaskPart
    reasoner: ReasonerPart
    method: Method
    code: CodePart
    readout: ReadoutPart
    inputs: Inputs
    training: Training
    testing: Testing
    damage: Damage


class RelationsSpec(Spec[Parts]):
    layout = Parts
    default_parts: ClassVar = {
        "task": "analogy",
        "reasoner": "lstm",
        "method": "dpp",
        "code": "grid",
        "readout": "choice",
    }
    format_1 = FORMAT_1
    presets = PRESETS
    label_parts = ("reasoner", "method")
    test_settings: ClassVar[tuple[str, ...]] = (
        "test_problems",
        "regions",
        "space_size",
        "shift",
        "scale",
        "spread",
        "foils",
        "test_data",
        "ranges",
        "test_confounders",
    )
    test_settings += tuple(settings_of(Damage))

    @classmethod
    def budget_values(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """A region of another size than the budget's gets a ladder that fits it."""
        values = super().budget_values(given)
        is_resized = given.get("region_size", values["region_size"]) != values["region_size"]
        fits = (
            is_resized and values["ladder"] == "paper" and find("task", values["task"]).fits_region
        )
        return values | {"ladder": "fit"} if fits else values

    @property
    def sequence_length(self) -> int:
        """The number of tokens that a reasoner reads: the context, and then one choice."""
        return self.parts.task.build().context_length + 1

    def check(self) -> None:
        task = self.parts.task
        is_unread = (task.data and not task.data_sha256) or (
            task.test_data and not task.test_data_sha256
        )
        try:
            super().check()
        except SpecError as error:
            # A file may yet put these right, and the run is checked again once it has been read.
            if is_unread and error.field in _AWAIT_FILES:
                return
            raise
        check_sizes(self)

    def build_model(self, bands: Sequence[int]) -> Model:
        """An untrained model on these bands, with weights from torch's global generator."""
        parts, task = self.parts, self.parts.task.build()
        embedding = Embedding(parts.code.build(bands), bands)
        attention = parts.method.build(embedding)
        rows = (self.sequence_length // task.row_length if task.row_length else 0, task.row_length)
        tags = len(task.operations) + sum(rows)
        reasoner = parts.reasoner.build(attention.width * parts.readout.views + tags)
        warps = None
        if (warp := parts.inputs.warp) != "none":
            # Addition needs no warp. `auto` chooses later, when it can see the problems.
            names = [
                "none" if o == "add" or warp == "auto" else warp for o in task.operations or ("",)
            ]
            warps = Warps(names, parts.task.region_side)
        network = Network(embedding, attention, reasoner, len(task.operations), warps, rows)
        readout = parts.readout.build(network)
        # The part states these traits, as a run is checked before it has a model.
        readout.takes_floats &= parts.readout.takes_floats
        readout.takes_spread |= parts.readout.takes_spread
        readout.can_guess &= parts.readout.can_guess
        if task.has_attributes:
            readout = for_each_attribute(readout, task.marked_as)
        return Model(task, network, readout)


def check_sizes(spec: RelationsSpec) -> None:
    """Refuse what no machine should be asked for. Sizes are measured on the meta device."""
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


def check_memory(spec: RelationsSpec, device: torch.device) -> None:
    """Refuse a model whose training state alone is more than this device has."""
    needed = _weights_behind_code(spec) * _BYTES_PER_TRAINED_WEIGHT
    if needed > (memory := memory_of(device)):
        amounts = f"{memory / 1e9:.0f} GB on {device}, not {needed / 1e9:.0f} GB"
        raise _too_large(spec, f"weights that can be trained in the {amounts}")


def _too_large(spec: RelationsSpec, expected: str) -> SpecError:
    own = vars(spec.parts.reasoner).items()
    sizes = ", ".join(f"{name} {value}" for name, value in own if type(value) is int)
    return SpecError("reasoner", f"a model with {expected} ({sizes})", spec.reasoner)


def _weights_behind_code(spec: RelationsSpec) -> int:
    bands = spec.parts.method.bands_kept(len(spec.parts.code.on_meta_device.frequencies))
    try:
        with shapes_only():
            model = spec.build_model(range(bands))
    except RuntimeError:
        return 0  # An outside part may need real numbers to be built.
    return _weights_in(model) - _weights_in(model.network.embedding)


def _weights_in(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
