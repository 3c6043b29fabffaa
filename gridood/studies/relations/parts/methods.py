"""Methods: which bands the reasoner is trained on, and what is done to their cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field

from gridood._runtime.progress import Progress
from gridood.codes import Code
from gridood.errors import SpecError
from gridood.nn.attention import Attention
from gridood.nn.baselines import BandAttention, LockedDropout, TemporalContextNorm
from gridood.nn.embedding import Embedding
from gridood.nn.gates import DPPGates, KeptCells, L1Gates
from gridood.runs.registry import Part, declare_kind, register
from gridood.runs.settings import Fraction, Settings
from gridood.studies.relations import bands
from gridood.studies.relations.bands import BandChoice
from gridood.studies.relations.parts.reasoners import HiddenSize
from gridood.tasks.task import Task


@declare_kind("method")
@dataclass(frozen=True)
class Method(Part):
    """The base of methods. A new one defines `choose_bands`, `build`, or both."""

    # Whether it chooses bands. Unless stated, this follows from the methods that a class defines.
    selects_bands: ClassVar[bool] = False
    # Whether it changes the cells' rates. Unless stated, this follows in the same way.
    changes_cells: ClassVar[bool] = False
    # Whether it scores every band by its kernel V before training.
    scores_bands: ClassVar[bool] = False
    # Whether `choose_bands` always returns one band.
    keeps_one_band: ClassVar[bool] = False
    # Whether it would make no sense of raw coordinates.
    needs_rates: ClassVar[bool] = False
    # How many tokens it holds for each choice of a batch.
    tokens_per_choice: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        for trait, hook in (("selects_bands", "choose_bands"), ("changes_cells", "build")):
            if hook in vars(cls) and trait not in vars(cls):
                setattr(cls, trait, True)

    def choose_bands(self, code: Code, task: Task, progress: Progress) -> BandChoice:
        """Called once before training, with the code of all bands."""
        return bands.all_bands(code, task, self.spec, progress)

    def build(self, cells: Embedding) -> Attention:
        """The module between the chosen bands' cells and the reasoner."""
        return Attention(cells.width)

    def prepare(self, attention: Attention, choice: BandChoice) -> None:
        """Tell that module, before training, what `choose_bands` found."""

    def bands_kept(self, band_count: int) -> int:
        """How many bands `choose_bands` returns. It is used to check sizes in advance."""
        return 1 if self.selects_bands else band_count

    def kernel_blocks(self, band_count: int) -> int:
        """Into how many diagonal blocks it cuts the kernel V, or 0 if it needs no V."""
        return band_count if self.scores_bands else 0

    @property
    def _band_count(self) -> int:
        return len(self.spec.parts.code.on_meta_device.frequencies)


@dataclass(frozen=True)
class BandRanking(Settings):
    band_tolerance: Fraction = 0.05
    """A band counts as tied with the best if its score is within this fraction of the best score.
    The finest of the tied bands is chosen. With 0 the highest score wins, as in the paper."""


@dataclass(frozen=True)
class GateFitting(BandRanking):
    gate_steps: Annotated[int, Field(ge=0, le=2**31 - 1)] = 600
    """The number of Adam steps for fitting the gates that score each band before training."""
    gate_learning_rate: Annotated[float, Field(gt=0, le=100)] = 0.1
    """Adam's learning rate for fitting the gates that score each band."""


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


@dataclass(frozen=True)
class _OnRates(Method):
    needs_rates = True


@dataclass(frozen=True)
class _Penalised(_OnRates):
    penalty_weight: Annotated[float, Field(ge=0, le=1e9)] = 0.01
    """The weight (lambda) of the loss's penalty on the gates: their sum for l1, and minus the
    log-determinant for the one-step methods."""
    decay_gates: bool = True
    """Let weight decay act on the gates too, which pulls each of them towards a half."""

    def unused(self) -> Iterable[str]:
        return () if self.spec.weight_decay else ("decay_gates",)


@register("method", "dpp")
@dataclass(frozen=True)
class DPP(GateFitting, _BestBands):
    """DPP attention: train on the band whose cells vary most and overlap least."""

    def choose_bands(self, code: Code, task: Task, progress: Progress) -> BandChoice:
        return bands.dpp_band(code, task, self.spec, progress)


@register("method", "none")
@dataclass(frozen=True)
class NoAttention(Method):
    """Train on all the cells."""


@register("method", "tcn")
@dataclass(frozen=True)
class TCN(HiddenSize, _OnRates):
    """Temporal context normalisation: encode all the cells, then normalise over each sequence."""

    def build(self, cells: Embedding) -> Attention:
        return TemporalContextNorm(cells.width, self.hidden_size, self.spec.sequence_length)


@register("method", "dropout")
@dataclass(frozen=True)
class Dropout(_OnRates):
    """Drop half the cells, with one mask for each sequence."""

    tokens_per_choice = 4

    def build(self, cells: Embedding) -> Attention:
        return LockedDropout(cells.width)


@register("method", "l1")
@dataclass(frozen=True)
class L1(_Penalised):
    """Sigmoid gates on every cell, with a penalty on their sum."""

    def build(self, cells: Embedding) -> Attention:
        return L1Gates(cells.width, self.penalty_weight, decays=self.decay_gates)


@register("method", "band-attention")
@dataclass(frozen=True)
class AttentionOverBands(_OnRates):
    """Weight the bands by a softmax that is learned from each problem's context."""

    def build(self, cells: Embedding) -> Attention:
        return BandAttention(cells.width, cells.bands)


@register("method", "one-step")
@dataclass(frozen=True)
class OneStep(_Penalised):
    """Learn the DPP gates together with the task, on one kernel over all the cells."""

    detach_kernel: bool = False
    """Let the log-determinant train only the gates, as the scripts of the paper's authors do.
    Otherwise it also trains a learned code, such as the encoder of one-hots."""

    def build(self, cells: Embedding) -> Attention:
        blocks = self.kernel_blocks(cells.bands)
        return DPPGates(
            cells,
            self.penalty_weight,
            blocks,
            decays=self.decay_gates,
            detach=self.detach_kernel,
            scaled=self.spec.parts.inputs.scale_kernel,
        )

    def unused(self) -> Iterable[str]:
        yield from super().unused()
        if self.detach_kernel and not self.spec.parts.code.on_meta_device.learned:
            yield "detach_kernel"

    def kernel_blocks(self, band_count: int) -> int:
        return 1


@register("method", "one-step-bands")
@dataclass(frozen=True)
class OneStepBands(OneStep):
    """Learn the DPP gates together with the task, on a kernel for each band."""

    def kernel_blocks(self, band_count: int) -> int:
        return band_count


@register("method", "fixed-band")
@dataclass(frozen=True)
class FixedBand(_OnRates):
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
class RandomBand(_OnRates):
    """Train on one band that the seed picks."""

    keeps_one_band = True

    def choose_bands(self, code: Code, task: Task, progress: Progress) -> BandChoice:
        return bands.random_band(code, task, self.spec, progress)


@register("method", "greedy")
@dataclass(frozen=True)
class Greedy(_BestBands, _OnRates):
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
