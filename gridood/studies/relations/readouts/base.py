"""What every read-out's part has, and what those on fixed cells share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from gridood._runtime.progress import Progress
from gridood.codes import Code, GridCode
from gridood.errors import SpecError
from gridood.nn.network import Network
from gridood.nn.readout import Readout
from gridood.runs.registry import Part, declare_kind
from gridood.studies.relations.bands import BandChoice, tied_bands
from gridood.tasks.task import Task


@declare_kind("readout")
@dataclass(frozen=True)
class ReadoutPart(Part, ABC):
    """The base class of read-outs, which turn a reasoner's state into a choice or an answer.

    A subclass defines `build`, and sets the traits below to say what it cannot work with.
    """

    # Whether it works with a code that is trained together with the task.
    takes_learned_codes: ClassVar[bool] = True
    # Whether it works with warped coordinates.
    takes_warps: ClassVar[bool] = True
    # Whether it works with points that are not whole numbers.
    takes_floats: ClassVar[bool] = True
    # Whether it takes values that are given as distributions.
    takes_spread: ClassVar[bool] = False
    # Whether it can answer from a state that is linear in the tokens.
    takes_linear_states: ClassVar[bool] = True
    # Whether it needs cells, and so cannot work with raw coordinates.
    needs_rates: ClassVar[bool] = False
    # Whether it predicts the cells' rates, which must then lie from 0 to 1.
    predicts_rates: ClassVar[bool] = False
    # Whether it is trained to give the answer's coordinates.
    predicts_points: ClassVar[bool] = False
    # Whether it asks the network at other scales, by multiplying the points.
    stretches_points: ClassVar[bool] = False
    # Whether it is offered choices, among which it could guess.
    can_guess: ClassVar[bool] = True

    @abstractmethod
    def build(self, network: Network) -> Readout:
        """Return a `Readout` for this network, whose states are `network.reasoner.width` wide."""

    def prepare(
        self, readout: Readout, choice: BandChoice, code: Code, task: Task, progress: Progress
    ) -> None:
        """Called once before training, with the code of all bands and those that were chosen."""

    @property
    def views(self) -> int:
        """The number of sets of cells that it puts into each token."""
        return 1

    @property
    def shares_bands(self) -> bool:
        """Whether it trains one reasoner on every band that ties with the best."""
        return False

    def kernel_blocks(self, band_count: int) -> int:
        """The number of diagonal blocks of the kernel V that it needs, which may be 0."""
        return 0


@dataclass(frozen=True)
class ReadoutOnRates(ReadoutPart):
    takes_learned_codes = takes_linear_states = False
    needs_rates = True


@dataclass(frozen=True)
class ReadoutOnPhases(ReadoutOnRates):
    stretches_points = True
    takes_floats = False

    def prepare(
        self, readout: Readout, choice: BandChoice, code: Code, task: Task, progress: Progress
    ) -> None:
        if self.shares_bands:
            shared = tied_bands(choice, self.spec)
            readout.get_buffer("octaves").copy_(
                (code.frequencies[choice.bands[0]] / code.frequencies[shared].min()).log2()
            )
            progress(
                "shared bands", 1, 1, f"one reasoner serves band {', '.join(map(str, shared))}"
            )

    def check(self) -> None:
        spec = self.spec
        if not isinstance(spec.parts.code.on_meta_device, GridCode):  # It needs the wavevectors.
            expected = f"grid or another GridCode with readout {spec.readout}"
            raise SpecError("code", expected, spec.code)
