"""Where a task is trained and tested, and against which foils."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gridood.tasks.problems import UNIFORM


@dataclass(frozen=True)
class Box:
    """The training region of a run on a file.

    It runs from `low` to `high` inclusive on each axis, with `size` locations along the longest.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    size: int
    floats: bool = False

    @property
    def spans(self) -> list[float]:
        return [high - low for low, high in zip(self.low, self.high, strict=True)]

    @property
    def step(self) -> float:
        """The distance between neighbouring locations, which is the same on every axis."""
        span = max(self.spans)
        return span / (self.size - 1) if self.floats else math.ceil((span + 1) / self.size)

    @property
    def side(self) -> float:
        """The least shift by whole steps that takes the box clear of itself along any axis."""
        return self.size * self.step

    @property
    def counts(self) -> list[int]:
        """The number of locations along each axis."""
        return [round(span / self.step) + 1 for span in self.spans]

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.floats else torch.int64

    def locations(self, steps: Tensor) -> Tensor:
        """The points (N, D) that lie these numbers of steps from the low corner."""
        return steps.to(self.dtype) * self.step + steps.new_tensor(self.low, dtype=self.dtype)

    def holds(self, points: Tensor) -> Tensor:
        """(..., D) -> (...)."""
        exact = points.double()
        return ((exact >= exact.new_tensor(self.low)) & (exact <= exact.new_tensor(self.high))).all(
            -1
        )

    def meets(self, low: Sequence[float], high: Sequence[float]) -> bool:
        """Whether it shares a point with the box that has these corners."""
        axes = zip(self.low, self.high, low, high, strict=True)
        return all(start <= own_end and own_start <= end for own_start, own_end, start, end in axes)

    def __str__(self) -> str:
        """Floats are given to four digits of each axis's span."""
        texts = []
        for low, high, span in zip(self.low, self.high, self.spans, strict=True):
            places = max(0, 3 - math.floor(math.log10(span))) if span else 15
            ends = (round(end, places) + 0 for end in (low, high))
            texts.append(f"[{', '.join(f'{end:.15g}' for end in ends)}]")
        return " by ".join(texts)


@dataclass(frozen=True)
class Regions:
    """`count` test regions of each kind, evenly spaced out to the farthest.

    `shift` and `scale` are the farthest's, with one number for each axis or one for all. Left
    empty, they continue the paper's spacing: region K is shifted by K sides, or scaled by K.
    """

    count: int = 9
    shift: tuple[int, ...] = ()
    scale: tuple[int, ...] = ()
    spread: int = 0  # if set, the side of the widest region that whole problems are drawn from
    foils: tuple[str, ...] = (UNIFORM,)
    periods: tuple[tuple[float, ...], ...] = ()  # (D, D): the lattice of the `lattice` foils

    def shift_of(self, k: int, side: int) -> tuple[int, ...]:
        return self._part(self.shift or (self.count * side,), k)

    def span_of(self, k: int, side: int) -> tuple[int, ...]:
        """The Kth part of `scale` sides."""
        return self._part(tuple(far * side for far in self.scale or (self.count,)), k)

    def scale_of(self, k: int) -> tuple[int, ...]:
        """From 1 to the farthest. A negative scale mirrors its axis in every region."""
        done, steps = (k - 1, self.count - 1) if self.count > 1 else (k, 1)
        return tuple(
            _signed(1 + (abs(far) - 1) * done // steps, far) for far in self.scale or (self.count,)
        )

    def spread_of(self, k: int, side: int) -> int:
        """Sides grow by equal factors, since each factor of 2 asks for one more bit."""
        return round(side * (self.spread / side) ** (k / self.count))

    def _part(self, farthest: tuple[int, ...], k: int) -> tuple[int, ...]:
        return tuple(_signed(abs(far) * k // self.count, far) for far in farthest)


def _signed(size: int, like: int) -> int:
    return -size if like < 0 else size
