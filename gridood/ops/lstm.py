"""`lstm_step`: signature, fake, autograd and vmap rules."""

import functools
from typing import Any

import torch
from torch import Tensor

from gridood.ops import checks, reference, usage
from gridood.ops.autograd import Rule, below_autograd, rule_from_reference
from gridood.ops.registry import declare, register
from gridood.profiling import marked

_INPUTS = "Tensor drive, Tensor recurrent, Tensor cell"
_FORWARD = f"({_INPUTS}) -> (Tensor, Tensor)"
_BACKWARD = f"({_INPUTS}, Tensor hidden_grad, Tensor? new_cell_grad) -> (Tensor, Tensor, Tensor)"
_forward = declare(f"lstm_step{_FORWARD}")
_backward = declare(f"lstm_step_backward{_BACKWARD}")


@marked("lstm_step")
def lstm_step(drive: Tensor, recurrent: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Apply an LSTM's gates to C alternative next tokens of each of N sequences.

    The caller does the two matrix products, which give `drive` and `recurrent`. Their last
    dimension holds the input, forget, cell and output gates, in the order of `nn.LSTM`.

    Args:
        drive: Each token's contribution to the gates, of shape `(N, C, 4H)`, in bfloat16, float32
            or float64.
        recurrent: The hidden state's contribution plus the biases, of shape `(N, 1, 4H)`, in the
            same dtype.
        cell: The cell state, of shape `(N, 1, H)`. It has the same dtype, except that it is float32
            when the others are bfloat16.

    Returns:
        The new hidden states, in the dtype of `drive`, and the new cell states, in the dtype of
        `cell`. Both have shape `(N, C, H)`.
    """
    usage.note("lstm_step", drive)
    return _forward(drive, recurrent, cell)


class LSTMStepRule(Rule):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Any:
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        return below_autograd(_forward, *inputs)

    @staticmethod
    @marked("lstm_step_backward")
    def backward(ctx: Any, hidden_grad: Tensor | None, new_cell_grad: Tensor | None) -> Any:
        drive, recurrent, cell = ctx.saved_tensors
        if hidden_grad is None:
            hidden_grad = drive.new_zeros(*drive.shape[:2], cell.shape[2])
        return _backward(drive, recurrent, cell, hidden_grad, new_cell_grad)


def _fake_forward(drive: Tensor, recurrent: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    checks.lstm_step(drive, recurrent, cell)
    shape = (*drive.shape[:2], cell.shape[2])
    return drive.new_empty(shape), cell.new_empty(shape)


def _fake_backward(*args: Any) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in args[:3])


def _vmap(op: Any, info: Any, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Any, Any]:
    """One call, in which the samples are so many more states."""
    stacks: list[Any] = [
        arg if arg is None else _stacked(arg, dim, info.batch_size)
        for arg, dim in zip(args, in_dims, strict=True)
    ]
    outputs = op(*(stack if stack is None else stack.flatten(0, 1) for stack in stacks))
    return tuple(out.unflatten(0, stacks[0].shape[:2]) for out in outputs), (0,) * len(outputs)


def _stacked(tensor: Tensor, dim: int | None, samples: int) -> Tensor:
    return tensor.expand(samples, *tensor.shape) if dim is None else torch.movedim(tensor, dim, 0)


register(
    _forward,
    reference=reference.lstm_step,
    fake=_fake_forward,
    vmap=functools.partial(_vmap, _forward),
    rule=LSTMStepRule,
)
register(
    _backward,
    reference=reference.lstm_step_backward,
    fake=_fake_backward,
    vmap=functools.partial(_vmap, _backward),
    rule=rule_from_reference(_backward, reference.lstm_step_backward),
)
