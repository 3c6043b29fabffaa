"""The geometry of `GridCode.spanning`: many small bands, each at its own period and orientation."""

import math

import torch
from torch import Tensor

from gridood.codes import lattices

_GOLDEN = (math.sqrt(5) - 1) / 2
_FEWEST_BANDS = 8


def default_cells(width: int, dimensions: int) -> int:
    """The most cells to a band that divide the width and leave enough bands to fill a range.

    A band's waves have 2(D + 1) cosines and sines, so further cells would be sums of the others.
    """
    most = 2 if dimensions == 1 else 2 * (dimensions + 1)  # On a line, the two waves are one.
    most = min(most, max(width // _FEWEST_BANDS, 2 if width > 2 else 1))
    return max(cells for cells in range(1, most + 1) if width % cells == 0)


def ladder(min_period: float, max_period: float, count: int, dimensions: int) -> list[float]:
    """Frequencies in equal ratios, from the coarsest band to the finest."""
    places = [band / (count - 1) for band in range(count)] if count > 1 else [0.5]
    coarsest = lattices.period_in_wavelengths(dimensions) / max_period
    return [coarsest * (max_period / min_period) ** place for place in places]


def wavevectors(frequencies: list[float], dimensions: int, generator: torch.Generator) -> Tensor:
    """(F, D + 1, D). Bands that are close in period are far apart in orientation."""
    count = len(frequencies)
    # A hexagon repeats every sixth of a turn, and golden steps fill that sixth most evenly.
    first = _uniform(generator, 1).item()
    steps = [(first + _GOLDEN * band) % 1 for band in range(count)]
    waves = [
        lattices.simplex_waves(frequency, step * math.pi / 3, dimensions)
        for frequency, step in zip(frequencies, steps, strict=True)
    ]
    exact = torch.tensor(waves, dtype=torch.float64, device="cpu")
    if dimensions < 3:
        return exact
    normal = torch.special.ndtri(_uniform(generator, count, dimensions, dimensions))
    basis, triangle = torch.linalg.qr(normal)
    # These signs make the rotations uniform, and the same under every LAPACK.
    return exact @ (basis * triangle.diagonal(dim1=1, dim2=2).sign()[:, None])


def phases(count: int, cells: int, dimensions: int, generator: torch.Generator) -> Tensor:
    """(F, P, D + 1), such that a band's cells are uncorrelated, or as nearly as their number lets.

    From cell to cell, wave k advances by 2k + 1 half turns over P: the rows of an odd Fourier
    transform. Each band is also shifted at random, so that no place is special.
    """
    shifts = math.tau * _uniform(generator, count, dimensions)
    bands = [lattices.completed(tuple(shift)) for shift in shifts.tolist()]
    steps = (1, -1) if dimensions == 1 else range(1, 2 * dimensions + 2, 2)
    within = [[math.pi * cell * step / cells for step in steps] for cell in range(cells)]
    first, second = (torch.tensor(p, dtype=torch.float64, device="cpu") for p in (bands, within))
    return (first[:, None] + second) % math.tau


def _uniform(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")
