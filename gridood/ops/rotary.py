"""`rotary`: signature, fake, autograd and vmap rules."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from gridood.ops import checks, grid_onnx, native, reference, usage
from gridood.ops.autograd import Rule, below_autograd
from gridood.ops.memory import call_native
from gridood.ops.registry import declare, register, register_fallback
from gridood.ops.torch_internals import inside_transform
from gridood.profiling import marked

_rotary = declare(
    "rotary(Tensor x, Tensor table, bool interleaved=True, bool inverse=False) -> Tensor"
)
# It has no rules. For one token, the dispatcher's trips through them take most of the time.
_each = declare("rotary_each(Tensor[] several, Tensor table, bool interleaved) -> Tensor[]")


@marked("rotary")
def rotary(x: Tensor, table: Tensor, interleaved: bool = True, inverse: bool = False) -> Tensor:
    """Rotate pairs of features, as rotary position embedding does, in one pass over them.

    The pair (a, b) becomes (a cos - b sin, a sin + b cos). The first 2P features form the P pairs,
    and any others are copied.

    Args:
        x: The features, of shape `(..., D)`, in float16, bfloat16, float32 or float64.
        table: Each pair's cosine and then its sine, of shape `(..., P, 2)`. Its leading axes
            broadcast to those of `x`. It is float32, or float64 if `x` is.
        interleaved: If true, pair i is features 2i and 2i + 1. If false, it is features i and
            P + i.
        inverse: Whether to rotate the other way.

    Returns:
        A contiguous tensor with the shape and dtype of `x`.
    """
    if x is None or table is None:  # torch would pass it on as an undefined tensor.
        raise RuntimeError(f"rotary: {'x' if x is None else 'table'} must be a tensor, got None")
    if grid_onnx.exporting():
        return reference.rotary(x, table, interleaved, inverse)
    usage.note("rotary", x)
    return _rotary(x, table, interleaved, inverse)


@marked("rotary")
def rotary_each(several: Sequence[Tensor], table: Tensor, interleaved: bool) -> list[Tensor]:
    """`rotary` of tensors that share a table, as one call if they need no rule."""
    if not _need_no_rule(table, *several):
        return [rotary(x, table, interleaved) for x in several]
    usage.note("rotary", table)
    return call_native(_each, several, table, interleaved)


def _need_no_rule(*tensors: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined]
        return False
    if native.UNSERVED_CARDS or inside_transform():
        return False
    for tensor in tensors:
        if type(tensor) is not Tensor or tensor.requires_grad:
            return False
        if unpack_dual(tensor).tangent is not None:
            return False
    return True


class RotaryRule(Rule):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, table: Tensor, interleaved: bool = True, inverse: bool = False
    ) -> Tensor:
        # With fixed angles, training need not keep the features.
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, table)
        ctx.interleaved, ctx.inverse = interleaved, inverse
        return below_autograd(_rotary, x, table, interleaved, inverse)

    @staticmethod
    @marked("rotary_backward")
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, table = ctx.saved_tensors
        x_grad = table_grad = None
        if ctx.needs_input_grad[0]:
            x_grad = _rotary(grad, table, ctx.interleaved, not ctx.inverse)
        if ctx.needs_input_grad[1]:
            table_grad = reference.rotary_table_grad(grad, x, table, ctx.interleaved, ctx.inverse)
        return x_grad, table_grad, None, None


def _fake(x: Tensor, table: Tensor, *options: bool) -> Tensor:
    checks.rotary(x, table)
    return x.new_empty(x.shape)


def _vmap(
    info: Any, in_dims: tuple[int | None, ...], x: Tensor, table: Tensor, *options: bool
) -> tuple[Tensor, int]:
    """One call, in which the samples are the first axis of both."""
    x_dim, table_dim = in_dims[:2]
    x = x.expand(info.batch_size, *x.shape) if x_dim is None else torch.movedim(x, x_dim, 0)
    table = table[None] if table_dim is None else torch.movedim(table, table_dim, 0)
    for name, tensor, core in ("x", x, 1), ("table", table, 2):
        if tensor.dim() <= core:
            raise RuntimeError(f"rotary: vmap leaves {name} fewer than {core} dimensions")
    for _ in range(x.dim() + 1 - table.dim()):
        table = table.unsqueeze(1)
    return _rotary(x, table, *options), 0


register(_rotary, reference=reference.rotary, fake=_fake, vmap=_vmap, rule=RotaryRule)
register_fallback(_each, lambda several, *rest: [_rotary(x, *rest) for x in several])
