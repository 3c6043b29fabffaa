"""The geometry of `GridCode.spanning`: many small bands, each at its own period and orientation."""

import math

import torch
from torch import Tensor

from gridood.codes import lattices

_GOLDEN = (math.sqrt(5) - 1) / 2
_MOST_CELLS = 4


def default_cells(width: int, dimensions: int) -> int:
    """The most cells to a band that divide the width and leave a band for each end of the range."""
    most = 2 if dimensions == 1 else _MOST_CELLS  # On a line, a band is one sinusoid.
    fitting = (cells for cells in range(2, most + 1) if width % cells == 0 and width > cells)
    return max(fitting, default=1)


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
    """(F, P, D + 1). Each band is shifted at random, so that no place is special."""
    shifts = math.tau * _uniform(generator, count, dimensions)
    bands = [lattices.completed(tuple(shift)) for shift in shifts.tolist()]
    within = [(c * math.pi / 2, -c * math.pi / 2) for c in range(2)]
    if (dimensions, cells) != (1, 2):
        within = lattices.kronecker_phases(cells, dimensions)
    first, second = (torch.tensor(p, dtype=torch.float64, device="cpu") for p in (bands, within))
    return first[:, None] + second


def _uniform(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")
