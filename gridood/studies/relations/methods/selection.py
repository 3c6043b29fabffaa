"""Methods that choose bands before training: DPP attention, and its controls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from gridood import ops
from gridood._runtime import ranks
from gridood._runtime.progress import Progress
from gridood.codes import Code
from gridood.dpp.bands import order_bands
from gridood.errors import SpecError
from gridood.nn.attention import Attention
from gridood.nn.embedding import Embedding
from gridood.runs.registry import register
from gridood.studies.relations.bands import BandChoice, fit_bands, region_kernel, tie_breakers
from gridood.studies.relations.methods.base import BandRanking, GateFitting, Method, MethodOnRates
from gridood.tasks.rng import stream_key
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

    def _best(self, code: Code, task: Task, scores: Sequence[float]) -> tuple[int, ...]:
        ranked = order_bands(scores, tie_breakers(code, task), self.band_tolerance)
        return tuple(ranked[: self.top_bands])


def _named(code: Code, bands: Sequence[int]) -> str:
    return ", ".join(code.band_names[band] if code.band_names else str(band) for band in bands)


@register("method", "dpp")
class DPP(GateFitting, _BestBands):
    """DPP attention: train on the band whose cells vary most and overlap least."""

    def choose_bands(self, code: Code, task: Task, progress: Progress) -> BandChoice:
        _, gates, fitted = fit_bands(code, task, self.spec, progress)
        scores = tuple(fitted.tolist())
        chosen = self._best(code, task, scores)
        progress("gates", self.gate_steps, self.gate_steps, f"chose band {_named(code, chosen)}")
        return BandChoice(chosen, scores, gates=gates.cpu())


@register("method", "fixed-band")
class FixedBand(MethodOnRates):
    """Train on one band that you name."""

    fixed_band: Annotated[int, Field(ge=0, le=63)] = 0
    """The band to train on, counted from 0. In a named ladder, band 0 is the coarsest."""

    keeps_one_band = True

    def choose_bands(self, code: Code, task: Task, progress: Progress) -> BandChoice:
        return BandChoice((self.fixed_band,))

    def check(self) -> None:
        if self.fixed_band >= self._band_count:
            raise SpecError("fixed_band", f"at most {self._band_count - 1}", self.fixed_band)


@register("method", "random-band")
class RandomBand(MethodOnRates):
    """Train on one band that the seed picks."""

    keeps_one_band = True

    def choose_bands(self, code: Code, task: Task, progress: Progress) -> BandChoice:
        return BandChoice((stream_key(self.spec.seed, "band") % len(code.frequencies),))


@register("method", "greedy")
class Greedy(_BestBands, MethodOnRates):
    """Greedily pick diverse cells in each band, and train on the band whose picks score best."""

    def choose_bands(self, code: Code, task: Task, progress: Progress) -> BandChoice:
        """Each band's score is the log-det of its greedy MAP set. No seed enters."""
        kernel = region_kernel(code, task, self.spec.parts.inputs.scale_kernel)
        size = kernel.shape[-1]
        gains, picks = ops.greedy_map_ex(kernel, size)
        scores = tuple(ranks.on_rank_zero(gains.clamp(min=0).sum(-1).tolist))
        chosen = self._best(code, task, scores)
        kept = torch.cat([picks[f][gains[f] > 0] + place * size for place, f in enumerate(chosen)])
        note = f"chose band {_named(code, chosen)}, with {len(kept)} cells in the MAP set"
        progress("greedy MAP", 1, 1, note)
        members = torch.zeros(len(picks), size, dtype=torch.bool, device="cpu")
        for band, (order, useful) in enumerate(zip(picks.cpu(), gains.cpu() > 0, strict=True)):
            members[band, order[useful]] = True
        return BandChoice(chosen, scores, tuple(ranks.on_rank_zero(kept.tolist)), members)


@register("method", "greedy-cells")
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
