"""Baselines from outside the paper: plain networks, which may be given raw coordinates."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.codes import Code
from gridood.models.network import Network
from gridood.models.readouts import AnswerReadout, whole
from gridood.models.reasoners import Reasoner
from gridood.tasks.task import TRAIN, Problems, Task


class RawCode(Code):
    """A point's coordinates, as one band. They are float64, which holds every one exactly."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.register_buffer("_frequency", torch.zeros(1), persistent=False)
        self.dimensions = dimensions

    @property
    def out_features(self) -> int:
        return self.dimensions

    @property
    def frequencies(self) -> Tensor:
        return self.get_buffer("_frequency")

    def by_band(self, points: Tensor) -> Tensor:
        return points.double()[..., None, :]


class LinearReasoner(Reasoner):
    """The state is up to `length` tokens side by side, so the read-out is the whole model."""

    takes_float64 = True

    def __init__(self, input_width: int, length: int) -> None:
        super().__init__()
        self.width = input_width * length

    def forward(self, context: Tensor, choices: Tensor) -> Tensor:
        tokens = torch.cat((context.flatten(2).expand(-1, choices.shape[1], -1), choices), dim=-1)
        return functional.pad(tokens, (0, self.width - tokens.shape[-1]))


class MLPReasoner(Reasoner):
    """Three ReLU layers on the tokens side by side."""

    def __init__(self, input_width: int, width: int, length: int) -> None:
        super().__init__()
        self.width = width
        self.tokens = LinearReasoner(input_width, length)
        sizes = (self.tokens.width, width, width)
        self.layers = nn.Sequential(*(m for n in sizes for m in (nn.Linear(n, width), nn.ReLU())))

    def forward(self, context: Tensor, choices: Tensor) -> Tensor:
        return self.layers(self.tokens(context, choices))


class CoordinatesReadout(AnswerReadout):
    """Regresses the answer's coordinates on the state, in float64 and in units of the region.

    Behind a reasoner without weights it starts from the least-squares fit, where training would
    end. Its confidence is 1 less twice the distance to whole numbers.
    """

    def __init__(self, width: int, dimensions: int, region_size: int) -> None:
        super().__init__()
        self.coordinates = nn.Linear(width, dimensions, dtype=torch.float64)
        self.unit = region_size

    @torch.no_grad()
    def prepare(self, network: Network, task: Task, count: int) -> None:
        if next(network.reasoner.parameters(), None) is not None:
            return
        problems = task.problems(TRAIN, torch.arange(count, device=self.coordinates.weight.device))
        states = functional.pad(_states(network, problems.context, problems.operation), (0, 1))
        states[:, -1] = 1
        fit = torch.linalg.pinv(states) @ (problems.answers.double() / self.unit)
        self.coordinates.weight.copy_(fit[:-1].T)
        self.coordinates.bias.copy_(fit[-1])

    def loss(self, network: Network, problems: Problems) -> Tensor:
        predicted = self.coordinates(_states(network, problems.context, problems.operation))
        return functional.mse_loss(predicted, problems.answers.double() / self.unit)

    def answer(
        self, network: Network, context: Tensor, operation: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        predicted = self.coordinates(_states(network, context, operation)) * self.unit
        return whole(predicted), (1 - 2 * (predicted - predicted.round()).abs().amax(-1)).float()

    def measure(self, network: Network, problems: Problems) -> Tensor:
        scores = self(network, problems.context, problems.choices, problems.operation)
        return scores.argmax(-1) == problems.correct


def _states(network: Network, context: Tensor, operation: Tensor | None) -> Tensor:
    return network(context[:, :-1], context[:, -1:], operation)[:, 0].double()
