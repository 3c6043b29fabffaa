"""The log-det ops: signatures, fake, autograd and vmap rules."""

import functools
import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gridood.ops import checks, reference, usage
from gridood.ops.autograd import Rule, below_autograd, has_memory, rule_from_reference
from gridood.ops.eager import CPU_LOADED, is_eager
from gridood.ops.registry import declare, register
from gridood.profiling import marked

_block = declare("block_logdet(Tensor blocks) -> Tensor")
_block_ex = declare("block_logdet_ex(Tensor blocks) -> (Tensor, Tensor)")
_gated = declare("gated_logdet(Tensor kernel, Tensor gates) -> Tensor")
_gated_ex = declare("gated_logdet_ex(Tensor kernel, Tensor gates) -> (Tensor, Tensor)")
_with_grads = declare(
    "logdet_with_grads(Tensor kernel, Tensor? gates, bool want_kernel, bool want_gates)"
    " -> (Tensor, Tensor, Tensor, Tensor)"
)
_scale_blocks = declare("scale_blocks(Tensor blocks, Tensor scales) -> Tensor")
_MOST_SCALED_ALONE = 2**18


class LogdetStatus(NamedTuple):
    """The result of `block_logdet_ex` and `gated_logdet_ex`.

    Attributes:
        logdet: Each block's log-determinant.
        info: Each block's status, as int32. It is 0 for a good block, and +i if the leading i × i
            minor is not positive definite. It is -i if row i, counted from 1, is not symmetric, is
            not finite, or has a gate outside [0, 1].
    """

    logdet: Tensor
    info: Tensor


@marked("block_logdet")
def block_logdet(
    blocks: Tensor, *, symmetrize: bool = False, jitter: float | Tensor = 0.0
) -> Tensor:
    """Compute the log-determinants of a batch of symmetric positive definite matrices.

    Args:
        blocks: The matrices, of shape `(..., P, P)`, in float32 or float64.
        symmetrize: Whether to use (V + Vᵀ) / 2 however far a block V is from symmetric. Without
            it, an entry may differ from its mirror image by 3% of √(VᵢᵢVⱼⱼ).
        jitter: A number added to the diagonal, or a tensor with one for each block.

    Returns:
        The log-determinants, of shape `(...)`. A block that is not symmetric positive definite
        gives NaN, or -inf if it is exactly singular. It passes no gradient, and does not affect the
        other blocks.
    """
    usage.note("block_logdet", blocks)
    return _block(mended(blocks, symmetrize, jitter))


@marked("block_logdet")
def block_logdet_ex(
    blocks: Tensor, *, symmetrize: bool = False, jitter: float | Tensor = 0.0
) -> LogdetStatus:
    """Compute `block_logdet`, and also report which blocks failed and why."""
    usage.note("block_logdet", blocks)
    return LogdetStatus(*_block_ex(mended(blocks, symmetrize, jitter)))


@marked("gated_logdet")
def gated_logdet(
    kernel: Tensor, gates: Tensor, *, symmetrize: bool = False, jitter: float | Tensor = 0.0
) -> Tensor:
    """Compute `log det(diag(gates) (kernel - I) + I)`, the objective of DPP attention.

    With gates of 0 and 1, this is the log-determinant of the rows and columns whose gate is 1.

    Args:
        kernel: Symmetric positive semidefinite matrices of shape `(..., P, P)`, in float32 or
            float64.
        gates: Values from 0 to 1 inclusive, or booleans, of shape `(..., P)`. The leading
            dimensions broadcast with the kernel's.
        symmetrize: Whether to use (V + Vᵀ) / 2 however far the kernel V is from symmetric.
        jitter: A number added to the kernel's diagonal, or a tensor with one for each block.

    Returns:
        One value for each block, of shape `(...)`. A block that fails gives NaN, or -inf if it is
        exactly singular. It passes no gradient, and does not affect the other blocks.
    """
    usage.note("gated_logdet", kernel)
    kernel = mended(kernel, symmetrize, jitter, getattr(gates, "shape", ())[:-1])
    return _gated(kernel, _given(gates, kernel))


