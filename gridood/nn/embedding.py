"""From points to the cells that a reasoner sees."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from gridood import ops
from gridood._runtime.torch_modes import runs_as
from gridood.codes import Code, GridCode

_FULL_FLOATS = (torch.float32, torch.float64)
_Pair = tuple[Tensor, Tensor]  # of the context and the choices


class Embedding(nn.Module):
    """Turns points `(..., D)` into the cells `(..., width)` of the chosen bands.

    It applies a code, and then shifts and scales all the cells by the same two numbers.
    """

    mean: Tensor
    deviation: Tensor
    # From a problem's points and cells to other cells. `nn.damage.damaged` sets it for a block.
    damage: Callable[[_Pair, _Pair], _Pair] | None = None

    def __init__(self, code: Code, band_indices: Sequence[int] | None = None) -> None:
        """`band_indices` are the places of this code's bands in the code of all bands."""
        super().__init__()
        self.code = code
        self.width = code.out_features
        self.bands = len(code.frequencies)
        self.band_indices = tuple(range(self.bands) if band_indices is None else band_indices)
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
            if (absent := self.code.absent_cells) is not None:
                rates = rates[:, ~absent.flatten()]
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
        if (absent := self.code.absent_cells) is not None:
            centred = centred.masked_fill_(absent.flatten(), 0)
        return centred.div_(self.deviation)

    def of_problems(self, context: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Points (N, T, D) and (N, C, D) -> cells (N, 1, T, E) and (N, C, E).

        A fixed grid code gives views of one buffer (T * N + N * C, E), from `ops.grid_tokens`.
        """
        cells = self._intact(context, choices)
        return cells if self.damage is None else self.damage((context, choices), cells)

    def _intact(self, context: Tensor, choices: Tensor) -> _Pair:
        if (tokens := self._in_one_launch(context, choices)) is not None:
            (count, steps, _), width = context.shape, tokens.shape[1]
            first, second = tokens[: steps * count], tokens[steps * count :]
            return (
                first.view(steps, count, 1, width).movedim(0, 2),
                second.view(count, choices.shape[1], width),
            )
        if not self.code.learned:
            # Laid out step by step, as an LSTM reads it.
            return self(context.transpose(0, 1)).transpose(0, 1)[:, None], self(choices)
        # Each call to a learned code costs a gradient the size of all its weights.
        cells = self(torch.cat((context, choices), dim=1))
        return cells[:, None, : context.shape[1]], cells[:, context.shape[1] :]

    def _in_one_launch(self, context: Tensor, choices: Tensor) -> Tensor | None:
        """The tokens, where the fused op gives just what `forward` would."""
        code = self.code
        if not (
            isinstance(code, GridCode)
            and runs_as(GridCode, code, "forward", "by_band")
            and runs_as(Embedding, self, "forward")
            and code.output_dtype in (None, *_FULL_FLOATS)
            and context.dtype == choices.dtype
            # Only `forward` checks how far narrow floats, or a rounded code, can be trusted.
            and (context.dtype == torch.float64 or not context.is_floating_point())
            and code._most_turns() == math.inf
        ):
            return None
        inputs = context, choices, code.wavevectors, code.phases, self.mean, self.deviation
        # Gradients would cost the fused op a second forward pass.
        needs_grad = torch.is_grad_enabled() and any(part.requires_grad for part in inputs)
        if needs_grad or any(number.dtype not in _FULL_FLOATS for number in inputs[-2:]):
            return None
        return ops.grid_tokens(
            *inputs, rectify=code.rectify, dtype=code.output_dtype, table=code.phase_table
        )
