"""The paper's LSTM."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from gridood._runtime.torch_modes import runs_as
from gridood.nn.reasoner import Reasoner
from gridood.ops.eager import is_eager
from gridood.ops.lstm_forms import fastest_lstm
from gridood.ops.lstm_plain import States
from gridood.runs.registry import register
from gridood.studies.relations.reasoners.base import HiddenSize, ReasonerPart


@dataclass(frozen=True)
class InputWeights(HiddenSize):
    input_gain: Annotated[float, Field(gt=0, le=100)] = 4.0
    """The LSTM's input weights start this many times as large as torch's default."""


@register("reasoner", "lstm")
class LSTM(InputWeights, ReasonerPart):
    """An LSTM of one layer."""

    forget_bias: Annotated[float, Field(ge=-20, le=20)] = 0.0
    """Added to the initial bias of the forget gates. At 5, the LSTM starts out keeping nearly all
    of its memory at each step. At 0, it keeps half."""

    takes_gate_terms = True

    def build(self, width: int) -> Reasoner:
        kind = LSTMReasoner
        if self.spec.parts.code.drives_gates:
            kind, width = LookupLSTMReasoner, width - 4 * self.hidden_size
        return kind(width, self.hidden_size, self.input_gain, self.forget_bias)

    def unused(self) -> Iterable[str]:
        # Behind such a code, only the tags of the operations have input weights here.
        parts = self.spec.parts
        if parts.code.drives_gates and not parts.task.build().operations:
            yield "input_gain"


class LSTMReasoner(Reasoner):
    """An LSTM that reads a shared context once, then takes one step for all the choices.

    The states equal the last outputs of nn.LSTM on each sequence (context, choice). The
    parameters have nn.LSTMCell's names and layout. They start as its do, except that the input
    weights are multiplied by `input_gain`, and `forget_bias` is added to the forget gates' bias.
    """

    def __init__(
        self, input_width: int, width: int, input_gain: float = 1.0, forget_bias: float = 0.0
    ) -> None:
        super().__init__()
        self.width = width
        bound = 1 / math.sqrt(width)

        def parameter(*shape: int, bound: float = bound) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

        # From torch's small input weights, some seeds stall for thousands of steps.
        self.weight_ih = parameter(4 * width, input_width, bound=input_gain * bound)
        self.weight_hh = parameter(4 * width, width)
        self.bias_ih = parameter(4 * width)
        self.bias_hh = parameter(4 * width)
        self.bias_ih.data[width : 2 * width] += forget_bias

    def forward(self, context: Tensor, choices: Tensor) -> Tensor:
        last, _ = self._states(context, choices, self.weight_ih)
        return last.reshape(*choices.shape[:2], self.width)

    def gated(self, context: Tensor, choices: Tensor, gates: Tensor) -> Tensor:
        # Gating the weights spares the product that would give every token a gradient.
        last, _ = self._states(context, choices, self.weight_ih * gates)
        return last.reshape(*choices.shape[:2], self.width)

    def scored(
        self, context: Tensor, choices: Tensor, gates: Tensor | None, score: nn.Linear
    ) -> Tensor:
        """The kernel stores no states, so it serves only where nothing may be watching them."""
        if not (
            runs_as(LSTMReasoner, self, "forward", "gated")
            and runs_as(nn.Linear, score, "forward")
            and score.bias is None
        ):
            return super().scored(context, choices, gates, score)
        input_weights = self.weight_ih if gates is None else self.weight_ih * gates
        scores, _ = self._states(context, choices, input_weights, score.weight.squeeze(0))
        return scores.reshape(choices.shape[:2])

    def states_after(self, tokens: Tensor, steps: range) -> Tensor:
        if type(self).forward is not LSTMReasoner.forward:
            return super().states_after(tokens, steps)
        rows = tokens[:, : steps[-1] + 1].transpose(0, 1).flatten(0, 1)
        last, earlier = self._lstm(rows, self.weight_ih, None, steps[-1], tokens.shape[0])
        last = last.reshape(tokens.shape[0], 1, self.width)
        if len(steps) == 1:
            return last
        return torch.cat((earlier[steps.start :: steps.step].transpose(0, 1), last), dim=1)

    def trace(self, context: Tensor, choices: Tensor, tokens: Sequence[str]) -> dict[str, Tensor]:
        last, earlier = self._states(context, choices, self.weight_ih)
        shape = *choices.shape[:2], self.width
        states = [state.unflatten(0, context.shape[:2]).expand(shape) for state in earlier]
        return dict(zip(tokens, (*states, last.reshape(shape)), strict=True))

    def _states(
        self,
        context: Tensor,
        choices: Tensor,
        input_weights: Tensor,
        score_weights: Tensor | None = None,
    ) -> States:
        problems, contexts, steps, _ = context.shape
        rows = _joined(context.movedim(2, 0), choices)
        return self._lstm(rows, input_weights, score_weights, steps, problems * contexts)

    def _lstm(
        self,
        rows: Tensor,
        input_weights: Tensor,
        score_weights: Tensor | None,
        steps: int,
        count: int,
    ) -> States:
        tokens, weights = self._inputs(rows, input_weights)
        biases = self.bias_ih, self.bias_hh
        return fastest_lstm(tokens, weights, self.weight_hh, biases, score_weights, steps, count)

    def _inputs(self, rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor | None]:
        """The two factors of the tokens' term in the gates, or that term and None."""
        return rows, weights


class LookupLSTMReasoner(LSTMReasoner):
    """An LSTM on one-hot codes, which have applied its input weights already.

    A token is its term in the four gates (4 * width), then `input_width` ordinary inputs.
    """

    def _inputs(self, rows: Tensor, weights: Tensor) -> tuple[Tensor, None]:
        if not weights.shape[1]:
            return rows, None
        looked_up, rest = rows.split([4 * self.width, weights.shape[1]], dim=-1)
        return looked_up + functional.linear(rest, weights), None


def _joined(first: Tensor, second: Tensor) -> Tensor:
    """The rows (..., E) of both in one matrix. It is a view if an embedding laid them out so."""
    adjacent = (
        is_eager(first, second)
        and not (first.requires_grad or second.requires_grad)
        and first.dtype == second.dtype
        and first.is_contiguous()
        and second.is_contiguous()
        and first.untyped_storage() is second.untyped_storage()
        and first.storage_offset() + first.numel() == second.storage_offset()
    )
    if not adjacent:
        return torch.cat((first.flatten(0, -2), second.flatten(0, -2)))
    width = first.shape[-1]
    return first.as_strided(((first.numel() + second.numel()) // width, width), (width, 1))