@marked("gated_logdet")
def gated_logdet_ex(
    kernel: Tensor, gates: Tensor, *, symmetrize: bool = False, jitter: float | Tensor = 0.0
) -> LogdetStatus:
    """Compute `gated_logdet`, and also report which blocks failed and why."""
    usage.note("gated_logdet", kernel)
    kernel = mended(kernel, symmetrize, jitter, getattr(gates, "shape", ())[:-1])
    return LogdetStatus(*_gated_ex(kernel, _given(gates, kernel)))


def mended(
    blocks: Tensor, symmetrize: bool, jitter: float | Tensor, beside: Sequence[int] = ()
) -> Tensor:
    """The blocks as the options leave them. `beside` is the other argument's batch shape."""
    if not isinstance(jitter, Tensor):
        if type(jitter) is not float and not isinstance(jitter, numbers.Real):
            raise TypeError(f"jitter: expected a number or a tensor, got {type(jitter).__name__}")
        if not (symmetrize or jitter):
            return blocks
        if not 0 <= jitter < math.inf:
            raise ValueError(f"jitter: expected a finite number of 0 or more, got {jitter}")
    is_float = isinstance(blocks, Tensor) and blocks.is_floating_point()
    if not is_float or blocks.dim() < 2 or blocks.shape[-1] != blocks.shape[-2]:
        return blocks  # The op refuses it, by name.
    if blocks.dtype.itemsize < 4 and torch.is_autocast_enabled(blocks.device.type):
        blocks = blocks.float()  # First, or the jitter would be rounded away.
    if symmetrize:
        blocks = (blocks + blocks.mT) / 2
    if isinstance(jitter, Tensor):
        jitter = jitter[0] if jitter.shape == (1,) else jitter  # It also suits a lone block.
        sizes = itertools.zip_longest(blocks.shape[:-2][::-1], beside[::-1], fillvalue=1)
        checks.jitter(tuple(other if own == 1 else own for own, other in sizes)[::-1], jitter)
        # To raise an error would wait for the GPU, so a negative jitter fails its block.
        amounts = jitter.where(jitter >= 0, math.nan).to(blocks)
        blocks = blocks + amounts[..., None].expand(*jitter.shape, blocks.shape[-1]).diag_embed()
    elif jitter:
        identity = torch.eye(blocks.shape[-1], dtype=blocks.dtype, device=blocks.device)
        blocks = blocks + jitter * identity
    return blocks


def _given(gates: Tensor, kernel: Tensor) -> Tensor:
    # torch would pass None on as an undefined tensor, which the rule takes for "no gates".
    if gates is None:
        raise RuntimeError("gated_logdet: gates must be a tensor, got None")
    is_mask = isinstance(gates, Tensor) and gates.dtype == torch.bool
    return gates.to(kernel.dtype) if is_mask and isinstance(kernel, Tensor) else gates


class LogdetStatusRule(Rule):
    """Forward takes the gradients while the factor is still in cache, and backward scales them."""

    @staticmethod
    def forward(ctx: Any, kernel: Tensor, gates: Tensor | None = None) -> Any:
        ctx.wanted = ctx.needs_input_grad[0], gates is not None and ctx.needs_input_grad[1]
        value, info, *grads = below_autograd(_with_grads, kernel, gates, *ctx.wanted)
        ctx.save_for_backward(kernel, gates, info.bool(), *grads)
        return value, info

    @staticmethod
    @marked("logdet_backward")
    def backward(ctx: Any, value_grad: Tensor, *_: Any) -> tuple[Tensor | None, Tensor | None]:
        kernel, gates, failed, kernel_grad, gates_grad = ctx.saved_tensors
        want_kernel, want_gates = ctx.wanted
        if torch.is_grad_enabled():
            # A higher derivative may follow, and the saved gradients are constants.
            kernel_grad, gates_grad = _with_grads(kernel, gates, want_kernel, want_gates)[2:]
        # A loss on a failed block's NaN sends NaN back, which zero gradients would not stop.
        scale = value_grad.masked_fill(failed, 0)
        return (
            scaled(kernel_grad, scale) if want_kernel else None,
            gates_grad * scale.unsqueeze(-1) if want_gates else None,
        )


