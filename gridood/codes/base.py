"""What every code offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gridood.ops.reach import can_refuse, reach_of


class Code(nn.Module, ABC):
    """The base class of codes, which map points to the rates of F bands of P cells.

    A subclass defines `out_features`, `frequencies` and `by_band`. DPP attention can then choose
    among its bands.

    Attributes:
        learned: Whether the cells mean nothing until they are trained with the task.
        extent: If set, the code covers only the coordinates from 0 to `extent - 1`.
        has_gaps: Whether some points have no rates. `covers` says which, and `gap_at` says why.
        takes_floats: Whether the code also has rates between the whole-numbered points.
        has_repeats: Whether its rates are noisy, and `by_band_again` measures them a second time.
        observation_shape: If set, `by_band` also takes observations of this shape, such as images,
            in place of points. So does a trained model's `choose`.
    """

    learned: bool = False
    extent: int | None = None
    has_gaps: bool = False
    takes_floats: bool = True
    has_repeats: bool = False
    observation_shape: tuple[int, ...] | None = None

    @property
    @abstractmethod
    def out_features(self) -> int:
        """The total number of cells, `F * P`."""

    @property
    @abstractmethod
    def frequencies(self) -> Tensor:
        """How fine each band is, of shape `(F,)`. Of bands that tie, the finest is chosen."""

    @abstractmethod
    def by_band(self, points: Tensor) -> Tensor:
        """Map points of shape `(..., D)` to rates grouped by band, of shape `(..., F, P)`."""

    def by_band_again(self, points: Tensor) -> Tensor:
        """Like `by_band`, but with independent noise. DPP attention counts only what repeats."""
        return self.by_band(points)

    @property
    def absent_cells(self) -> Tensor | None:
        """A mask `(F, P)` of the padding in bands with fewer than P cells, or `None`."""
        return None

    @property
    def band_names(self) -> tuple[str, ...]:
        """The name of each band, or an empty tuple if the bands have no names."""
        return ()

    def covers(self, points: Tensor) -> Tensor:
        """Say which points `(..., D)` a code with gaps has rates for, as booleans `(...)`."""
        return torch.ones_like(points[..., 0], dtype=torch.bool)

    def gap_at(self, point: Tensor) -> str:
        """Explain, for an error message, why the code has no rates at a point of shape `(D,)`."""
        return f"the code does not cover {point.tolist()}"

    def cell_numbers(self) -> Tensor:
        """Return the number by which the user knows each cell, or -1 for padding.

        The result has shape `(F, P)` and is on the CPU.
        """
        return torch.arange(self.out_features, device="cpu").view(len(self.frequencies), -1)

    def fit(self, locations: Iterable[Tensor]) -> None:
        """Learn from the training region before band selection, given its points in chunks."""

    def adopt(self, whole: "Code") -> None:
        """Copy this code's bands from `whole`, the same code with all its bands, after `fit`."""

    def train_within(self, side: int | None) -> None:
        """Promise that every training point has coordinates from 0 to below `side`.

        The code may then skip its checks in training. `None` withdraws the promise.
        """

    def _fine_enough(self, points: Tensor, name: str = "points", wait: bool = False) -> Tensor:
        """Refuse narrow floats that are too coarse for the finest band.

        Where that would stall a GPU or break a graph they become NaN, unless the caller can `wait`.
        """
        is_narrow = points.is_floating_point() and points.dtype != torch.float64
        if not is_narrow or (reach := reach_of(points)) is None:
            return points
        waves = math.tau * self.frequencies.to(points.device, torch.float64)[:, None, None]
        if not (wait or can_refuse(points)):
            return reach.screened(points, waves)
        reach.refuse(name, points, waves)
        return points

    def forward(self, points: Tensor) -> Tensor:
        """Map points `(..., D)` to rates `(..., F * P)`, ordered by band and then by cell."""
        return self.by_band(points).flatten(-2)


def count_cells(code: Code) -> int:
    """How many cells it has, apart from those that pad its bands."""
    absent = code.absent_cells
    return code.out_features - (0 if absent is None else int(absent.sum()))
