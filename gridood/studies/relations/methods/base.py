"""What every method has, and the settings that several share."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field

from gridood._runtime.progress import Progress
from gridood.codes import Code
from gridood.nn.attention import Attention
from gridood.nn.embedding import Embedding
from gridood.runs.registry import Part, declare_kind
from gridood.runs.settings import Fraction, Settings
from gridood.studies.relations.bands import BandChoice
from gridood.tasks.task import Task


@declare_kind("method")
@dataclass(frozen=True)
class Method(Part):
    """The base class of methods, which decide which cells the reasoner sees.

    A new one defines `choose_bands`, `build`, or both.
    """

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
        return BandChoice(tuple(range(len(code.frequencies))))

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
class MethodOnRates(Method):
    needs_rates = True


@dataclass(frozen=True)
class BandRanking(Settings):
    band_tolerance: Fraction = 0.05
    """A band counts as tied with the best if its score is within this fraction of the best score.
    The finest of the tied bands is chosen, or the most reliable if the cells were measured twice.
    With 0 the highest score wins, as in the paper."""


@dataclass(frozen=True)
class GateFitting(BandRanking):
    gate_steps: Annotated[int, Field(ge=0, le=2**31 - 1)] = 600
    """The number of Adam steps for fitting the gates that score each band before training."""
    gate_learning_rate: Annotated[float, Field(gt=0, le=100)] = 0.1
    """Adam's learning rate for fitting the gates that score each band."""
