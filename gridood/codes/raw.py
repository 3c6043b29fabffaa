"""No code at all: the baseline of raw coordinates."""

import torch
from torch import Tensor

from gridood.codes.base import Code


class RawCode(Code):
    """A point's coordinates, as one band. They are float64, which holds every one exactly."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.register_buffer("_frequency", torch.zeros(1), persistent=False)
        self.dimensions = dimensions

    @property
    def out_features(self) -> int:
        return self.dimensions

    @property
    def frequencies(self) -> Tensor:
        return self.get_buffer("_frequency")

    def by_band(self, points: Tensor) -> Tensor:
        return points.double()[..., None, :]
