"""Samples of projection DPPs, whose marginal kernel is V Vᵀ for orthonormal columns V.

An item's next chance is the squared length of its row of V, less the part that the rows picked so
far span. Items are proposed by their whole squared length and accepted by the share left, so a
sample of k reads O(k log k) rows, however many items there are.
"""

from collections.abc import Callable

import torch
from torch import Tensor

# For some samples (S,): independent items drawn by squared length, (S, P), and their rows of V.
Proposer = Callable[[Tensor], tuple[Tensor, Tensor]]


def proposals_for(size: int) -> int:
    """How many a sample draws at a time. One of 20 items needs 72 on average."""
    return min(4 * size, 96)


def uniform(shape: tuple[int, ...], like: Tensor, generator: torch.Generator | None) -> Tensor:
    device = like.device if generator is None else generator.device
    draws = torch.rand(shape, dtype=torch.float64, device=device, generator=generator)
    return draws.to(like.device)


def fill(
    masks: Tensor, sizes: Tensor, propose: Proposer, generator: torch.Generator | None
) -> None:
    """Mark sizes[s] items in masks[s]."""
    samples = torch.arange(len(masks), device=masks.device)
    counts, basis = torch.zeros_like(sizes), None
    while (going := counts < sizes).any():
        samples, sizes, counts = samples[going], sizes[going], counts[going]
        items, rows = propose(samples)
        width = rows.shape[-1]
        # Orthonormal rows for what the picks span. The last row is spare, for a full sample.
        basis = rows.new_zeros(len(rows), width + 1, width) if basis is None else basis[going]
        # No share beats a coin of 2, so an item that a sample holds is not drawn again.
        coins = uniform(tuple(items.shape), rows, generator).to(rows.dtype)
        coins.masked_fill_(masks[samples[:, None], items], 2)
        which, place = _accept(items, _normalise(rows), coins, basis, counts, sizes).nonzero().T
        masks[samples[which], items[which, place]] = True


def _accept(
    items: Tensor, rows: Tensor, coins: Tensor, basis: Tensor, counts: Tensor, sizes: Tensor
) -> Tensor:
    """Which proposals are accepted in turn, (S, P). Extends `basis` and `counts` by them.

    A proposal's share only falls, so one that is rejected stays so. The next pick is thus the
    first whose share is still above its coin.
    """
    each = torch.arange(len(items), device=items.device)
    accepted, held = torch.zeros_like(items, dtype=torch.bool), int(counts.max())
    margins = 1 - coins - (rows @ basis[:, :held].mT).square_().sum(-1)
    while True:
        found, first = (margins > 0).max(-1)
        if not (found := found & (counts < sizes)).any():
            return accepted
        row, span = rows[each, first][:, None], basis[:, :held]
        for _ in range(2):  # Once leaves it not quite orthogonal where little is left.
            row = row - (row @ span.mT) @ span
        # Margins come of subtraction, so rounding could let a dependent row through them.
        found &= row[:, 0].square().sum(-1) > coins[each, first]
        row = _normalise(row) * found[:, None, None]
        basis[each, counts] = row[:, 0]
        accepted[each, first] |= found
        counts += found
        held = min(held + 1, rows.shape[-1])
        parts = (row @ rows.mT)[:, 0]
        margins.addcmul_(parts, parts, value=-1).scatter_(1, first[:, None], -1)
        margins.masked_fill_(items == items[each, first].where(found, -1)[:, None], -1)


def _normalise(rows: Tensor) -> Tensor:
    lengths = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    return rows.div_(lengths.clamp_min_(torch.finfo(rows.dtype).tiny))
