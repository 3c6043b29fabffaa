"""Exact samples: choose some of the kernel's eigenvectors, then one item for each of them."""

import functools

import torch
from torch import Tensor

from gridood.dpp.polynomials import log_prefixes
from gridood.dpp.projection import fill, proposals_for, uniform

# Numbers that the samples of one chunk may hold. A CPU wants its cache; a GPU wants few launches.
CHUNK = {"cpu": 2**21, "cuda": 2**26}


def sample(
    values: Tensor, vectors: Tensor, n: int, k: Tensor | None, generator: torch.Generator | None
) -> Tensor:
    """Masks (n, B, N), from eigenvalues (B, R), eigenvectors (B, R, N) and any sizes k, (B,)."""
    batch, rank, items = vectors.shape
    masks = torch.zeros(n, batch, items, dtype=torch.bool, device=vectors.device)
    if not masks.numel() or not rank:
        return masks
    table = None if k is None else log_prefixes(values, int(k.max()))
    chances = values / (1 + values)
    size = int((chances.sum(-1) if k is None else k).max()) + 1
    eigenvectors = _Eigenvectors(vectors, generator)
    numbers = size * (size + proposals_for(size)) + rank
    at_once = max(1, CHUNK.get(vectors.device.type, 2**24) // numbers)
    owners = torch.arange(batch, device=vectors.device).repeat(n)
    for owner, out in zip(owners.split(at_once), masks.view(-1, items).split(at_once), strict=True):
        if table is None or k is None:
            kept = uniform((len(owner), rank), values, generator) < chances[owner]
            chosen, sizes = members(kept)[0], kept.sum(-1)
        else:
            chosen, sizes = choose_exactly(table, owner, k[owner], generator), k[owner]
        propose = functools.partial(eigenvectors.propose, owner[:, None] * rank + chosen, sizes)
        fill(out, sizes, propose, generator)
    return masks


def members(masks: Tensor) -> tuple[Tensor, Tensor]:
    """(M, N) -> each row's indices, padded with 0 to the longest, and which of them are real."""
    sizes = masks.sum(-1, keepdim=True)
    real = torch.arange(int(sizes.max()), device=masks.device) < sizes
    indices = torch.zeros_like(real, dtype=torch.int64)
    indices[real] = masks.nonzero()[:, 1]
    return indices, real


def choose_exactly(
    table: Tensor, owner: Tensor, k: Tensor, generator: torch.Generator | None
) -> Tensor:
    """k eigenvectors for each sample, with a chance in proportion to their values' product.

    Of j that are chosen among the first r, the last is among the first m with chance
    e_j(first m) / e_j(first r). So each is one search in a row of the table.
    """
    chosen = owner.new_zeros(len(owner), int(k.max()))
    limit = torch.full_like(owner, table.shape[-1] - 1)
    draws = (-uniform(tuple(chosen.shape), table, generator)).log1p()
    for degree in range(chosen.shape[1], 0, -1):
        rows = table[degree]
        target = rows[owner, limit] + draws[:, degree - 1]
        if len(rows) == 1:
            first = torch.searchsorted(rows[0], target)
        else:
            first = torch.searchsorted(rows[owner], target[:, None])[:, 0]
        limit = torch.where(degree <= k, first - 1, limit)
        chosen[:, degree - 1] = torch.where(degree <= k, limit, 0)
    return chosen


class _Eigenvectors:
    """Proposes items for sets of these eigenvectors: it draws a vector, and an item of it."""

    def __init__(self, vectors: Tensor, generator: torch.Generator | None) -> None:
        (self.rank, self.items), self.generator = vectors.shape[1:], generator
        self.rows = vectors.mT.contiguous()  # (B, N, R), so that an item's row lies together
        # Vector v's distribution function rises from v to v + 1, so one search serves them all.
        totals = vectors.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        totals = totals.flatten(0, 1).square_().cumsum_(-1)
        totals /= totals[:, -1:].clamp_min(torch.finfo(torch.float64).tiny)
        self.totals = totals.add_(torch.arange(len(totals), device=totals.device)[:, None]).view(-1)

    def propose(self, chosen: Tensor, sizes: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        """Items and their rows, in the first sizes[s] vectors of chosen[s] for each sample s."""
        chosen, sizes, most = chosen[samples], sizes[samples], chosen.shape[1]
        shape = 2, len(chosen), proposals_for(most)
        which, where = uniform(shape, self.rows, self.generator)
        vector = chosen.gather(1, (which * sizes[:, None]).long())
        items = torch.searchsorted(self.totals, vector + where, right=True)
        items = (items - vector * self.items).clamp_(0, self.items - 1)
        first_vector = chosen[:, :1] // self.rank * self.rank
        starts = items * self.rank + first_vector * (self.items - 1)
        places = (starts[..., None] + chosen[:, None]).flatten(1)
        rows = self.rows.view(1, -1).expand(len(places), -1).gather(1, places)
        rows = rows.view(*items.shape, most)
        rows *= (torch.arange(most, device=rows.device) < sizes[:, None])[:, None].to(rows)
        return items, rows
