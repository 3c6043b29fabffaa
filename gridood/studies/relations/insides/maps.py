"""Values at scattered points as maps: means in bins on the first two axes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gridood.tasks.problems import axis_names


def spans(low: Tensor, high: Tensor, dimensions: int) -> list[str]:
    """The range of each axis that is drawn, in words."""
    words = []
    for name, first, last in zip(axis_names(dimensions)[:2], low, high, strict=False):
        ends = float(first), float(last)
        scale = (ends[1] - ends[0]) or abs(ends[0]) or 1
        whole = all(end.is_integer() for end in ends)
        digits = 0 if whole else max(0, 2 - math.floor(math.log10(scale)))
        label = f"axis {name}:" if name.isdigit() else name
        words.append(f"{label} {ends[0]:,.{digits}f} to {ends[1]:,.{digits}f}")
    return words


def projection_note(dimensions: int) -> str:
    if dimensions == 1:
        return "Points have one axis, so each map is a curve. It has a gap where a bin has no data."
    note = "The first axis runs to the right and the second upward. A grey bin has no data."
    return note if dimensions == 2 else f"{note} The other axes are pooled."


@dataclass(frozen=True)
class Bins:
    places: Tensor  # (N,) the bin of each point
    shape: tuple[int, ...]  # (Y, X), or (X,)
    spans: list[str]

    @classmethod
    def of(
        cls, points: Tensor, per_bin: float, most: int, centred: bool = False, fewest: int = 2
    ) -> "Bins":
        """About `per_bin` of the points (N, D) to a bin, and at most `most` bins along an axis."""
        drawn = points[:, :2].cpu().double()
        low, high = drawn.aminmax(dim=0)
        if centred:
            high = drawn.abs().amax().expand_as(high)
            low = 0 - high
        axes = drawn.shape[1]
        wanted = (len(drawn) / per_bin) ** (1 / axes)
        count = max(fewest, min(int(wanted), most * (3 - axes)))
        if centred and count % 2 == 0:  # The centre needs a bin of its own.
            count += 1
        sides = torch.full_like(low, count)
        start, length = low, high - low
        if bool((drawn == drawn.round()).all()):  # A bin must not fall between whole points.
            start, length = low - 0.5, length + 1
            sides = sides.minimum(length)
        cells = ((drawn - start) / length * sides).nan_to_num().minimum(sides - 1).long()
        places = cells[:, 0] + (cells[:, 1] * int(sides[0]) if axes == 2 else 0)
        return cls(places, tuple(map(int, sides.flip(0))), spans(low, high, points.shape[1]))

    def counts(self) -> Tensor:
        return self.places.bincount(minlength=math.prod(self.shape)).view(self.shape)

    def means(self, values: Tensor) -> Tensor:
        """(N, H) -> (H, *shape), with NaN in an empty bin."""
        sums = torch.zeros(math.prod(self.shape), values.shape[1], dtype=torch.float64)
        sums.index_add_(0, self.places, values.cpu().double())
        return sums.T.unflatten(1, self.shape) / self.counts()

    def explained(self, values: Tensor) -> Tensor:
        """(N, H) -> (H,): the share of variance that the bins explain, as an adjusted R²."""
        values, counts = values.cpu().double(), self.counts()
        centred = values - values.mean(0)
        between = (self.means(centred).square() * counts).flatten(1).nansum(1)
        left = 1 - between / centred.square().sum(0)
        freedom = len(values) - int(counts.count_nonzero())
        return (1 - left * (len(values) - 1) / freedom).nan_to_num(0, 0, 0).clamp(min=0)
