"""The path from points to a reasoner's states."""

import itertools
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood._runtime.torch_modes import runs_as
from gridood.codes.warps import Warps
from gridood.nn.attention import Attention
from gridood.nn.embedding import Embedding
from gridood.nn.reasoner import Reasoner
from gridood.tasks.problems import Problems
from gridood.tasks.rng import hash_rows

_EARLIER_ROW = 0.2
_Cells = tuple[Tensor, Tensor]  # of the context (N, 1, T, E) and of the choices (N, C, E)


class Network(nn.Module):
    """An embedding, a method's attention and a reasoner, which together turn points into states.

    Each point becomes one token. If the task has several operations, a token ends in a one-hot of
    its problem's operation. `rows` gives the number and the length of a problem's rows, if it has
    any. A token then also ends in one-hots of its column and its row.
    """

    places: Tensor | None  # (T + 1, columns + rows)

    def __init__(
        self,
        embedding: Embedding,
        attention: Attention,
        reasoner: Reasoner,
        operations: int,
        warps: Warps | None = None,
        rows: tuple[int, int] = (0, 0),
    ) -> None:
        super().__init__()
        self.embedding = embedding
        self.attention = attention
        self.reasoner = reasoner
        self.operations = operations
        self.warps = warps
        count, self.row_length = rows
        places = None
        if count:
            positions = itertools.product(range(count), range(self.row_length))
            width = self.row_length + count
            places = torch.tensor(
                [
                    [float(at in (column, self.row_length + row)) for at in range(width)]
                    for row, column in positions
                ]
            )
        self.register_buffer("places", places, persistent=False)

    def forward(
        self,
        context: Tensor,
        choices: Tensor,
        operation: Tensor | None,
        stretch: Tensor | float | None = None,
        *,
        reference: Tensor | None = None,
        spread: Tensor | None = None,
        after: range | None = None,
    ) -> Tensor:
        """Points (N, T, D) and (N, C, D), operation indices (N,) -> states (N, C, H).

        A `stretch`, for all problems or for each (N,), makes every band that many times finer.
        A `reference` is a second stretch (N,), whose cells follow the first's in each token.
        With a `spread` (N, T + C, 1, 3), a point's cells are their mean over its distribution.
        With one choice, `after` asks for the states after those tokens, in place of the last.
        """
        context, choices, gates = self._tokens(
            context, choices, operation, stretch, reference, spread
        )
        if after is not None:
            # Laid out step by step, as an LSTM reads it.
            by_step = torch.cat((context[:, 0].transpose(0, 1), choices.transpose(0, 1)))
            tokens = by_step.transpose(0, 1)
            return self.reasoner.states_after(tokens if gates is None else tokens * gates, after)
        if gates is None:
            return self.reasoner(context, choices)
        return self.reasoner.gated(context, choices, gates)

    def scores(
        self, context: Tensor, choices: Tensor, operation: Tensor | None, score: nn.Linear
    ) -> Tensor:
        """(N, C): the one output of `score` for each of `forward`'s states.

        An LSTM finds these without storing its states, unless someone may be watching them.
        """
        if not runs_as(Network, self, "forward"):
            return score(self(context, choices, operation)).squeeze(-1)
        return self.reasoner.scored(*self._tokens(context, choices, operation), score)

    def _tokens(
        self,
        context: Tensor,
        choices: Tensor,
        operation: Tensor | None,
        stretch: Tensor | float | None = None,
        reference: Tensor | None = None,
        spread: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The tokens of the context and of the choices, and any gates (E,) still to be applied."""
        stretch = self.training_stretch(context) if stretch is None else stretch
        points = context, choices
        cells = self._cells(points, operation, stretch, spread)
        if self.training:
            self.attention.observe(self.embedding, points, cells)
        gates = self.attention.cell_factors()
        context, choices = self.attention(*cells) if gates is None else cells
        endings: list[_Cells] = []
        if reference is not None:
            cells = self._cells(points, operation, reference, spread)
            endings.append(self.attention(*cells) if gates is None else cells)
            gates = gates if gates is None else gates.repeat(2)
        if operation is not None:
            tag = operation[:, None] == torch.arange(self.operations, device=operation.device)
            endings.append((tag[:, None, None], tag[:, None]))
        if self.places is not None:
            length = context.shape[2]
            endings.append((self.places[:length], self.places[length]))
        if endings:
            of_context, of_choices = zip(*endings, strict=True)
            context, choices = _append(context, of_context), _append(choices, of_choices)
        if gates is not None:
            gates = functional.pad(gates, (0, choices.shape[-1] - len(gates)), value=1)
        return context, choices, gates

    def read(
        self,
        context: Tensor,
        operation: Tensor | None,
        stretch: Tensor | None = None,
        **more: Tensor | None,
    ) -> Tensor:
        """The states (N, S, H) from which to predict `targets`. The last is for the answer."""
        after = self._steps(context.shape[1]) if self.row_length else None
        # With the last point as the only choice, the state is that of the context alone.
        return self(context[:, :-1], context[:, -1:], operation, stretch, after=after, **more)

    def targets(self, problems: Problems) -> tuple[Tensor, Tensor | None]:
        """The points (N, S, D) that follow the states of `read`, and their spread if they have one.

        That is the answer. In training it is the end of every row, since each shows the rule.
        """
        steps = self._steps(problems.context.shape[1])
        ends = slice(steps.start + 1, None, steps.step)
        points = torch.cat((problems.context[:, ends], problems.answers[:, None]), dim=1)
        if problems.context_spread is None or problems.choice_spread is None:
            return points, None
        last = problems.choice_spread.take_along_dim(problems.correct.view(-1, 1, 1, 1), dim=1)
        return points, torch.cat((problems.context_spread[:, ends], last), dim=1)

    def _steps(self, length: int) -> range:
        if self.training and self.row_length:
            return range(self.row_length - 2, length, self.row_length)
        return range(length - 1, length)

    def _cells(
        self,
        points: tuple[Tensor, Tensor],
        operation: Tensor | None,
        stretch: Tensor | float | None,
        spread: Tensor | None,
    ) -> _Cells:
        if spread is not None:
            near = ((points[0] + step, points[1] + step) for step in (-1, 0, 1))
            return _mixed([self._cells(each, operation, stretch, None) for each in near], spread)
        cells = self.embedding.of_problems(
            *(self.coordinates(p, operation, stretch) for p in points)
        )
        if cells[0].dtype == torch.float64 and not self.reasoner.takes_float64:
            return cells[0].to(self.embedding.mean.dtype), cells[1].to(self.embedding.mean.dtype)
        return cells

    def coordinates(
        self, points: Tensor, operation: Tensor | None, stretch: Tensor | float | None
    ) -> Tensor:
        """What the code is given for points (N, T, D). Each point is moved on its own."""
        if self.warps is not None:
            points = self.warps(points, operation)
        if stretch is None:
            return points
        return points.double() * (
            stretch.view(-1, 1, 1) if isinstance(stretch, Tensor) else stretch
        )

    def training_stretch(self, context: Tensor) -> Tensor | None:
        """Each problem's own, within an octave, where a log warp is trained.

        An axis has so few products that at one scale they would leave most of a torus unseen.
        """
        if not self.training or self.warps is None or "log" not in self.warps.names:
            return None
        bits = context.double().view(torch.int64) if context.is_floating_point() else context
        return 2 ** (hash_rows(0, bits.flatten(1)).double() / 2**63 - 0.5)


def _mixed(near: list[_Cells], spread: Tensor) -> _Cells:
    contexts, choices = (torch.stack(part, dim=-1) for part in zip(*near, strict=True))
    length = contexts.shape[2]
    return (contexts * spread[:, None, :length]).sum(-1), (choices * spread[:, length:]).sum(-1)


def row_weights(targets: Tensor) -> Tensor | None:
    """The weight of each of the targets (N, S, E) in a loss, unless there is only the answer.

    An earlier row counts for less, as it may end before its rule could be known.
    """
    if (rows := targets.shape[1]) == 1:
        return None
    weights = functional.pad(targets.new_full((rows - 1, 1), _EARLIER_ROW), (0, 0, 0, 1), value=1)
    return weights.expand_as(targets)


def _append(tokens: Tensor, endings: Iterable[Tensor]) -> Tensor:
    parts = (ending.to(tokens.dtype).expand(*tokens.shape[:-1], -1) for ending in endings)
    return torch.cat((tokens, *parts), dim=-1)
