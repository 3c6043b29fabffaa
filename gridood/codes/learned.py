"""Periodic codes whose wavevectors are learned from the training region, before band selection."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from gridood import dpp, ops
from gridood.codes.base import Code
from gridood.codes.grid import GridCode
from gridood.ops.checks import whole_number

_ASCENT_STEPS, _ASCENT_LOCATIONS = 150, 512
_PLACES_PER_AXIS, _POWER_STEPS, _SPECTRUM_SIZE = 64, 300, 512


class _FittedCode(GridCode):
    """A grid code whose wavevectors `fit` replaces. Task training leaves them alone."""

    def __init__(
        self,
        ladder: Sequence[float],
        bands: Sequence[int] | None,
        cells: int,
        dimensions: int,
        seed: int,
        orientations: float | Sequence[float] = 0.0,
        side: float | None = None,
    ) -> None:
        super().__init__(
            ladder,
            bands=bands,
            orientations=orientations,
            phase_count=cells,
            dimensions=dimensions,
            dtype=torch.get_default_dtype(),
        )
        self.seed = whole_number("seed", seed)
        self.side = side  # of the training region, unless that is whole numbers from the origin

    def adopt(self, whole: Code) -> None:
        self.base_wavevectors.copy_(whole.get_buffer("base_wavevectors")[self.band_indices])


class AscentCode(_FittedCode):
    """Frequencies that climb the DPP objective by gradient, through grid_code and gated_logdet.

    They start at random, with periods of 2 to 8 times the region: none would serve as it is.
    """

    scale_kernel = True  # as the setting of that name

    def fit(self, locations: Iterable[Tensor]) -> None:
        self.base_wavevectors.copy_(self._ascended(locations))

    @torch.inference_mode(False)
    def _ascended(self, locations: Iterable[Tensor]) -> Tensor:
        # Copies, since autograd cannot save a tensor that was made in inference mode.
        points, phases = torch.cat(list(locations)), self.phases.clone()
        generator = torch.Generator().manual_seed(self.seed)
        bands, cells, _ = self.phases.shape
        side = self.side or points.max().item() + 1
        periods = side * 2 ** (1 + 2 * torch.rand(bands, generator=generator))
        start = self.wavevectors / (self.frequencies * periods.to(points.device))[:, None, None]
        growth = start.new_zeros(bands, 1, 1).requires_grad_()
        logits = start.new_zeros(bands, cells).requires_grad_()
        groups = [{"params": [growth], "lr": 0.03}, {"params": [logits], "lr": 0.05}]
        optimizer = torch.optim.Adam(groups, maximize=True)

        if self.scale_kernel:
            scale = dpp.kernel_scale(locations=_ASCENT_LOCATIONS, cells=bands * cells)
        else:
            scale = min(len(points), dpp.REFERENCE_LOCATIONS) / _ASCENT_LOCATIONS

        for _ in range(_ASCENT_STEPS):
            rows = torch.randint(len(points), (_ASCENT_LOCATIONS,), generator=generator)
            with torch.enable_grad():
                rates = ops.grid_code(points[rows], start * growth.exp(), phases)
                kernel = dpp.dpp_kernel_of_chunks([rates]) * scale
                optimizer.zero_grad()
                ops.gated_logdet(kernel, logits.sigmoid()).sum().backward()
            optimizer.step()
        return start * growth.detach().exp()


class PlaceLearnedCode(_FittedCode):
    """Each band's waves come from the non-negative principal component of some place cells.

    The cells are differences of Gaussians, with another width for each band. Such a component is
    a lattice of bumps, but only inside the region. Its two strongest waves carry it beyond.
    """

    def fit(self, locations: Iterable[Tensor]) -> None:
        side = self.side or max(int(points.max()) for points in locations) + 1
        generator = torch.Generator().manual_seed(self.seed)
        for band, width in enumerate(torch.logspace(-1, -1.5, len(self.phases)).tolist()):
            first, second = strongest_waves(principal_map(width, generator)) / side
            self.base_wavevectors[band] = torch.stack((first, first + second, second))


def principal_map(width: float, generator: torch.Generator) -> Tensor:
    """The rates (n, n) over a unit square of the non-negative mix that varies the most."""
    axis = (torch.arange(_PLACES_PER_AXIS, dtype=torch.float64) + 0.5) / _PLACES_PER_AXIS
    fields = [torch.exp(-(((axis[:, None] - axis) / w) ** 2) / 2) for w in (width, 2 * width)]
    centre, surround = (field / field.sum(1, keepdim=True) for field in fields)

    def rates(weights: Tensor) -> Tensor:
        mixed = centre @ weights @ centre.T - surround @ weights @ surround.T
        return mixed - mixed.mean()

    weights = torch.rand(len(axis), len(axis), generator=generator, dtype=torch.float64)
    for _ in range(_POWER_STEPS):
        seen = rates(weights)
        weights = (centre.T @ seen @ centre - surround.T @ seen @ surround).relu()
        weights /= weights.norm()
    return rates(weights)


def strongest_waves(rates: Tensor) -> Tensor:
    """The two strongest wavevectors (2, 2) over 30° apart, in radians per side of the map."""
    power = torch.fft.fft2(rates, s=(_SPECTRUM_SIZE,) * 2).abs().flatten()
    axis = torch.fft.fftfreq(_SPECTRUM_SIZE, dtype=torch.float64) * math.tau * len(rates)
    waves = torch.cartesian_prod(axis, axis)
    first = waves[_first_peak(power)]
    apart = torch.cosine_similarity(waves, first[None]).abs() < math.cos(math.pi / 6)
    second = waves[_first_peak(power * apart * waves.any(1))]
    # At an obtuse angle, their sum is about as long as they are.
    return torch.stack((first, -second if first @ second > 0 else second))


def _first_peak(power: Tensor) -> int:
    """A wave and its negative have the same power, so rounding must not choose between them."""
    return int((power >= (1 - 1e-9) * power.max()).nonzero()[0])
