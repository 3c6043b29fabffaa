"""What every reasoner's part has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field

from gridood.nn.reasoner import Reasoner
from gridood.runs.registry import Part, declare_kind
from gridood.runs.settings import TAKES_MEMORY, Settings


@declare_kind("reasoner")
@dataclass(frozen=True)
class ReasonerPart(Part, ABC):
    """The base class of reasoners, which read a problem's cells. A new one defines `build`."""

    # Whether it can take tokens from a code that has applied its input weights already.
    takes_gate_terms: ClassVar[bool] = False

    @abstractmethod
    def build(self, width: int) -> Reasoner:
        """A reasoner for tokens of this width. `self.spec.sequence_length` counts the tokens."""


@dataclass(frozen=True)
class HiddenSize(Settings):
    hidden_size: Annotated[int, Field(ge=1, le=4096), TAKES_MEMORY] = 128
    """The number of hidden units."""
