"""`greedy_map`: signature, fake, autograd and vmap rules."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gridood.ops import checks, reference, usage
from gridood.ops.autograd import Rule, below_autograd
from gridood.ops.registry import declare, register
from gridood.profiling import marked

_indices = declare("greedy_map(Tensor kernel, SymInt k) -> Tensor")
_with_gains = declare("greedy_map_ex(Tensor kernel, SymInt k) -> (Tensor, Tensor)")


class Selection(NamedTuple):
    """The result of a greedy selection. As with `torch.topk`, the values come first.

    Attributes:
        gains: How much each pick added to the log-determinant, of shape `(..., k)`. Gains are -inf
            once the rank is used up, and where there is no pick. There `greedy_map_ex` gives NaN
            instead if it left out an item that was not finite.
        indices: The picks in the order chosen, as int64 of shape `(..., k)`. A list that runs out
            of items ends in -1.
    """

    gains: Tensor
    indices: Tensor


@marked("greedy_map")
def greedy_map(kernel: Tensor, k: int) -> Tensor:
    """Pick k diverse items from a kernel, each time the one that raises the determinant most.

    An item whose diagonal entry is zero is padding. It is never picked and affects no other item.
    The same goes for an item that holds NaN or infinity.

    If you have embeddings and not a kernel, `gridood.dpp.select` is much faster.

    Args:
        kernel: Symmetric positive semidefinite matrices of shape `(..., P, P)`, in float32 or
            float64.
        k: How many items to pick, from 0 to P.

    Returns:
        Distinct int64 indices in the order chosen, of shape `(..., k)`. Once a kernel's rank is
        used up, the remaining items are picked by the size of their diagonal entries. A list that
        runs out of items ends in -1.
    """
    usage.note("greedy_map", kernel)
    return _indices(kernel, k)


@marked("greedy_map")
def greedy_map_ex(kernel: Tensor, k: int) -> Selection:
    """Pick items as `greedy_map` does, and also return each pick's gain in log-determinant."""
    usage.note("greedy_map", kernel)
    return Selection(*_with_gains(kernel, k))


class GainsRule(Rule):
    """With the picks held fixed, the gains are the log pivots of the picked items' Cholesky."""

    @staticmethod
    def forward(ctx: Any, kernel: Tensor, k: int) -> Any:
        gains, indices = below_autograd(_with_gains, kernel, k)
        ctx.save_for_backward(kernel, gains.isfinite(), indices)
        return gains, indices

    @staticmethod
    def backward(ctx: Any, gains_grad: Tensor, _: Any) -> tuple[Tensor, None]:
        kernel, finite, indices = ctx.saved_tensors
        *batch, k = indices.shape
        size = kernel.shape[-1]
        indices = indices.clamp(min=0)  # Where there is no pick, the gain is not finite.
        rows = kernel.gather(-2, indices[..., None].expand(*batch, k, size))
        picked = rows.gather(-1, indices[..., None, :].expand(*batch, k, k)).double()
        # The forward pass reads each pair from the row of the earlier pick.
        picked = picked.triu() + picked.triu(1).mT
        identity = torch.eye(k, dtype=torch.float64, device=kernel.device)
        picked = torch.where(finite[..., None] & finite[..., None, :], picked, identity)
        factor = torch.linalg.cholesky_ex(picked).L
        inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
        grad = inverse.mT @ (torch.where(finite, gains_grad, 0)[..., None] * inverse)
        places = (indices[..., None] == torch.arange(size, device=kernel.device)).double()
        return (places.mT @ (grad.triu() + grad.triu(1)) @ places).to(kernel.dtype), None


def _fake_with_gains(kernel: Tensor, k: int) -> tuple[Tensor, Tensor]:
    checks.greedy_map(kernel, k)
    shape = (*kernel.shape[:-2], k)
    return kernel.new_empty(shape), kernel.new_empty(shape, dtype=torch.int64)


def _vmap(op: Any, info: Any, in_dims: tuple[int, None], kernel: Tensor, k: int) -> tuple[Any, Any]:
    if kernel.dim() < 3:
        raise RuntimeError("vmap leaves greedy_map's kernel fewer than 2 dimensions")
    result = op(kernel.movedim(in_dims[0], 0), k)
    return result, 0 if isinstance(result, Tensor) else (0, 0)


register(
    _indices,
    reference=reference.greedy_map,
    fake=lambda kernel, k: _fake_with_gains(kernel, k)[1],
    vmap=functools.partial(_vmap, _indices),
    rule=None,
    autocast_to_float32=True,
)
register(
    _with_gains,
    reference=reference.greedy_map_ex,
    fake=_fake_with_gains,
    vmap=functools.partial(_vmap, _with_gains),
    rule=GainsRule,
    autocast_to_float32=True,
)
