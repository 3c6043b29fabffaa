"""How a network's states become a loss, a choice and a figure of merit."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from gridood.nn.network import Network
from gridood.tasks.problems import Problems
from gridood.tasks.task import Task


class Readout(nn.Module, ABC):
    """The module that turns a network's states into a loss, a choice and a score.

    Its methods are given the whole network, so they may run it more than once or use its cells.
    State `takes_floats`, `takes_spread` and `can_guess` on the `ReadoutPart`, which passes them on.
    """

    metric: ClassVar[str]
    higher_is_better: ClassVar[bool]
    # Whether it takes points that are not whole numbers.
    takes_floats = True
    # Whether it reads the spread of values that are given as distributions.
    takes_spread = False
    # Whether its metric is of a pick among the choices, as against an answer made without them.
    can_guess = True
    # The names that `breakdown` may give beside "".
    further_measures: tuple[str, ...] = ()

    @abstractmethod
    def forward(
        self, network: Network, context: Tensor, choices: Tensor, operation: Tensor | None
    ) -> Tensor:
        """A score (N, C) for each choice; the highest is chosen."""

    @abstractmethod
    def loss(self, network: Network, problems: Problems) -> Tensor:
        """The mean training loss."""

    @abstractmethod
    def measure(self, network: Network, problems: Problems) -> Tensor:
        """The value of `metric` on each problem, `(N,)`."""

    @property
    def innermost(self) -> "Readout":
        """The read-out that a part built, inside any that wrap it."""
        return self

    def scores(self, network: Network, problems: Problems) -> Tensor:
        """Like `forward`, but for a batch of `Problems`."""
        return self(network, problems.context, problems.choices, problems.operation)

    def breakdown(self, network: Network, problems: Problems) -> dict[str, Tensor]:
        """All measures `(N, ...)` by name, with `measure` under "". NaN leaves a value out."""
        return {"": self.measure(network, problems)}

    def prepare(self, network: Network, task: Task, count: int) -> None:
        """Called once before training, which may read the first `count` training problems."""


class AnswerReadout(Readout):
    """A read-out that gives the answer's coordinates. Among choices, it picks the nearest."""

    metric = "accuracy"
    higher_is_better = True
    can_guess = False

    @abstractmethod
    def answer(
        self, network: Network, context: Tensor, operation: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Answers (N, D), and a confidence (N,) from 0 to 1."""

    def forward(
        self, network: Network, context: Tensor, choices: Tensor, operation: Tensor | None
    ) -> Tensor:
        return _nearness(choices, self.answer(network, context, operation)[0])

    def scores_and_answers(self, network: Network, problems: Problems) -> tuple[Tensor, Tensor]:
        """`scores` and the answers, from one pass through the network."""
        answers, _ = self.answer(network, problems.context, problems.operation)
        return _nearness(problems.choices, answers), answers

    def measure(self, network: Network, problems: Problems) -> Tensor:
        answers, _ = self.answer(network, problems.context, problems.operation)
        return (answers == problems.answers).all(-1)


def _nearness(choices: Tensor, answers: Tensor) -> Tensor:
    return -(choices - answers[:, None]).double().norm(dim=-1)
