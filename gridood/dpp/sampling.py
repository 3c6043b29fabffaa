"""Exact samples: choose some of the kernel's eigenvectors, then one item for each of them."""

import math

import torch
from torch import Tensor

from gridood.dpp.polynomials import log_prefixes

# Numbers that the samples of one chunk may hold. A CPU wants its cache; a GPU wants few launches.
_CHUNK = {"cpu": 2**21, "cuda": 2**26}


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
    projections = _Projections(vectors, generator)
    at_once = max(1, _CHUNK.get(vectors.device.type, 2**24) // (size * size + rank))
    owners = torch.arange(batch, device=vectors.device).repeat(n)
    for owner, out in zip(owners.split(at_once), masks.view(-1, items).split(at_once), strict=True):
        if table is None or k is None:
            kept = _uniform((len(owner), rank), values, generator) < chances[owner]
            chosen, sizes = members(kept)[0], kept.sum(-1)
        else:
            chosen, sizes = _exactly(table, owner, k[owner], generator), k[owner]
        projections.fill(out, owner[:, None] * rank + chosen, sizes)
    return masks


def members(masks: Tensor) -> tuple[Tensor, Tensor]:
    """(M, N) -> each row's indices, padded with 0 to the longest, and which of them are real."""
    sizes = masks.sum(-1, keepdim=True)
    real = torch.arange(int(sizes.max()), device=masks.device) < sizes
    indices = torch.zeros_like(real, dtype=torch.int64)
    indices[real] = masks.nonzero()[:, 1]
    return indices, real


def _uniform(shape: tuple[int, ...], like: Tensor, generator: torch.Generator | None) -> Tensor:
    device = like.device if generator is None else generator.device
    draws = torch.rand(shape, dtype=torch.float64, device=device, generator=generator)
    return draws.to(like.device)


def _exactly(table: Tensor, owner: Tensor, k: Tensor, generator: torch.Generator | None) -> Tensor:
    """k eigenvectors for each sample, with a chance in proportion to their values' product.

    Of j that are chosen among the first r, the last is among the first m with chance
    e_j(first m) / e_j(first r). So each is one search in a row of the table.
    """
    chosen = owner.new_zeros(len(owner), int(k.max()))
    limit = torch.full_like(owner, table.shape[-1] - 1)
    draws = (-_uniform(tuple(chosen.shape), table, generator)).log1p()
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


class _Projections:
    """Samples the DPPs whose marginal kernels project on sets of these eigenvectors.

    An item's next chance is the squared length of its row, less the part that the rows picked so
    far span. Items are proposed by their whole squared length and accepted by the share left, so a
    sample of k reads O(k log k) rows, however many items there are.
    """

    def __init__(self, vectors: Tensor, generator: torch.Generator | None) -> None:
        (self.rank, self.items), self.generator = vectors.shape[1:], generator
        self.rows = vectors.mT.contiguous()  # (B, N, R), so that an item's row lies together
        # Vector v's distribution function rises from v to v + 1, so one search serves them all.
        totals = vectors.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        totals = totals.flatten(0, 1).square_().cumsum_(-1)
        totals /= totals[:, -1:].clamp_min(torch.finfo(torch.float64).tiny)
        self.totals = totals.add_(torch.arange(len(totals), device=totals.device)[:, None]).view(-1)

    def fill(self, masks: Tensor, chosen: Tensor, sizes: Tensor) -> None:
        """Mark sizes[s] items in masks[s], for the first sizes[s] vectors of chosen[s]."""
        most, device = chosen.shape[1], masks.device
        samples = torch.arange(len(masks), device=device)
        real = torch.arange(most, device=device) < sizes[:, None]
        # Orthonormal rows for what the picks do not span: (samples, most - step, most).
        basis = torch.diag_embed(real.to(self.rows.dtype))
        for step in range(most):
            if not (going := sizes > step).all():
                samples, chosen, sizes, basis = (t[going] for t in (samples, chosen, sizes, basis))
            rows = self._pick(masks, samples, chosen, sizes, basis)
            # A reflection turns the picked row onto the first direction, which is then dropped.
            rows[:, 0] += rows.norm(dim=-1).copysign(rows[:, 0])
            mirror = (rows / rows.norm(dim=-1, keepdim=True))[:, None]
            basis = basis[:, 1:].addcmul(mirror[..., 1:].mT, mirror @ basis, value=-2)

    def _pick(
        self, masks: Tensor, samples: Tensor, chosen: Tensor, sizes: Tensor, basis: Tensor
    ) -> Tensor:
        """Mark one more item in each sample. Returns its row in the basis."""
        left, most = basis.shape[1:]
        picked = basis.new_empty(len(samples), left)
        waiting = torch.arange(len(samples), device=masks.device)
        tries = math.ceil(most / left)  # What one acceptance takes on average.
        while len(waiting):
            which, where, coin = _uniform((3, len(waiting), tries), basis, self.generator)
            vector = chosen.gather(1, (which * sizes[:, None]).long())
            items = torch.searchsorted(self.totals, vector + where, right=True)
            items = (items - vector * self.items).clamp_(0, self.items - 1)
            first_vector = chosen[:, :1] // self.rank * self.rank
            starts = items * self.rank + first_vector * (self.items - 1)
            places = (starts[..., None] + chosen[:, None]).flatten(1)
            rows = self.rows.view(1, -1).expand(len(places), -1).gather(1, places)
            rows = rows.view(-1, tries, most)
            rows *= (torch.arange(most, device=masks.device) < sizes[:, None])[:, None].to(rows)
            parts = rows @ basis.mT
            accepted = coin.sqrt() * rows.norm(dim=-1) < parts.norm(dim=-1)
            accepted &= ~masks.view(-1)[samples[:, None] * self.items + items]
            first = torch.arange(tries, device=masks.device).where(accepted, tries).amin(-1)
            done, again = (first < tries).nonzero()[:, 0], (first == tries).nonzero()[:, 0]
            masks[samples[done], items[done, first[done]]] = True
            picked[waiting[done]] = parts[done, first[done]]
            waiting, samples, chosen, sizes, basis = (
                t.index_select(0, again) for t in (waiting, samples, chosen, sizes, basis)
            )
            tries = min(2 * tries, 8 * most)  # Few samples are left, so more tries cost little.
        return picked