def is_plain_cpu_backward(blocks: Tensor, *grads: Tensor) -> bool:
    """Whether a native loop, which has no rules of its own, may take this backward pass."""
    is_plain = blocks.is_cpu and not torch.is_grad_enabled() and is_eager(blocks, *grads)
    return CPU_LOADED and is_plain and has_memory(*grads)


def scaled(blocks: Tensor, scales: Tensor) -> Tensor:
    """On the CPU, torch's own product would wait for its threads even for one block of 200."""
    if is_plain_cpu_backward(blocks, scales) and blocks.numel() <= _MOST_SCALED_ALONE:
        return _scale_blocks(blocks, scales)
    return blocks * scales[..., None, None]


class LogdetRule(LogdetStatusRule):
    @staticmethod
    def forward(ctx: Any, kernel: Tensor, gates: Tensor | None = None) -> Any:
        return LogdetStatusRule.forward(ctx, kernel, gates)[0]


def _fake_status(kernel: Tensor, gates: Tensor | None = None) -> tuple[Tensor, Tensor]:
    batch = checks.logdet(kernel, gates)
    return kernel.new_empty(batch), kernel.new_empty(batch, dtype=torch.int32)


def _fake_value(kernel: Tensor, gates: Tensor | None = None) -> Tensor:
    return _fake_status(kernel, gates)[0]


def _fake_with_grads(
    kernel: Tensor, gates: Tensor | None, want_kernel: bool, want_gates: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    value, info = _fake_status(kernel, gates)
    size = kernel.shape[-1]
    kernel_grad = kernel.new_empty((*value.shape, size, size) if want_kernel else 0)
    gates_grad = kernel.new_empty((*value.shape, size) if want_gates else 0)
    return value, info, kernel_grad, gates_grad


def mapped_first(cores: Mapping[str, int], in_dims: Sequence[int | None], *args: Any) -> list[Any]:
    """Make the mapped dimension the outermost batch dimension of the leading arguments.

    `cores` has their names, and how many dimensions of each are not batch dimensions.
    """
    operands = [
        (tensor.unsqueeze(0) if dim is None else tensor.movedim(dim, 0), core)
        for tensor, dim, core in zip(args, in_dims, cores.values(), strict=False)
        if tensor is not None
    ]
    for name, (tensor, core) in zip(cores, operands, strict=False):
        if tensor.dim() <= core:
            raise RuntimeError(f"vmap leaves the log-det's {name} fewer than {core} dimensions")
    rank = max(tensor.dim() - core for tensor, core in operands)
    aligned = [t[(slice(None), *[None] * (rank + core - t.dim()))] for t, core in operands]
    return [*aligned, *args[len(aligned) :]]


def _vmap(op: Any, info: Any, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Any, Any]:
    result = op(*mapped_first({"kernel": 2, "gates": 1}, in_dims, *args))
    if isinstance(result, Tensor):
        return result, 0
    # Gradients that are not wanted come back empty, with no mapped dimension.
    return result, (0, 0, *(0 if wanted else None for wanted in args[2:]))


for _op, _reference, _fake, _rule in (
    (_block, reference.block_logdet, _fake_value, LogdetRule),
    (_gated, reference.gated_logdet, _fake_value, LogdetRule),
    (_block_ex, reference.block_logdet_ex, _fake_status, LogdetStatusRule),
    (_gated_ex, reference.gated_logdet_ex, _fake_status, LogdetStatusRule),
    (
        _with_grads,
        reference.logdet_with_grads,
        _fake_with_grads,
        rule_from_reference(_with_grads, reference.logdet_with_grads),
    ),
):
    register(
        _op,
        reference=_reference,
        fake=_fake,
        vmap=functools.partial(_vmap, _op),
        rule=_rule,
        autocast_to_float32=True,
    )
