"""A whole LSTM on the CPU, products included, for plain tensors outside tracers and transforms."""

import functools
from typing import Any

import torch
from torch import Tensor

from gridood.ops import usage
from gridood.ops.autograd import has_memory, recomputed_gradients
from gridood.ops.lstm_plain import States, plain_lstm
from gridood.ops.registry import declare
from gridood.profiling import marked

_LAYER = "Tensor tokens, Tensor? input_weights, Tensor hidden_weights"
_forward = declare(
    f"lstm_layer({_LAYER}, Tensor bias, Tensor? score_weights, int steps, int count, bool keep)"
    " -> (Tensor, Tensor, Tensor)"
)
_backward = declare(
    f"lstm_layer_backward({_LAYER}, Tensor? score_weights, int steps, int count, Tensor earlier,"
    " Tensor tape, Tensor last_grad, Tensor? earlier_grad, bool to_tokens)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)


@marked("lstm_step")
def lstm_layer(
    tokens: Tensor,
    input_weights: Tensor | None,
    hidden_weights: Tensor,
    bias: Tensor,
    score_weights: Tensor | None,
    steps: int,
    count: int,
) -> States:
    """As `plain_lstm`, for float32 tensors, with T, N and C all at least 1."""
    usage.note("lstm_step", tokens)
    inputs = tokens, input_weights, hidden_weights, bias, score_weights
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs):
        return _Layer.apply(*inputs, steps, count)
    return _forward(*inputs, steps, count, False)[:2]


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> States:
        last, earlier, tape = _forward(*arguments, True)
        ctx.save_for_backward(*arguments[:5], earlier, tape)
        ctx.last_shape = last.shape
        ctx.set_materialize_grads(False)
        return last, earlier

    @staticmethod
    @marked("lstm_step_backward")
    def backward(
        ctx: Any, last_grad: Tensor | None, earlier_grad: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        *inputs, earlier, tape = ctx.saved_tensors
        (steps, count, _), needed = earlier.shape, ctx.needs_input_grad
        if last_grad is None:
            last_grad = earlier.new_zeros(ctx.last_shape)
        if torch.is_grad_enabled() or not has_memory(last_grad, earlier_grad):
            states_of = functools.partial(plain_lstm, steps=steps, count=count)
            return *recomputed_gradients(states_of, inputs, last_grad, earlier_grad), None, None
        grads = _backward(
            *inputs[:3], inputs[4], steps, count, earlier, tape, last_grad, earlier_grad, needed[0]
        )
        return *(grad if needed[i] else None for i, grad in enumerate(grads)), None, None
