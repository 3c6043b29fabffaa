"""Fixed changes of coordinates, under which another relation becomes an affine one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gridood.codes import lattices
from gridood.codes.grid import GridCode
from gridood.ops.reach import MAX_COORDINATE

# A product of two such operands is the most that float64 logarithms can still tell from the next.
_MAX_FACTOR = 2**20


@dataclass(frozen=True)
class Warp:
    """Points (..., D) to float64 coordinates, which are then multiplied by a gain."""

    forward: Callable[[Tensor], Tensor]
    inverse: Callable[[Tensor], Tensor]
    gain: float | None  # per unit of the training region's side; None for a gain of 1
    operands: tuple[int, int]  # the least and the greatest that an exact read-out takes
    span: float  # the largest coordinate of an answer to those, before the gain
    resolution: float  # the least distance between two such answers, likewise


def _log_polar(points: Tensor) -> Tensor:
    x, y = points.unbind(-1)
    radius = torch.hypot(x, y)
    return torch.stack((radius.masked_fill(radius == 0, 0.25).log(), torch.atan2(y, x)), dim=-1)


def _from_log_polar(coordinates: Tensor) -> Tensor:
    log_radius, angle = coordinates.unbind(-1)
    return torch.stack((angle.cos(), angle.sin()), dim=-1) * log_radius.exp()[..., None]


_LOGARITHMIC = 2 * math.log(2 * _MAX_FACTOR), _MAX_FACTOR**-2
# Stored runs hold places in this table, so new warps go at its end.
WARPS = {
    "none": Warp(
        torch.clone, torch.clone, None, (-MAX_COORDINATE, MAX_COORDINATE), 3 * MAX_COORDINATE, 1
    ),
    # Zero becomes -inf, which AxisGridCode takes.
    "log": Warp(
        lambda points: points.abs().log(), torch.exp, 2.13, (0, _MAX_FACTOR), *_LOGARITHMIC
    ),
    # A quarter turn spans the training region's side.
    "log-polar": Warp(
        _log_polar, _from_log_polar, 2 / math.pi, (-_MAX_FACTOR, _MAX_FACTOR), *_LOGARITHMIC
    ),
}


def refuse_inexact(name: str, context: Tensor) -> None:
    """Raise ValueError unless an exact read-out can take these points under this warp."""
    low, high = WARPS[name].operands
    if (outside := context[(context < low) | (context > high)]).numel():
        raise ValueError(
            f"context: under warp {name}, exact answers need operands from {low:,} to "
            f"{high:,}, got {outside[0].item():,}"
        )
    if name == "log-polar" and not context.any(-1).all():
        raise ValueError("context: under warp log-polar, the origin has no angle and no answer")


class Warps(nn.Module):
    """A warp for each operation, or one for a task without operations."""

    def __init__(self, names: Sequence[str], region_size: float) -> None:
        super().__init__()
        self.names, self.region_size = tuple(names), region_size

    def get_extra_state(self) -> Tensor:
        return torch.tensor([list(WARPS).index(name) for name in self.names])

    def set_extra_state(self, state: Tensor) -> None:
        self.names = tuple(list(WARPS)[place] for place in state.long().tolist())

    def gain(self, name: str) -> float:
        return 1 if (gain := WARPS[name].gain) is None else gain * self.region_size

    def forward(self, points: Tensor, operation: Tensor | None) -> Tensor:
        """Points (N, ..., D) -> coordinates."""
        exact = points.double()
        return self.by_row(lambda name: WARPS[name].forward(exact) * self.gain(name), operation)

    def inverse(self, coordinates: Tensor, operation: Tensor | None) -> Tensor:
        return self.by_row(
            lambda name: WARPS[name].inverse(coordinates / self.gain(name)), operation
        )

    def by_row(self, value: Callable[[str], Tensor], operation: Tensor | None) -> Tensor:
        """Each row of (N, ...) from the value for its own operation's warp."""
        rows = value(self.names[0])
        for place, name in enumerate(self.names):
            if operation is not None and name != self.names[0]:
                own = (operation == place).view(-1, *[1] * (rows.dim() - 1))
                rows = torch.where(own, value(name), rows)
        return rows


def phasors(coordinates: Tensor, waves: Tensor) -> Tensor:
    """The cosine and sine of each wave (K, D) at the coordinates (..., D): (..., K, 2), float64.

    A wave is silent where it depends on a coordinate of -inf. As complex numbers, the phasors of a
    product's logarithm are then those of its factors multiplied, for a factor of zero too.
    """
    absent = coordinates.isneginf()
    angles = coordinates.double().masked_fill(absent, 0) @ waves.T
    alive = absent.double() @ waves.T.abs() == 0
    return torch.stack((angles.cos(), angles.sin()), dim=-1) * alive[..., None]


class AxisGridCode(GridCode):
    """A grid code with a wave along each axis, so that an axis at -inf spares the others."""

    @staticmethod
    def _waves(frequency: float, orientation: float, dimensions: int) -> list[lattices.Vector]:
        return lattices.axis_waves(frequency, dimensions)

    def by_band(self, points: Tensor) -> Tensor:
        if not points.is_floating_point():
            return super().by_band(points)
        self._refuse_rounded("phases", self.phases, learned=True)
        bands, _, count = self.phases.shape
        dtype = self.output_dtype or torch.float32
        # A GPU may round a float32 product to TF32 or bfloat16, but never a float64 one.
        exact = dtype if points.is_cpu else torch.float64
        waves = phasors(points, self.wavevectors.flatten(0, 1)).flatten(-2).to(exact)
        cells = torch.stack((self.phases.cos(), -self.phases.sin()), dim=-1).flatten(-2) / count
        rates = torch.einsum("...fk,fpk->...fp", waves.unflatten(-1, (bands, -1)), cells.to(exact))
        return rates.relu().to(dtype)
