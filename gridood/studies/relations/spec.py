"""The spec of a run on relations, and the model that its parts make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from gridood.codes.warps import Warps
from gridood.errors import SpecError
from gridood.nn.attributes import for_each_attribute
from gridood.nn.embedding import Embedding
from gridood.nn.model import Model
from gridood.nn.network import Network
from gridood.runs.registry import find
from gridood.runs.settings import settings_of
from gridood.runs.spec import Spec
from gridood.studies.relations.damage import Damage
from gridood.studies.relations.format_1 import FORMAT_1
from gridood.studies.relations.parts import table  # noqa: F401  (registers its code)
from gridood.studies.relations.parts.codes import CodePart
from gridood.studies.relations.parts.methods import Method
from gridood.studies.relations.parts.readouts import ReadoutPart
from gridood.studies.relations.parts.reasoners import ReasonerPart
from gridood.studies.relations.parts.tasks import TaskPart
from gridood.studies.relations.presets import PRESETS
from gridood.studies.relations.settings import Inputs, Testing, Training
from gridood.studies.relations.sizes import check_sizes

_AWAIT_FILES = ("shift", "scale", "space_size", "region_size", "choices")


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
    format_1 = FORMAT_1
    presets = PRESETS
    known_by = ("reasoner", "method")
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
        if task.has_attributes:
            readout = for_each_attribute(readout, task.marked_as)
        return Model(task, network, readout)


TaskPart.spec_type = RelationsSpec
