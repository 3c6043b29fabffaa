"""Moves each pick to the middle of the items that it serves, whichever cells they are in.

These are rounds of k-means that start at the picks, and end at the member nearest each centre.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gridood.coresets.cells import LARGEST_CELL, moved_to
from gridood.coresets.greedy import closeness
from gridood.coresets.rows import Source, blocks, on_lattice, sample
from gridood.coresets.team import Team

NEAR_PICKS = 256  # that a cell's items are compared with, besides the picks among them
_MOVES = 2


class _Block:
    """Some rows of one cell, and the picks that may serve them."""

    def __init__(self, index: np.ndarray, near: Tensor, served: np.ndarray) -> None:
        self.index, self.near = index, near
        self._served = torch.from_numpy(served[index]).to(near.device)
        self._roles: tuple[Tensor, Tensor, Tensor] | None = None

    def members(self, points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's centre as a place in `near`, its distance, and whether it takes part."""
        close = closeness(points, centres[self.near])
        best, nearest = close.max(1)
        own = points.square().sum(1)
        if self._roles is None:  # The centres are still the picks.
            # A pick and its copies stay with their centre, so no two centres end on the same point.
            # What the given items serve stays out, or it would draw the centres towards them.
            self._roles = nearest.int(), best == own, best > self._served
        first, is_pick, takes_part = self._roles
        nearest = torch.where(is_pick, first, nearest)
        return nearest, own.int() - close.gather(1, nearest[:, None])[:, 0].int(), takes_part


def refined(
    picks: np.ndarray,
    centres: Tensor,
    source: Source,
    cells: Sequence[np.ndarray],
    served: np.ndarray,
    team: Team,
) -> np.ndarray:
    """The rows that replace the picks, whose points are `centres`. The cells are this rank's."""
    numbers = np.full(len(served), -1, np.int32)
    numbers[picks] = np.arange(len(picks))
    parts = []
    for cell in cells:
        near = _near(source, cell, centres, numbers[cell])
        parts += [_Block(index, near, served) for index in blocks(cell, LARGEST_CELL)]

    for move in range(1, _MOVES + 1):
        sums = torch.zeros_like(centres, dtype=torch.float64)
        for block in team.counted(f"refine {move}", parts):
            points = source.points(block.index)
            nearest, _, takes_part = block.members(points, centres)
            points *= takes_part[:, None]
            # A block is short enough for float32 to add it up exactly.
            own = points.new_zeros(len(block.near), points.shape[1]).index_add_(0, nearest, points)
            sums.index_add_(0, block.near, own.double())
        team.add_up(sums)
        centres = moved_to(sums, centres)

    # The distance fills the high bits and the row the low ones, so that ties go to the first row.
    least = np.full(len(picks), np.iinfo(np.int64).max)
    for block in team.counted(f"refine {_MOVES + 1}", parts):
        nearest, distances, takes_part = block.members(source.points(block.index), centres)
        keys = distances.long().cpu().numpy() * len(served) + block.index
        inside = takes_part.cpu().numpy()
        np.minimum.at(least, block.near[nearest].cpu().numpy()[inside], keys[inside])
    return np.min(team.gather(least), 0) % len(served)


def _near(source: Source, cell: np.ndarray, centres: Tensor, numbers: np.ndarray) -> Tensor:
    """The picks in a cell and around it. `numbers` has each row's place among the picks, or -1."""
    if len(centres) <= NEAR_PICKS:
        return torch.arange(len(centres), device=centres.device)
    middle = on_lattice(source.points(sample(cell, NEAR_PICKS)).sum(0, keepdim=True)).nan_to_num()
    order = (centres @ middle[0]).argsort(descending=True, stable=True).cpu().numpy()
    inside = numbers[numbers >= 0]
    return torch.from_numpy(np.union1d(inside, order[: len(inside) + NEAR_PICKS])).to(
        centres.device
    )
