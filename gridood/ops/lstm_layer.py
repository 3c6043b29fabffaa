"""A whole LSTM on the CPU, products included, for plain tensors outside tracers and transforms.

Each token's term in the gates is used while it is in cache, and only the gates are kept.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gridood._runtime.profiling import marked
from gridood.ops import usage
from gridood.ops.lstm import lstm_step
from gridood.ops.recompute import has_memory, recomputed_gradients
from gridood.ops.registry import declare

_forward = declare(
    "lstm_layer(Tensor context, Tensor last, Tensor input_weights, Tensor hidden_weights,"
    " Tensor bias, bool keep) -> (Tensor, Tensor)"
)
_backward = declare(
    "lstm_layer_backward(Tensor context, Tensor last, Tensor hidden_weights, Tensor tape,"
    " Tensor hidden_grad) -> (Tensor, Tensor, Tensor)"
)


@marked("lstm_step")
def lstm_layer(
    context: Tensor, last: Tensor, input_weights: Tensor, hidden_weights: Tensor, bias: Tensor
) -> Tensor:
    """The hidden states (N, C, H) after N contexts of T tokens, and then one of C last tokens.

    All the tensors are float32. The kernel gives only the weights' gradients, so tokens that need
    one are served slowly.

    Args:
        context, last: The tokens, (T, N, E) and (N, C, E).
        input_weights, hidden_weights, bias: (4H, E), (4H, H) and (4H,), laid out as in `nn.LSTM`.
    """
    usage.note("lstm_step", context)
    inputs = context, last, input_weights, hidden_weights, bias
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return _Layer.apply(*inputs)
    return _forward(*inputs, False)[0]


def _step_by_step(
    context: Tensor, last: Tensor, input_weights: Tensor, hidden_weights: Tensor, bias: Tensor
) -> Tensor:
    """The same states through ordinary ops, which have every derivative."""
    drives = [functional.linear(tokens, input_weights) for tokens in (context[:, :, None], last)]
    first, *later = *drives[0], drives[1]
    at_rest = bias.new_zeros(len(last), 1, hidden_weights.shape[1])
    hidden, cell = lstm_step(first, bias.expand(len(last), 1, -1), at_rest)
    for drive in later:
        hidden, cell = lstm_step(drive, functional.linear(hidden, hidden_weights, bias), cell)
    return hidden


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        hidden, tape = _forward(*inputs, True)
        ctx.save_for_backward(*inputs, tape)
        return hidden

    @staticmethod
    @marked("lstm_step_backward")
    def backward(ctx: Any, hidden_grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, tape = ctx.saved_tensors
        if torch.is_grad_enabled() or any(ctx.needs_input_grad[:2]) or not has_memory(hidden_grad):
            return recomputed_gradients(_step_by_step, inputs, hidden_grad)
        context, last, _, hidden_weights, _ = inputs
        return None, None, *_backward(context, last, hidden_weights, tape, hidden_grad)
