"""What every learning rule has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from gridood.runs.registry import Part, declare_kind
from gridood.runs.spec import Spec
from gridood.studies.binding.network import Network, State, Trials

Cycles = Annotated[int, Field(ge=1, le=1000)]
Strength = Annotated[float, Field(ge=0, le=100)]


class Rule(ABC):
    """The units' dynamics and the change of the weights. A rule keeps no state that it learns."""

    def __init__(self, spec: Spec[Any]) -> None:
        self.spec = spec

    def first_weights(self, noise: Tensor) -> Tensor:
        """From noise that is uniform in [-1, 1]."""
        return self.spec.weight_range * noise

    def first_biases(self) -> tuple[float, float]:
        """Of the hidden units, and of the visible ones."""
        return 0.0, 0.0

    def effective(self, weights: Tensor) -> Tensor:
        """The strength that a stored weight acts with."""
        return weights

    @abstractmethod
    def settle(self, network: Network, trials: Trials) -> State:
        """The network's answers: its state with the cues clamped and the targets free."""

    @abstractmethod
    def learn(self, network: Network, trials: Trials, rate: float) -> State:
        """Add the sum of the trials' changes to the weights. Returns the answers before that."""


@declare_kind("rule")
@dataclass(frozen=True)
class RulePart(Part, ABC):
    """The base class of learning rules for binding. A new one defines `build`."""

    @abstractmethod
    def build(self) -> Rule:
        """The rule, which is given `self.spec` and reads its settings there."""
