"""The released tables' entries, as parts. Each calls its entry with a released spec."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from gridood._compat.conversion import to_released
from gridood._compat.specs import RunSpec
from gridood._runtime.progress import Progress
from gridood.codes import Code
from gridood.codes.one_hot import OneHotCode
from gridood.codes.raw import RawCode
from gridood.nn.attention import Attention
from gridood.nn.embedding import Embedding
from gridood.nn.gates import KeptCells
from gridood.nn.readouts import Readout, RegressionReadout
from gridood.runs.registry import Part
from gridood.studies.binding.parts import RulePart
from gridood.studies.binding.rules.rule import Rule
from gridood.studies.relations import bands
from gridood.studies.relations.parts import methods, tasks
from gridood.studies.relations.parts.codes import CodePart
from gridood.studies.relations.parts.readouts import ReadoutPart
from gridood.studies.relations.parts.reasoners import ReasonerPart
from gridood.tasks.task import Task


@dataclass(frozen=True)
class Method:
    """Which bands are computed, and what is done to their cells."""

    choose_bands: bands.BandRule
    attention: Callable[[RunSpec, Embedding], Attention] = lambda _, cells: Attention(cells.width)


class EntryPart(Part):
    entry: ClassVar[Any]
    reads_any_setting = True

    @classmethod
    def traits(cls, name: str, entry: Any) -> dict[str, Any]:
        """Those that follow from the entry, or that the release took from its name."""
        return {}

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if torch.get_default_device().type == "meta":
            # The check of sizes takes this to mean that the model's size cannot be known.
            raise NotImplementedError("an entry was not written for the meta device")
        return function(to_released(self.spec), *arguments)


class TaskEntry(EntryPart, tasks.TaskPart):
    # The release knew these by the kind of region, whatever the task.
    reach: ClassVar = tasks.Arithmetic.reach | tasks.Rotation.reach
    expected_warps: ClassVar = tasks.Arithmetic.expected_warps | tasks.Rotation.expected_warps
    shifted_kinds, unwarped_kinds = ("translation", "addition"), ("addition",)
    takes_test_regions = False

    @classmethod
    def traits(cls, name: str, entry: Any) -> dict[str, Any]:
        return {} if name in ("arithmetic", "rotation") else {"largest_scaled_side": float("inf")}

    def build(self) -> Task:
        return self._call(self.entry)


class CodeEntry(EntryPart, CodePart):
    @classmethod
    def traits(cls, name: str, entry: Any) -> dict[str, Any]:
        return {
            "takes_warps": name == "grid",
            "drives_gates": property(lambda part: isinstance(part.on_meta_device, OneHotCode)),
            "has_rates": property(lambda part: not isinstance(part.on_meta_device, RawCode)),
        }

    def build(self, bands: Sequence[int] | None) -> Code:
        if bands is None:
            return self.entry(to_released(self.spec), None)
        return self._call(self.entry, bands)


class MethodEntry(EntryPart, methods.Method):
    @classmethod
    def traits(cls, name: str, entry: Method) -> dict[str, Any]:
        return {
            "selects_bands": entry.choose_bands is not bands.all_bands,
            "scores_bands": entry.choose_bands in (bands.dpp_band, bands.greedy_band),
            "changes_cells": name != "none" and entry.attention is not Method.attention,
        }

    def choose_bands(self, code: Code, task: Task, progress: Progress) -> bands.BandChoice:
        return self.entry.choose_bands(code, task, to_released(self.spec), progress)

    def build(self, cells: Embedding) -> Attention:
        return self._call(self.entry.attention, cells)

    def prepare(self, attention: Attention, choice: bands.BandChoice) -> None:
        if isinstance(attention, KeptCells):
            methods.GreedyCells.prepare(self, attention, choice)  # type: ignore[arg-type]

    def bands_kept(self, band_count: int) -> int:
        return self.spec.top_bands if self.scores_bands else super().bands_kept(band_count)


class ReasonerEntry(EntryPart, ReasonerPart):
    def build(self, width: int) -> Any:
        return self._call(self.entry, width)


class ReadoutEntry(EntryPart, ReadoutPart):
    def build(self, network: Any) -> Readout:
        return self._call(self.entry, network)

    def prepare(
        self, readout: Readout, choice: bands.BandChoice, code: Code, task: Task, progress: Progress
    ) -> None:
        if isinstance(readout, RegressionReadout):
            band = bands.measured_band(choice, code, task, self.spec, progress)
            readout.get_buffer("measured_band").fill_(band)


class RuleEntry(EntryPart, RulePart):
    def build(self) -> Rule:
        return self._call(self.entry)
