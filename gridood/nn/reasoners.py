"""Sequence models that read (context, choice) and give one state per choice."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.nn.fused import lstm_step, plain_lstm_step, sequence_dtype, serves_layer
from gridood.ops.lstm_layer import lstm_layer
from gridood.ops.lstm_sequence import lstm_sequence, lstm_states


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
        return self._states(context, choices, self.weight_ih)

    def gated(self, context: Tensor, choices: Tensor, gates: Tensor) -> Tensor:
        # Gating the weights spares the product that would give every token a gradient.
        return self._states(context, choices, self.weight_ih * gates)

    def states_after(self, tokens: Tensor, steps: range) -> Tensor:
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        is_plain = type(self).forward is LSTMReasoner.forward
        if not (is_plain and (dtype := sequence_dtype((tokens,), weights, ("cpu", "cuda")))):
            return super().states_after(tokens, steps)
        drives = self._drive(tokens.transpose(0, 1), self.weight_ih).to(dtype)
        return lstm_states(drives, self.weight_hh.to(dtype), *weights[2:], steps).transpose(0, 1)

    def trace(self, context: Tensor, choices: Tensor, tokens: Sequence[str]) -> dict[str, Tensor]:
        bias = self.bias_ih + self.bias_hh
        hidden = cell = bias.new_zeros(self.width)
        states = {}
        for name, token in zip(tokens, (*context.unbind(2), choices), strict=True):
            recurrent = functional.linear(hidden, self.weight_hh, bias)
            hidden, cell = plain_lstm_step(self._drive(token, self.weight_ih), recurrent, cell)
            states[name] = hidden.expand(*choices.shape[:2], -1)
        return states

    def _states(self, context: Tensor, choices: Tensor, input_weights: Tensor) -> Tensor:
        count = context.shape[0] * context.shape[1]
        steps = context.movedim(2, 0).flatten(1, 2)[:, :, None].contiguous()  # (T, count, 1, E)
        # The recurrent term is computed once per context, for all the choices that share it.
        last = choices.reshape(count, choices.shape[1] // context.shape[1], choices.shape[2])
        biases = self.bias_ih, self.bias_hh
        weights = input_weights, self.weight_hh, *biases
        if dtype := sequence_dtype((steps, last), weights):
            drives = self._drive(_joined(steps, last), input_weights).to(dtype)
            states = lstm_sequence(drives, self.weight_hh.to(dtype), *biases, len(steps), count)
            return states.view(*choices.shape[:2], self.width)

        if type(self)._drive is LSTMReasoner._drive and serves_layer(steps, last, *weights):
            states = lstm_layer(steps[:, :, 0], last, *weights[:2], torch.add(*biases))
            return states.view(*choices.shape[:2], self.width)

        first, *later = *self._drive(steps, input_weights), self._drive(last, input_weights)
        bias = self.bias_ih + self.bias_hh
        at_rest = bias.new_zeros(count, 1, self.width)
        hidden, cell = lstm_step(first, bias.expand(count, 1, -1), at_rest)
        for drive in later:
            hidden, cell = lstm_step(drive, functional.linear(hidden, self.weight_hh, bias), cell)
        return hidden.reshape(*choices.shape[:2], self.width)

    def _drive(self, tokens: Tensor, weights: Tensor) -> Tensor:
        """The tokens' term in the four gates."""
        return functional.linear(tokens, weights)


def _joined(first: Tensor, second: Tensor) -> Tensor:
    """The rows (..., E) of both in one matrix. It is a view if an embedding laid them out so."""
    parts = first.flatten(0, -2), second.flatten(0, -2)
    adjacent = (
        not (first.requires_grad or second.requires_grad)
        and first.dtype == second.dtype
        and first.is_contiguous()
        and second.is_contiguous()
        and first.untyped_storage() is second.untyped_storage()
        and first.storage_offset() + first.numel() == second.storage_offset()
    )
    if not adjacent:
        return torch.cat(parts)
    width = first.shape[-1]
    return first.as_strided((len(parts[0]) + len(parts[1]), width), (width, 1))


class LookupLSTMReasoner(LSTMReasoner):
    """An LSTM on one-hot codes, which have applied its input weights already.

    A token is its term in the four gates (4 * width), then `input_width` ordinary inputs.
    """

    def _drive(self, tokens: Tensor, weights: Tensor) -> Tensor:
        looked_up, rest = tokens.split([4 * self.width, weights.shape[1]], dim=-1)
        return looked_up + functional.linear(rest, weights)
