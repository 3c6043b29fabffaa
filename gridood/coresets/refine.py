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
# A row's role is one of these, or the place of the centre that it must stay with.
_FREE, _LEFT_OUT = -1, -2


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
    parts = []  # Each is some rows of one cell, and the picks that may serve them.
    for cell in cells:
        near = _near(source, cell, centres, numbers[cell])
        parts += [(index, near) for index in blocks(cell, LARGEST_CELL)]
    roles = np.empty(len(served), np.int32)

    def on_device(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(centres.device)

    for move in range(1, _MOVES + 1):
        sums = torch.zeros_like(centres, dtype=torch.float64)
        for index, near in team.counted(f"refine {move}", parts):
            points = source.points(index)
            close = closeness(points, centres[near])
            if move == 1:  # The centres are still the picks.
                roles[index] = _roles(points, close, on_device(served[index])).cpu().numpy()
            role = on_device(roles[index])
            points *= (role != _LEFT_OUT)[:, None]
            # A part is short enough for float32 to add it up exactly.
            own = points.new_zeros(len(near), points.shape[1])
            sums.index_add_(0, near, own.index_add_(0, _nearest(close, role), points).double())
        team.add_up(sums)
        centres = moved_to(sums, centres)

    # The distance fills the high bits and the row the low ones, so that ties go to the first row.
    least = np.full(len(picks), np.iinfo(np.int64).max)
    for index, near in team.counted(f"refine {_MOVES + 1}", parts):
        points, inside = source.points(index), roles[index] != _LEFT_OUT
        close = closeness(points, centres[near])
        nearest = _nearest(close, on_device(roles[index]))
        distances = points.square().sum(1).long() - close.gather(1, nearest[:, None])[:, 0].long()
        keys = distances.cpu().numpy() * len(served) + index
        np.minimum.at(least, near[nearest].cpu().numpy()[inside], keys[inside])
    return np.min(team.gather(least), 0) % len(served)


def _roles(points: Tensor, close: Tensor, served: Tensor) -> Tensor:
    """A pick and its copies stay with their centre, so that no two centres end on the same point.

    What the given items serve is left out, or it would draw the centres towards them.
    """
    best, nearest = close.max(1)
    roles = nearest.masked_fill_(best != points.square().sum(1), _FREE)
    return roles.masked_fill_(best <= served, _LEFT_OUT)


def _nearest(close: Tensor, roles: Tensor) -> Tensor:
    return torch.where(roles >= 0, roles, close.argmax(1))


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
