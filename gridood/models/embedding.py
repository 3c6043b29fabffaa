"""From points to the cells that a reasoner sees."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gridood.codes import Code, GridCode


class Embedding(nn.Module):
    """A code (..., D) -> (..., width), shifted and scaled by one pair of numbers for all cells."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, code: Code) -> None:
        super().__init__()
        self.code = code
        self.width = code.out_features
        self.bands = len(code.frequencies)
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("deviation", torch.ones(()))

    @torch.no_grad()
    def standardize(self, locations: Iterable[Tensor]) -> None:
        """Give the cells mean 0 and deviation 1 / bands over these chunks of points (n, D).

        Adam moves every input weight at the same rate, so at deviation 1 a reasoner on many bands
        would take steps many times too large, and make a weaker baseline than it should.
        A learned code is only centred, since its first deviation says nothing of its last.
        """
        count, sums = 0, self.mean.new_zeros(2, dtype=torch.float64)
        for points in locations:
            rates = self.code(points).double()
            sums += torch.stack((rates.sum(), rates.square().sum()))
            count += rates.numel()
        mean, mean_square = sums / count
        self.mean.copy_(mean)
        if not self.code.learned:
            self.deviation.copy_((mean_square - mean.square()).sqrt() * len(self.code.frequencies))

    def forward(self, points: Tensor) -> Tensor:
        rates = self.code(points)
        # A grid code's rates are a new tensor. Another code's may be a view of its own table.
        spare = isinstance(self.code, GridCode) and rates.dtype == self.mean.dtype
        centred = rates.sub_(self.mean) if spare and not rates.requires_grad else rates - self.mean
        return centred.div_(self.deviation)

    def of_problems(self, context: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Points (N, T, D) and (N, C, D) -> cells (N, 1, T, E) and (N, C, E)."""
        if not self.code.learned:
            # Laid out step by step, as an LSTM reads it.
            return self(context.transpose(0, 1)).transpose(0, 1)[:, None], self(choices)
        # Each call to a learned code costs a gradient the size of all its weights.
        cells = self(torch.cat((context, choices), dim=1))
        return cells[:, None, : context.shape[1]], cells[:, context.shape[1] :]
