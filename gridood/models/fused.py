"""The reasoners' native CPU kernels, wherever they can stand in for plain PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gridood.ops.autograd import _inside_transform

_native = torch.ops.gridood_reasoners
_LOADED = hasattr(_native, "lstm_step")


def serves(*tensors: Tensor) -> bool:
    """Whether these are ordinary float32 CPU tensors, outside every tracer and transform."""
    return (
        not torch.compiler.is_compiling()
        and _LOADED
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        and not (_inside_transform() or torch.is_autocast_enabled("cpu"))
        and all(
            type(tensor) is Tensor
            and tensor.is_cpu
            and tensor.dtype == torch.float32
            and tensor.numel() > 0
            and forward_ad.unpack_dual(tensor).tangent is None
            for tensor in tensors
        )
    )


def plain_lstm_step(drive: Tensor, recurrent: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    write, keep, value, read = (drive + recurrent).chunk(4, dim=-1)
    cell = torch.addcmul(write.sigmoid() * value.tanh(), keep.sigmoid(), cell)
    return read.sigmoid() * cell.tanh(), cell


def lstm_step(drive: Tensor, recurrent: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Tokens' terms (N, C, 4H), a state's (N, 1, 4H), its cell (N, 1, H) -> two of (N, C, H)."""
    step = _LSTMStep.apply if serves(drive, recurrent, cell) else plain_lstm_step
    return step(drive, recurrent, cell)


def _plain_gradients(
    plain: Callable[..., Any], inputs: tuple[Tensor, ...], output_grads: Any
) -> tuple[Tensor, ...]:
    """A backward pass that can itself be differentiated."""
    return tuple(torch.func.vjp(plain, *inputs)[1](output_grads))


class _LSTMStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Any:
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        return _native.lstm_step.default(*inputs)

    @staticmethod
    def backward(ctx: Any, hidden_grad: Tensor | None, cell_grad: Tensor | None) -> Any:
        inputs = ctx.saved_tensors
        if hidden_grad is not None and not torch.is_grad_enabled():
            return _native.lstm_step_backward.default(*inputs, hidden_grad, cell_grad)
        zeros = inputs[2].new_zeros(*inputs[0].shape[:2], inputs[2].shape[2])
        grads = tuple(zeros if grad is None else grad for grad in (hidden_grad, cell_grad))
        return _plain_gradients(plain_lstm_step, inputs, grads)


class EncoderStep(torch.autograd.Function):
    """`plain(tokens, parameters)` by the native kernel. `sizes` is (kept, heads, head, MLP)."""

    @staticmethod
    def forward(
        ctx: Any,
        tokens: Tensor,
        parameters: Tensor,
        sizes: tuple[int, int, int, int],
        plain: Callable[[Tensor, Tensor], Tensor],
    ) -> Any:
        ctx.save_for_backward(tokens, parameters)
        ctx.sizes, ctx.plain = sizes, plain
        return _native.encoder_layer.default(tokens, parameters, *sizes)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if torch.is_grad_enabled():
            return *_plain_gradients(ctx.plain, ctx.saved_tensors, grad), None, None
        grads = _native.encoder_layer_backward.default(*ctx.saved_tensors, *ctx.sizes, grad)
        return *grads, None, None
