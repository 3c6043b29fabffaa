"""Sequence models that read (context, choice) and give one state per choice."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.nn import fused
from gridood.ops.eager import is_eager
from gridood.ops.lstm_plain import States


class Reasoner(nn.Module):
    """Maps a context (N, 1 or C, T, E) and choices (N, C, E) to states (N, C, width)."""

    width: int
    # Whether float64 cells should reach it as they are, whatever the model's dtype.
    takes_float64 = False

    def gated(self, context: Tensor, choices: Tensor, gates: Tensor) -> Tensor:
        """The states for tokens that are first multiplied by the gates (E,)."""
        return self(context * gates, choices * gates)

    def states_after(self, tokens: Tensor, steps: range) -> Tensor:
        """(N, S, width): for each step, the state of the tokens (N, T, E) up to and with it."""
        return torch.cat([self(tokens[:, None, :at], tokens[:, at, None]) for at in steps], dim=1)

    def trace(self, context: Tensor, choices: Tensor, tokens: Sequence[str]) -> dict[str, Tensor]:
        """The states (N, C, width) on the way to `forward`'s, by name. The last is `forward`'s.

        `tokens` names the T tokens of the context, and then the choice.
        """
        return {"output": self(context, choices)}

    def attention_maps(
        self, context: Tensor, choices: Tensor, tokens: Sequence[str]
    ) -> tuple[Tensor, Sequence[str]] | None:
        """Weights (N, C, layers, heads, L, L) and the names of the L tokens, if it attends."""
        return None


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
        """(N, C): the dot product of each state with the one row of weights that `score` has."""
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
        return fused.lstm(tokens, weights, self.weight_hh, biases, score_weights, steps, count)

    def _inputs(self, rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor | None]:
        """The two factors of the tokens' term in the gates, or that term and None."""
        return rows, weights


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


class LookupLSTMReasoner(LSTMReasoner):
    """An LSTM on one-hot codes, which have applied its input weights already.

    A token is its term in the four gates (4 * width), then `input_width` ordinary inputs.
    """

    def _inputs(self, rows: Tensor, weights: Tensor) -> tuple[Tensor, None]:
        if not weights.shape[1]:
            return rows, None
        looked_up, rest = rows.split([4 * self.width, weights.shape[1]], dim=-1)
        return looked_up + functional.linear(rest, weights), None
