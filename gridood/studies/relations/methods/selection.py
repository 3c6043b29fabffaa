"""Methods that choose bands before training: DPP attention, and its controls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from gridood._runtime.progress import Progress
from gridood.codes import Code
from gridood.errors import SpecError
from gridood.nn.attention import Attention
from gridood.nn.embedding import Embedding
from gridood.runs.registry import register
from gridood.studies.relations import bands
from gridood.studies.relations.bands import BandChoice
from gridood.studies.relations.methods.base import BandRanking, GateFitting, Method, MethodOnRates
from gridood.tasks.task import Task


@dataclass(frozen=True)
class _BestBands(BandRanking, Method):
    top_bands: Annotated[int, Field(ge=1, le=64)] = 1
    """How many of the best bands to train on."""

    scores_bands = True

    def bands_kept(self, band_count: int) -> int:
        return self.top_bands

    def check(self) -> None:
        if self.top_bands > self._band_count:
            raise SpecError("top_bands", f"at most the {self._band_count} bands", self.top_bands)


@register("method", "dpp")
@dataclass(frozen=True)
class DPP(GateFitting, _BestBands):
    """DPP attention: train on the band whose cells vary most and overlap least."""

    def choose_bands(self, code: Code, task: Task, progress: Progress) -> BandChoice:
        return bands.dpp_band(code, task, self.spec, progress)


@register("method", "fixed-band")
@dataclass(frozen=True)
class FixedBand(MethodOnRates):
    """Train on one band that you name."""

    fixed_band: Annotated[int, Field(ge=0, le=63)] = 0
    """The band to train on, counted from 0. In a named ladder, band 0 is the coarsest."""

    keeps_one_band = True

    def choose_bands(self, code: Code, task: Task, progress: Progress) -> BandChoice:
        return bands.fixed_band(code, task, self.spec, progress)

    def check(self) -> None:
        if self.fixed_band >= self._band_count:
            raise SpecError("fixed_band", f"at most {self._band_count - 1}", self.fixed_band)


@register("method", "random-band")
@dataclass(frozen=True)
class RandomBand(MethodOnRates):
    """Train on one band that the seed picks."""

    keeps_one_band = True

    def choose_bands(self, code: Code, task: Task, progress: Progress) -> BandChoice:
        return bands.random_band(code, task, self.spec, progress)


@register("method", "greedy")
@dataclass(frozen=True)
class Greedy(_BestBands, MethodOnRates):
    """Greedily pick diverse cells in each band, and train on the band whose picks score best."""

    def choose_bands(self, code: Code, task: Task, progress: Progress) -> BandChoice:
        return bands.greedy_band(code, task, self.spec, progress)


@register("method", "greedy-cells")
@dataclass(frozen=True)
class GreedyCells(Greedy):
    """Like greedy, but train only on the cells that were picked in that band."""

    def build(self, cells: Embedding) -> Attention:
        return KeptCells(cells.width)

    def prepare(self, attention: Attention, choice: BandChoice) -> None:
        assert isinstance(attention, KeptCells)
        attention.keep(choice.cells)


class KeptCells(Attention):
    """Silences every cell but those that `keep` names."""

    kept: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.register_buffer("kept", torch.ones(width))

    def keep(self, cells: Sequence[int]) -> None:
        self.kept.zero_()[list(cells)] = 1

    def forward(self, context: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        return context * self.kept, choices * self.kept
