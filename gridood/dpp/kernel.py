"""The kernel V of each band of a code."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from gridood.dpp.moments import above_chance
from gridood.ops.checks import whole_number

# Keeps a location at which every cell is silent from having zero length.
_RATE_FLOOR = 1e-5
_LOCATIONS_PER_CHUNK = 2048
REFERENCE_LOCATIONS = 10_000
"""The number of locations in the paper's training region.

`kernel_scale` makes every V stand for this many.
"""
REFERENCE_CELLS = 900


def dpp_kernel(codes: Tensor, *, variance_weight: float = 1.0, bias: float = 0.1) -> Tensor:
    """Compute the kernel V of each band, which says how much its cells vary and overlap.

    First 1e-5 is added to each rate, and each location's rates are scaled to unit length across all
    the bands. A band's V is the Gram matrix of its cells over the locations, with each cell
    weighted by `sqrt(exp(variance_weight * variance + bias))`. The variance is the unbiased
    variance of the cell's scaled rates. The result is differentiable.

    Args:
        codes: The rates of F bands of P cells at N locations, of shape `(N, F, P)`, as from
            `GridCode.by_band`. N must be at least 2.
        variance_weight: How strongly a cell's variance raises its weight.
        bias: A constant in the exponent, which scales all of V.

    Returns:
        V, of shape `(F, P, P)`. It is float64 for float64 codes, and float32 otherwise. The CPU
        takes the products in that dtype, and a GPU takes them in float64.
    """
    if not isinstance(codes, Tensor) or not codes.is_floating_point():
        found = codes.dtype if isinstance(codes, Tensor) else type(codes).__name__
        raise TypeError(f"codes: expected a floating-point tensor, got {found}")
    if codes.dim() != 3:
        raise ValueError(
            "codes: expected shape (locations, bands, cells), as from GridCode.by_band, "
            f"got {tuple(codes.shape)}"
        )
    dtype = torch.promote_types(codes.dtype, torch.float32)
    # A GPU may round a float32 product to TF32, which would leave V far from semidefinite.
    working = dtype if codes.is_cpu else torch.float64
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined]
        # One piece, so that the number of locations stays dynamic.
        gram, total = _sums(codes.to(working), _gram)
    elif working == torch.float64:
        chunks = codes.split(_LOCATIONS_PER_CHUNK)
        return dpp_kernel_of_chunks(chunks, variance_weight=variance_weight, bias=bias).to(dtype)
    else:
        first, *later = codes.split(_LOCATIONS_PER_CHUNK)
        gram, total = _sums(first.float(), _Gram.apply)
        for chunk in later:
            # Chunks add up in float64, so that the error does not grow with their number.
            more_gram, more_total = _sums(chunk.float(), _Gram.apply)
            gram, total = gram.double() + more_gram, total.double() + more_total
    return _weighted(gram, total, codes.shape[0], variance_weight, bias).to(dtype)


def dpp_kernel_of_chunks(
    chunks: Iterable[Tensor],
    *,
    repeats: Iterable[Tensor] | None = None,
    variance_weight: float = 1.0,
    bias: float = 0.1,
    summed: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Compute `dpp_kernel` in float64 and in constant memory, a few locations at a time.

    Args:
        chunks: The codes, in pieces of shape `(n, F, P)`.
        repeats: A second measurement of noisy codes, with independent noise, in the same pieces.
            V is then made of the products of the two, in which the noise averages out. Otherwise
            noise counts as variety, and the noisiest band scores best.
        variance_weight: As for `dpp_kernel`.
        bias: As for `dpp_kernel`.
        summed: If several processes share the locations, a function that sums a tensor over them.
            Each process needs at least one chunk, which may be empty.
    """
    count = 0
    gram = total = torch.zeros((), dtype=torch.float64)
    pairs = ((c, None) for c in chunks) if repeats is None else zip(chunks, repeats, strict=True)
    for codes, again in pairs:
        if again is not None and again.shape != codes.shape:
            shapes = f"{tuple(codes.shape)}, got {tuple(again.shape)}"
            raise ValueError(f"repeats: expected the shape of the codes, {shapes}")
        rates = _of_unit_length(codes)
        other = rates if again is None else _of_unit_length(again)
        left, right = rates.permute(1, 2, 0), other.transpose(0, 1)  # (F, P, n), (F, n, P)
        # In place, since V can take most of the memory.
        gram = gram.baddbmm_(left, right) if gram.dim() else left @ right
        total = total + (rates if again is None else (rates + other) / 2).sum(0)
        count += len(codes)
    if summed is not None:
        gram, total, count = summed(gram), summed(total), int(summed(total.new_tensor(count)))
    if repeats is not None and count:
        gram = above_chance(gram)
    return _weighted(gram, total, count, variance_weight, bias)


def _of_unit_length(codes: Tensor) -> Tensor:
    rates = codes.double() + _RATE_FLOOR
    return rates / torch.linalg.vector_norm(rates, dim=(1, 2), keepdim=True)


def _weighted(
    gram: Tensor, total: Tensor, count: int, variance_weight: float, bias: float
) -> Tensor:
    if count < 2:
        raise ValueError(f"codes: expected at least 2 locations for a variance, got {count}")
    variance = (gram.diagonal(dim1=-2, dim2=-1) - total.square() / count) / (count - 1)
    quality = torch.exp((variance_weight * variance + bias) / 2)  # (F, P)
    return gram * (quality[:, :, None] * quality[:, None, :])


def _sums(codes: Tensor, gram_of: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The Gram matrices (F, P, P) and the totals (F, P) of codes scaled to unit length."""
    rates = codes + _RATE_FLOOR
    rates = rates * rates.square().sum((1, 2), keepdim=True).rsqrt()
    return gram_of(rates), rates.sum(0)


def _gram(rates: Tensor) -> Tensor:
    by_band = rates.transpose(0, 1)  # (F, n, P)
    with torch.autocast("cpu", enabled=False):
        return by_band.transpose(1, 2) @ by_band


class _Gram(torch.autograd.Function):
    """`_gram`, whose symmetry saves one of the backward pass's two products."""

    generate_vmap_rule = True

    @staticmethod
    def forward(rates: Tensor) -> Tensor:
        return _gram(rates)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return (ctx.saved_tensors[0].transpose(0, 1) @ (grad + grad.mT)).transpose(0, 1)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            half = ctx.saved_tensors[0].permute(1, 2, 0) @ tangent.transpose(0, 1)
        return half + half.mT


def kernel_scale(*, locations: int, cells: int) -> float:
    """Return the factor that brings a V to the paper's scale, at which gates can be fitted to it.

    A gate opens where V exceeds 1. But V is a sum over the locations, and each location's unit
    length is shared among all the cells. So with fewer locations than the paper's 10,000, or more
    cells than its 900, the gates would shut whatever the cells are like.

    Args:
        locations: The number of locations that V was summed over.
        cells: The number of cells in all the bands together.
    """
    locations, cells = whole_number("locations", locations, 1), whole_number("cells", cells, 1)
    return REFERENCE_LOCATIONS / locations * (cells / REFERENCE_CELLS)
