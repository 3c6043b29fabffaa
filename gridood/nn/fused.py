"""The reasoners' native kernels, wherever they can stand in for plain PyTorch."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from gridood import ops
from gridood.ops import native
from gridood.ops.autograd import _inside_transform
from gridood.ops.lstm import eager_lstm_step

# Where an LSTM takes its sequences whole, in the fewest launches. On the CPU launches cost little,
# and going step by step keeps the order of sums that stored runs were trained with.
SEQUENCE_DEVICES = {"cuda"}
_CPU_LOADED = native.has_kernel("lstm_step", "cpu")
# `lstm_layer` takes an LSTM this wide. Narrower ones keep the stored runs' order of sums.
_LAYER_WIDTH = 256
_UNITS_TO_A_THREAD = 16  # A thread with fewer would have no work.
# With narrower vectors, it would lose to a good BLAS.
_HAS_LAYER = native.backend("lstm_step").name in ("cpu-avx2", "cpu-avx512")


def _eager(tensors: tuple[Tensor, ...], *dtypes: torch.dtype) -> bool:
    """Whether these are ordinary tensors of those dtypes, outside every tracer and transform."""
    return (
        not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        and not _inside_transform()
        and all(
            type(tensor) in (Tensor, nn.Parameter)
            and tensor.dtype in dtypes
            and tensor.numel() > 0
            and forward_ad.unpack_dual(tensor).tangent is None
            for tensor in tensors
        )
    )


def serves(*tensors: Tensor) -> bool:
    """Whether these are ordinary float32 CPU tensors, outside every tracer and transform."""
    return (
        _eager(tensors, torch.float32)
        and _CPU_LOADED
        and not torch.is_autocast_enabled("cpu")
        and all(tensor.is_cpu for tensor in tensors)
    )


def serves_layer(context: Tensor, last: Tensor, *weights: Tensor) -> bool:
    """Whether `lstm_layer` can run an LSTM with these weights (4H, ...), and is the faster way."""
    return (
        serves(context, last, *weights)
        and _HAS_LAYER
        and len(weights[0]) // 4 >= max(_LAYER_WIDTH, _UNITS_TO_A_THREAD * torch.get_num_threads())
        and not (context.requires_grad or last.requires_grad)
    )


def sequence_dtype(
    tokens: tuple[Tensor, ...], weights: tuple[Tensor, ...], devices: Collection[str] = ()
) -> torch.dtype | None:
    """The dtype in which `lstm_sequence` can run an LSTM on these, or None if it cannot."""
    device = tokens[0].device
    if device.type not in (devices or SEQUENCE_DEVICES) or not _eager(weights, torch.float32):
        return None
    mixed = torch.is_autocast_enabled(device.type)
    dtype = torch.get_autocast_dtype(device.type) if mixed else torch.float32
    has_kernel = dtype != torch.float16 and native.has_kernel("lstm_step", device)
    return dtype if has_kernel and _eager(tokens, torch.float32, dtype) else None


def plain_lstm_step(drive: Tensor, recurrent: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    input_gate, forget_gate, cell_gate, output_gate = (drive + recurrent).chunk(4, dim=-1)
    cell = torch.addcmul(input_gate.sigmoid() * cell_gate.tanh(), forget_gate.sigmoid(), cell)
    return output_gate.sigmoid() * cell.tanh(), cell


def lstm_step(drive: Tensor, recurrent: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Tokens' terms (N, C, 4H), a state's (N, 1, 4H), its cell (N, 1, H) -> two of (N, C, H)."""
    step = eager_lstm_step if serves(drive, recurrent, cell) else plain_lstm_step
    return step(drive, recurrent, cell)


class EncoderStep(torch.autograd.Function):
    """`ops.encoder_layer(tokens, parameters, *sizes)`, with second derivatives from `plain`."""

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
        return ops.encoder_layer(tokens, parameters, *sizes)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if torch.is_grad_enabled():
            return *torch.func.vjp(ctx.plain, *ctx.saved_tensors)[1](grad), None, None
        grads = torch.ops.gridood.encoder_layer_backward(*ctx.saved_tensors, *ctx.sizes, grad)
        return *grads, None, None
