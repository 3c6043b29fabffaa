"""An LSTM over whole sequences in the fewest launches: one product and one kernel for each step.

The kernel adds the biases and writes each step into its slice of one buffer, so each weight's
gradient is a single product or sum. This serves eager code on a GPU, and bfloat16 on a processor
that has instructions for it.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from gridood.ops import usage
from gridood.ops.autograd import has_memory, recomputed_gradients
from gridood.ops.lstm_plain import States, by_step, plain_lstm
from gridood.ops.registry import declare
from gridood.profiling import marked

# None stands for zeros. They allocate nothing, and have no derivatives of their own.
_step_into = declare(
    "lstm_step_into(Tensor drive, Tensor? recurrent, Tensor? cell, Tensor input_bias,"
    " Tensor hidden_bias, Tensor(a!) hidden, Tensor(b!) new_cell) -> ()"
)
_step_backward_into = declare(
    "lstm_step_backward_into(Tensor drive, Tensor? recurrent, Tensor? cell, Tensor input_bias,"
    " Tensor hidden_bias, Tensor hidden_grad, Tensor? new_cell_grad, Tensor(a!) drive_grad,"
    " Tensor(b!) recurrent_grad, Tensor(c!) cell_grad) -> ()"
)


@marked("lstm_step")
def lstm_sequence(
    drive: Tensor, weight: Tensor, input_bias: Tensor, hidden_bias: Tensor, steps: int, count: int
) -> States:
    """As `plain_lstm`, for tokens that have been through the input weights.

    Args:
        drive: (T N + N C, 4H), the tokens' terms: the contexts step by step, then the last tokens.
        weight: (4H, H), the recurrent weights in `drive`'s dtype.
        input_bias, hidden_bias: (4H,), in the same dtype, or in float32 beside bfloat16.
        steps, count: T and N, both at least 1.
    """
    usage.note("lstm_step", drive)
    last, earlier = _Sequence.apply(drive, weight, input_bias, hidden_bias, steps, count)
    return last, earlier[:, :, 0]


def _in_float32(
    drive: Tensor, weight: Tensor, input_bias: Tensor, hidden_bias: Tensor, steps: int, count: int
) -> States:
    """What `_Sequence` gives, through ordinary ops, which have every derivative."""
    bias = input_bias + hidden_bias
    last, earlier = plain_lstm(drive.float(), None, weight.float(), bias, None, steps, count)
    return last.to(drive.dtype), earlier[:, :, None].to(drive.dtype)


class _Sequence(torch.autograd.Function):
    """Gives the last states (N, C, H), and those of the contexts (T, N, 1, H).

    Every product is given its `out`, which also keeps autocast from changing its dtype.
    """

    @staticmethod
    def forward(ctx: Any, drive: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        input_bias, hidden_bias, steps, count = rest
        drives, width = by_step(drive, steps, count), weight.shape[1]
        hiddens = drive.new_empty(steps, count, 1, width)
        recurrents = drive.new_empty(steps, count, 1, 4 * width)
        cells = input_bias.new_empty(hiddens.shape)
        last = drive.new_empty(count, drives[-1].shape[1], width)
        states: list[Any] = [(None, None), *zip(recurrents, cells, strict=True)]
        transposed = weight.T
        for step, hidden in enumerate(hiddens):
            recurrent, cell = states[step + 1]
            _step_into(drives[step], *states[step], input_bias, hidden_bias, hidden, cell)
            torch.mm(hidden[:, 0], transposed, out=recurrent[:, 0])
        last_cell = input_bias.new_empty(last.shape)
        _step_into(drives[-1], *states[-1], input_bias, hidden_bias, last, last_cell)
        ctx.save_for_backward(drive, weight, input_bias, hidden_bias, hiddens, recurrents, cells)
        ctx.set_materialize_grads(False)
        return last, hiddens

    @staticmethod
    @marked("lstm_step_backward")
    def backward(
        ctx: Any, hidden_grad: Tensor | None, earlier_grad: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        drive, weight, input_bias, hidden_bias, hiddens, recurrents, cells = ctx.saved_tensors
        steps, count, _, width = hiddens.shape
        if hidden_grad is None:
            hidden_grad = hiddens.new_zeros(count, len(drive) // count - steps, width)
        if torch.is_grad_enabled() or not has_memory(hidden_grad, earlier_grad):
            inputs = drive, weight, input_bias, hidden_bias
            states_of = functools.partial(_in_float32, steps=steps, count=count)
            return *recomputed_gradients(states_of, inputs, hidden_grad, earlier_grad), None, None

        drive_grad = drive.new_empty(drive.shape)
        drives, drive_grads = by_step(drive, steps, count), by_step(drive_grad, steps, count)
        recurrent_grads = drive.new_empty(steps + 1, count, 1, 4 * width)
        states = [(None, None), *zip(recurrents, cells, strict=True)]
        hidden_grad, cell_grad = hidden_grad.contiguous(), None
        for step in reversed(range(steps + 1)):
            given = drives[step], *states[step], input_bias, hidden_bias, hidden_grad, cell_grad
            cell_grad = cells.new_empty(count, 1, width)
            _step_backward_into(*given, drive_grads[step], recurrent_grads[step], cell_grad)
            if step > 0:
                hidden_grad = drive.new_empty(count, 1, width)
                torch.mm(recurrent_grads[step, :, 0], weight, out=hidden_grad[:, 0])
                if earlier_grad is not None:
                    hidden_grad += earlier_grad[step - 1]

        rows = recurrent_grads.view(-1, 4 * width)
        weight_grad = bias_grad = None
        if ctx.needs_input_grad[1]:
            weight_grad = weight.new_empty(weight.shape)
            torch.mm(rows[count:].T, hiddens.view(-1, width), out=weight_grad)
        if any(ctx.needs_input_grad[2:4]):
            bias_grad = rows.sum(0, dtype=input_bias.dtype)
        return drive_grad, weight_grad, bias_grad, bias_grad, None, None
