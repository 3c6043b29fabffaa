"""Reasoners that see all the tokens side by side."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.nn.reasoner import Reasoner
from gridood.runs.registry import register
from gridood.runs.spec import BUDGETS
from gridood.studies.relations.reasoners.base import HiddenSize, ReasonerPart

# Least squares solves a linear model before the first step, which should then not disturb it.
_SOLVED = {
    "code": "raw",
    "readout": "coordinates",
    "steps": 1,
    "learning_rate": 1e-12,
    "weight_decay": 0.0,
}


@register("reasoner", "mlp")
class MLP(HiddenSize, ReasonerPart):
    """Three ReLU layers over all the tokens side by side."""

    def build(self, width: int) -> Reasoner:
        return MLPReasoner(width, self.hidden_size, self.spec.sequence_length)


@register("reasoner", "linear")
class Linear(ReasonerPart):
    """No network: the read-out is fitted to the tokens by least squares."""

    budgets: ClassVar = dict.fromkeys(BUDGETS, _SOLVED)

    def build(self, width: int) -> Reasoner:
        return LinearReasoner(width, self.spec.sequence_length)

    def check(self) -> None:
        # A linear score of a choice cannot depend on the context.
        self.spec.require("readout", lambda readout: readout.takes_linear_states, "reasoner")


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

    def trace(self, context: Tensor, choices: Tensor, tokens: Sequence[str]) -> dict[str, Tensor]:
        state, states = self.tokens(context, choices), {}
        for depth, place in enumerate(range(0, len(self.layers), 2), start=1):
            states[f"layer {depth}"] = state = self.layers[place : place + 2](state)
        return states
