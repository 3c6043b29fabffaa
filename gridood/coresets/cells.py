"""Splits the items into cells of neighbours, by k-means. Copies always share a cell."""

import math

import numpy as np
import torch
from torch import Tensor

from gridood.coresets.greedy import closeness
from gridood.coresets.rows import BLOCK, Regrouped, Rows, Source, blocks, on_lattice, sample
from gridood.coresets.team import Team

LARGEST_CELL = 3072  # Only a cell of nothing but copies is larger.
_USUAL_CELL = 1536
_MOST_PARTS = 128  # of one split
_SAMPLES_FOR_A_PART = 128
_ROUNDS = 6


def own_cells(rows: Rows, index: np.ndarray, team: Team) -> tuple[list[np.ndarray], Source]:
    """This rank's cells, and where to read them. The cells are the same for any number of ranks."""
    parts = team.share(_split(rows, index, team))
    source: Source = Regrouped(rows, parts, team) if parts and rows.may_be_on_disk() else rows
    cells = []
    for part in team.counted("split", parts):
        waiting = [part]
        while waiting:
            cell = waiting.pop()
            if len(cell) > LARGEST_CELL and len(pieces := _split(source, cell, Team())) > 1:
                waiting += pieces
            else:
                cells.append(cell)
    return cells, source


def by_label(index: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """The rows of each label, in their order."""
    order = np.argsort(labels, kind="stable")
    return np.split(index[order], np.flatnonzero(np.diff(labels[order])) + 1)


def _split(source: Source, index: np.ndarray, team: Team) -> list[np.ndarray]:
    """Two parts or more, unless the rows are all copies."""
    count = min(math.ceil(len(index) / _USUAL_CELL), _MOST_PARTS)
    points = source.points(sample(index, count * _SAMPLES_FOR_A_PART))
    centres = _k_means(points, count)

    def nearest(block: np.ndarray) -> Tensor:
        return closeness(source.points(block), centres).argmax(1)

    parts = by_label(index, team.map_rows("assign", nearest, blocks(index)))
    if len(parts) > 1:
        return parts

    # Copies crowded the other rows out of the sample.
    def distances(block: np.ndarray) -> Tensor:
        return (source.points(block) - points[0]).int().square().sum(1)

    away = team.map_rows("assign", distances, blocks(index))
    return by_label(index, away > min(np.median(away), away.max() - 1))


def _k_means(points: Tensor, count: int) -> Tensor:
    centres = points[sample(np.arange(len(points)), count).tolist()]
    for _ in range(_ROUNDS):
        sums = torch.zeros_like(centres, dtype=torch.float64)
        for part in points.split(BLOCK):  # Short enough for float32 to add it up exactly.
            nearest = closeness(part, centres).argmax(1)
            sums += torch.zeros_like(centres).index_add_(0, nearest, part)
        centres = moved_to(sums, centres)
    return centres


def moved_to(sums: Tensor, centres: Tensor) -> Tensor:
    """The centres in the directions of their members' sums. One without a direction stays."""
    means = on_lattice(sums)
    return torch.where(means.isnan(), centres, means)
