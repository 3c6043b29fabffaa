"""Exact samples of a k-DPP from a square root of its kernel, with no eigendecomposition.

If L = F Fᵀ, then det L[S, S] is the sum of det(F[S, T])² over the sets T of k columns. So a sample
draws T by its squared volume, and then S from the projection on T's span. T is proposed by the
product of its columns' squared lengths, and accepted by the volume's share of that. This is exact
for any F, and quick if the long columns are nearly orthogonal.

Only a single dense kernel that is not singular is sampled in this way. A batch, a conditioned DPP
and a k near the rank go through the eigenvectors.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from gridood.dpp import projection
from gridood.dpp.polynomials import log_prefixes
from gridood.dpp.sampling import CHUNK, choose_exactly

# Below this share of accepted sets, an eigendecomposition is the quicker way.
_LEAST_ACCEPTED = 0.15


class Root(NamedTuple):
    weights: Tensor  # (R,), float64: the squared lengths of F's columns
    columns: Tensor  # (R, N), those columns at length 1


def pays(items: int, n: int, k: int) -> bool:
    """A sample costs N k² here, against N³ for all the eigenvectors."""
    return k > 0 and items >= max(256, 16 * k) and 0 < 4 * n * k * k <= items * items


def root_of(kernel: Tensor, k: int) -> Root | None:
    """The Cholesky factor, with its 3 k main directions split off. None for a singular kernel."""
    lower, failed = torch.linalg.cholesky_ex(kernel.double())
    if failed:
        return None
    # A k-DPP ignores L's scale, and at this one no square overflows.
    shrink = kernel.diagonal().amax().rsqrt()
    upper = lower.mT.mul_(shrink).to(kernel.dtype)
    # The same start at every call, so that a seed's samples do not depend on what is cached.
    count, seeded = min(3 * k, len(kernel)), torch.Generator().manual_seed(0)
    start = torch.randn(len(kernel), count, generator=seeded, device="cpu").to(kernel)
    images = torch.linalg.qr(kernel @ (start * shrink)).Q
    directions = torch.linalg.qr(upper @ images).Q  # (N, 3 k), orthonormal
    main = directions.mT @ upper
    turn = torch.linalg.eigh(main @ main.mT).eigenvectors
    columns = kernel.new_empty(count + len(kernel), len(kernel))
    columns[:count] = turn.mT @ main
    torch.addmm(upper, directions, main, alpha=-1, out=columns[count:])
    lengths = torch.linalg.vector_norm(columns, dim=-1)
    weights = lengths.double().square()
    return Root(weights, columns.div_(lengths.where(lengths > 0, 1)[:, None]))


def sample(root: Root, n: int, k: int, generator: torch.Generator | None) -> Tensor:
    """Up to n masks, (M, N). It stops short if too few sets of columns are accepted."""
    items, device = root.columns.shape[1], root.columns.device
    table = log_prefixes(root.weights[None], k)
    masks = torch.zeros(n, items, dtype=torch.bool, device=device)
    room = CHUNK.get(device.type, 2**24)
    done = 0
    for out in masks.split(max(1, room // (items + k * (k + projection.proposals_for(k))))):
        if (spans := _spans(root, table, len(out), room // 8, generator)) is None:
            break
        propose = functools.partial(_propose, root.columns, *spans, generator)
        projection.fill(out, torch.full((len(out),), k, device=device), propose, generator)
        done += len(out)
    return masks[:done]


def _spans(
    root: Root, table: Tensor, n: int, room: int, generator: torch.Generator | None
) -> tuple[Tensor, Tensor, Tensor] | None:
    """n accepted sets of columns, (n, k), or None if too few are accepted.

    With them come the matrices that make each set orthonormal, (n, k, k), and the running totals
    of the items' squared lengths in that basis, (n, N).
    """
    k, items = len(table) - 1, root.columns.shape[1]
    identity = torch.eye(k).to(root.columns)
    parts: list[tuple[Tensor, Tensor, Tensor]] = []
    found = tried = 0
    while found < n:
        wanted = math.ceil((n - found + 8) * (tried + 1) / (found + 1))
        owner = torch.zeros(wanted, dtype=torch.int64, device=table.device)
        sets = choose_exactly(table, owner, owner + k, generator)
        for chosen in sets.split(max(1, room // (k * items))):
            columns = root.columns.index_select(0, chosen.flatten()).view(-1, k, items)
            factor, failed = torch.linalg.cholesky_ex(columns @ columns.mT)
            volumes = factor.diagonal(dim1=-2, dim2=-1).square().prod(-1)
            kept = (projection.uniform((len(chosen),), table, generator) < volumes) & (failed == 0)
            inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
            lengths = (inverse @ columns).square_().sum(1)
            parts.append((chosen[kept], inverse[kept], lengths[kept].double().cumsum_(-1)))
            found, tried = found + int(kept.sum()), tried + len(chosen)
            if found >= n:
                break
            if found + 4 < _LEAST_ACCEPTED * tried:
                return None
    sets, inverses, totals = (torch.cat(part)[:n] for part in zip(*parts, strict=True))
    return sets, inverses, totals


def _propose(
    columns: Tensor,
    chosen: Tensor,
    inverses: Tensor,
    totals: Tensor,
    generator: torch.Generator | None,
    samples: Tensor,
) -> tuple[Tensor, Tensor]:
    totals, count = totals[samples], projection.proposals_for(chosen.shape[1])
    where = projection.uniform((len(samples), count), totals, generator) * totals[:, -1:]
    items = torch.searchsorted(totals, where, right=True).clamp_max_(columns.shape[1] - 1)
    places = (chosen[samples] * columns.shape[1])[..., None] + items[:, None]  # (S, k, P)
    rows = columns.view(1, -1).expand(len(places), -1).gather(1, places.flatten(1))
    return items, rows.view(places.shape).mT @ inverses[samples].mT
