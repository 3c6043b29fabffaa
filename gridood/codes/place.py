"""Place cells, in a group for each frequency."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gridood.codes import lattices
from gridood.codes.float64 import Float64Code
from gridood.codes.raw import moved


class PlaceCode(Float64Code):
    """Gaussian fields that fill a cube from `origin`, whose side is four of a group's periods.

    The finest group of the paper's ladder thus covers the training region, and the coarsest every
    test region. A field's deviation is the spacing of the centres.
    """

    centres: Tensor  # (P, D), in periods
    ladder: Tensor

    def __init__(
        self, ladder: Sequence[float], cells: int, dimensions: int, origin: Sequence[float] = ()
    ) -> None:
        super().__init__()
        self.spacing = 4 / cells ** (1 / dimensions)  # in periods
        phases = torch.tensor(lattices.cell_phases(cells, dimensions), dtype=torch.float64)
        places = phases[:, lattices.free_waves(dimensions)] / math.tau * 4 + self.spacing / 2
        self._register_tables(ladder=torch.tensor(ladder, dtype=torch.float64), centres=places)
        self.origin = tuple(origin)

    @property
    def out_features(self) -> int:
        return len(self.ladder) * len(self.centres)

    @property
    def frequencies(self) -> Tensor:
        return self.ladder

    def by_band(self, points: Tensor) -> Tensor:
        self._refuse_rounded("ladder", self.ladder)
        self._refuse_rounded("centres", self.centres)
        points = moved(self._fine_enough(points).double(), [-at for at in self.origin])
        periods = (points[..., None, None, :] * self.ladder[:, None, None]).float()
        distances = (periods - self.centres.float()).square().sum(-1) / self.spacing**2
        # Capped, since subnormal rates would make every product with them slow.
        return (-distances.clamp(max=40) / 2).exp().to(self.output_dtype or torch.float32)
