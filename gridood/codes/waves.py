"""Codes whose cells are single plane waves, to compare grid cells with."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gridood.codes import arguments, lattices
from gridood.codes.float64 import Float64Code
from gridood.ops.grid import grid_code_in_reach

Angles = float | Sequence[float]  # in radians, for all groups or for each


class WaveCode(Float64Code):
    """Groups of cells that are each one plane wave: wavevectors (F, W, D) at `shifts` phases."""

    wavevectors: Tensor
    phases: Tensor
    ladder: Tensor

    def __init__(
        self,
        ladder: Sequence[float],
        directions: Tensor,
        shifts: Tensor,
        rectify: bool,
        orientations: Angles = 0.0,
    ) -> None:
        super().__init__()
        self.rectify = rectify
        frequencies = torch.tensor(ladder, dtype=torch.float64)
        if any(angles := arguments.orientations(orientations, len(ladder))):
            directions = _turned(directions.double(), angles)
        self._register_tables(
            ladder=frequencies,
            wavevectors=directions * math.tau * frequencies[:, None, None],
            phases=shifts.double() * math.tau,
        )

    @property
    def out_features(self) -> int:
        return self.wavevectors.shape[:2].numel() * len(self.phases)

    @property
    def frequencies(self) -> Tensor:
        return self.ladder

    def by_band(self, points: Tensor) -> Tensor:
        self._refuse_rounded("wavevectors", self.wavevectors)
        self._refuse_rounded("phases", self.phases, learned=True)
        waves = self.wavevectors.flatten(0, 1)[:, None]  # each is a band of one wave to the op
        phases = self.phases[:, None].expand(len(waves), -1, -1)
        dtype = self.output_dtype or torch.float32
        rates = grid_code_in_reach("points", points, waves, phases, self.rectify, dtype)
        return rates.reshape(*points.shape[:-1], len(self.ladder), -1)


def band_cells(
    ladder: Sequence[float], cells: int, dimensions: int, orientations: Angles = 0.0
) -> WaveCode:
    """Stripes: each of a grid band's waves alone, rectified, at evenly spaced phases."""
    directions = torch.tensor(
        lattices.simplex_waves(1 / math.tau, 0, dimensions), dtype=torch.float64
    )
    count = max(1, cells // len(directions))
    return WaveCode(ladder, directions, torch.arange(count) / count, True, orientations)


def sinusoids(ladder: Sequence[float], dimensions: int, orientations: Angles = 0.0) -> WaveCode:
    """The cosine and the sine along each axis, as in a transformer's position code."""
    return WaveCode(ladder, torch.eye(dimensions), torch.tensor([0, -0.25]), False, orientations)


def fourier_features(
    ladder: Sequence[float], cells: int, dimensions: int, seed: int, orientations: Angles = 0.0
) -> WaveCode:
    """The cosines and sines of Gaussian wavevectors, whose root mean square is the group's."""
    generator = arguments.generator(seed)
    directions = torch.randn(max(1, cells // 2), dimensions, generator=generator) / dimensions**0.5
    return WaveCode(ladder, directions, torch.tensor([0, -0.25]), False, orientations)


def _turned(directions: Tensor, angles: Sequence[float]) -> Tensor:
    """(W, D) -> (F, W, D), turned in the plane of the first two axes."""
    if directions.shape[-1] == 1:
        raise ValueError("orientations: a code in one dimension has none")
    turns = directions.new_tensor(angles)[:, None]
    x, y, *rest = directions.expand(len(angles), -1, -1).unbind(-1)
    cos, sin = turns.cos(), turns.sin()
    return torch.stack((cos * x - sin * y, sin * x + cos * y, *rest), dim=-1)
