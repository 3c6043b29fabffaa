"""A read-out that regresses the answer's coordinates."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.codes.raw import moved
from gridood.nn import ties
from gridood.nn.network import Network, row_weights
from gridood.nn.readout import AnswerReadout, Readout
from gridood.runs.registry import register
from gridood.studies.relations.readouts.base import ReadoutPart
from gridood.studies.relations.readouts.decoders import whole
from gridood.tasks.problems import TRAIN, Problems
from gridood.tasks.task import Task


@register("readout", "coordinates")
class Coordinates(ReadoutPart):
    """Predict the answer's coordinates directly from the reasoner's state."""

    rescale: bool = False
    """Scale each problem so that its largest coordinate is the training region's side."""
    absolute_error: bool = False
    """Train on the absolute error, and not on the squared one."""

    takes_learned_codes = takes_warps = False
    predicts_points = True

    def build(self, network: Network) -> Readout:
        task, width = self.spec.parts.task, network.reasoner.width
        return CoordinatesReadout(
            width,
            task.dimensions,
            task.region_side,
            task.region_origin,
            rounds=not task.float_points,
            rescales=self.rescale,
            absolute_error=self.absolute_error,
        )

    def check(self) -> None:
        if self.rescale:
            self.spec.require_value("code", "raw", "rescale")


class CoordinatesReadout(AnswerReadout):
    """Regresses the answer's coordinates on the state, in float64 and in units of the region.

    Behind a reasoner without weights it starts from the least-squares fit, where training would
    end. Its confidence is 1 less twice the distance to whole numbers. Float answers
    are not rounded, and their confidence is NaN.

    With `rescales`, each problem is scaled so that its largest coordinate is the region's side.
    """

    can_guess = True

    def __init__(
        self,
        width: int,
        dimensions: int,
        region_size: float,
        origin: Sequence[float] = (),
        rounds: bool = True,
        rescales: bool = False,
        absolute_error: bool = False,
    ) -> None:
        super().__init__()
        self.coordinates = nn.Linear(width, dimensions, dtype=torch.float64)
        self.unit, self.origin, self.rounds = region_size, tuple(origin), rounds
        self.rescales, self.absolute_error = rescales, absolute_error

    @torch.no_grad()
    def prepare(self, network: Network, task: Task, count: int) -> None:
        if next(network.reasoner.parameters(), None) is not None:
            return
        problems = task.problems(TRAIN, torch.arange(count, device=self.coordinates.weight.device))
        states, wanted = (part[:, -1] for part in self._examples(network, problems))
        fit = torch.linalg.pinv(functional.pad(states, (0, 1), value=1)) @ wanted
        self.coordinates.weight.copy_(fit[:-1].T)
        self.coordinates.bias.copy_(fit[-1])

    def loss(self, network: Network, problems: Problems) -> Tensor:
        states, wanted = self._examples(network, problems)
        error = functional.l1_loss if self.absolute_error else functional.mse_loss
        predicted = self.coordinates(states.flatten(0, 1)).view(wanted.shape)
        # torch's stubs lack this argument.
        return error(predicted, wanted, weight=row_weights(wanted))  # type: ignore[call-arg]

    def _examples(self, network: Network, problems: Problems) -> tuple[Tensor, Tensor]:
        """States (N, S, H), and the coordinates (N, S, D) that they should give."""
        stretch, wanted = self._stretch(problems.context), network.targets(problems)[0]
        states = network.read(problems.context, problems.operation, stretch).double()
        return states, self._in_units(
            wanted if stretch is None else wanted * stretch[:, None, None]
        )

    def _stretch(self, context: Tensor) -> Tensor | None:
        if not self.rescales:
            return None
        largest = context.abs().amax((1, 2)).double()
        return torch.where(largest > 0, self.unit / largest, 1)

    def _in_units(self, answers: Tensor) -> Tensor:
        return moved(answers.double(), [-at for at in self.origin]) / self.unit

    def answer(
        self, network: Network, context: Tensor, operation: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        stretch = self._stretch(context)
        states = network.read(context, operation, stretch)[:, -1].double()
        predicted = moved(self.coordinates(states) * self.unit, self.origin)
        if stretch is not None:
            predicted = predicted / stretch[:, None]
        if context.is_floating_point() or not self.rounds:
            return predicted, torch.full_like(predicted[:, 0], torch.nan, dtype=torch.float32)
        return whole(predicted), (1 - 2 * (predicted - predicted.round()).abs().amax(-1)).float()

    def measure(self, network: Network, problems: Problems) -> Tensor:
        scores = self(network, problems.context, problems.choices, problems.operation)
        return ties.credit(scores, problems.correct, problems.choices)
