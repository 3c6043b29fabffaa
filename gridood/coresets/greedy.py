"""Exact greedy facility location, on a matrix small enough to hold."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gridood.coresets.rows import RADIUS

# Below any closeness: what an item has before the first pick.
UNSERVED = -7 * RADIUS**2 // 2
# So many closenesses add up within int32, and their rows stay in a core's cache.
_ROWS_IN_A_SUM = 128
_ROWS_IN_A_PRODUCT = 384


def closeness(items: Tensor, picks: Tensor) -> Tensor:
    """|item|² - |item - pick|², of shape (items, picks). It is greatest for an item's own copy."""
    return torch.addmm(-picks.square().sum(1), items, picks.T, alpha=2)


def own_closeness(points: Tensor) -> Tensor:
    """`closeness(points, points)` in int32, from half of the products."""
    size = len(points)
    products = torch.empty(size, size, dtype=torch.int32, device=points.device)
    for start in range(0, size, _ROWS_IN_A_PRODUCT):
        stop = start + _ROWS_IN_A_PRODUCT
        strip = points[start:] @ points[start:stop].T
        products[start:, start:stop] = strip
        products[start:stop, stop:] = strip[_ROWS_IN_A_PRODUCT:].T
    return torch.add(-products.diagonal(), products, alpha=2, out=products)


def greedy(close: Tensor, served: Tensor) -> Iterator[tuple[int, int]]:
    """Each next pick and its gain, while there is any. Ties go to the first candidate.

    `close` is (items, candidates), and `served` is each item's closeness to the earlier picks.
    Both are int32.
    """
    # What the items' closenesses would add up to, if a candidate were picked.
    totals = torch.zeros(close.shape[1], dtype=torch.int64, device=close.device)
    for rows, floor in zip(close.split(_ROWS_IN_A_SUM), served.split(_ROWS_IN_A_SUM), strict=True):
        totals += rows.clamp_min(floor[:, None]).sum(0, dtype=torch.int32)
    total = int(served.sum())
    while True:
        best, pick = (int(value) for value in totals.max(0))
        if best == total:
            return
        yield pick, best - total
        total, offer = best, close[:, pick].contiguous()
        # Only the items that the pick takes over change the totals: about 1 / n of them for pick n.
        for moved in (offer > served).nonzero()[:, 0].split(_ROWS_IN_A_SUM):
            rows = close.index_select(0, moved)
            totals -= rows.clamp_min_(served[moved, None]).sum(0, dtype=torch.int32)
            totals += rows.clamp_min_(offer[moved, None]).sum(0, dtype=torch.int32)
        served = served.maximum(offer)
