"""I-RAVEN-X puzzles, as a pure function of a key and an index."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from gridood.tasks.problems import CONFOUNDER, MARKED
from gridood.tasks.rng import random_words, stream_key

ATTRIBUTES = ("Type", "Size", "Color")
# As the benchmark's files spell them. Type never takes the last.
RULES = ("Constant", "Progression", "Distribute_Three", "Arithmetic")
ARITHMETIC = RULES.index("Arithmetic")
# A matrix is square, but only its last rows are shown.
SIDE, SHOWN_ROWS, CHOICES = 10, 3, 8
CONTEXT_LENGTH = SHOWN_ROWS * SIDE - 1
# A progression in steps of 2 must fit.
LEAST_RANGE = 2 * (SIDE - 1) + 1


@dataclass(frozen=True)
class Puzzles:
    panels: Tensor  # (N, 99, A): the matrix row by row, less its last panel
    choices: Tensor  # (N, 8, A)
    correct: Tensor  # (N,) indices into choices
    rules: Tensor  # (N, 3) indices into RULES

    @property
    def context(self) -> Tensor:
        """(N, 29, A): the panels that are shown."""
        return self.panels[:, -CONTEXT_LENGTH:]

    @property
    def marks(self) -> Tensor:
        """(N, A), as in `Problems`. The arithmetic attributes are the marked ones."""
        confounders = self.panels.shape[2] - len(ATTRIBUTES)
        return functional.pad(
            (self.rules == ARITHMETIC) * MARKED, (0, confounders), value=CONFOUNDER
        )


def draw_puzzles(key: int, indices: Tensor, value_range: int, confounders: int = 0) -> Puzzles:
    """Puzzles with values up to `value_range`. Confounders follow the three ruled attributes."""
    count, device = len(indices), indices.device
    places = torch.arange(len(ATTRIBUTES), device=device)
    each = (indices[:, None] * len(places) + places).flatten()  # an index for each attribute

    def words(purpose: str, width: int, of: Tensor = each) -> Tensor:
        return random_words(stream_key(key, purpose), of, width)

    rules = words("rule", 1).view(count, -1) % (ARITHMETIC + (places > 0))
    by_rule = torch.stack(
        (
            _constant(words("constant", SIDE), value_range),
            _progression(words("progression", SIDE + 1), value_range),
            _distribute(words("distribute", SIDE + 1), value_range),
            _arithmetic(words("arithmetic", SIDE * (2 * SIDE - 1) + 1), value_range),
        ),
        dim=1,
    )  # (3N, rule, row, column)
    matrices = by_rule.take_along_dim(rules.view(-1, 1, 1, 1), dim=1).view(count, len(places), -1)
    answers = matrices[..., -1]
    wrong = _wrong_values(matrices.flatten(1), answers, words("wrong", 1).view(count, -1))

    # Bit a of a choice's number says whether its attribute a is wrong.
    numbers = words("order", CHOICES, indices).argsort(dim=1)
    is_wrong = (numbers[..., None] >> places) & 1 == 1
    choices = torch.where(is_wrong, wrong[:, None], answers[:, None])
    panels = torch.cat((matrices.mT[:, :-1], choices), dim=1)
    if confounders:
        noise = words("confounders", confounders * panels.shape[1], indices) % value_range
        panels = torch.cat((panels, noise.view(count, confounders, -1).mT), dim=2)
    return Puzzles(panels[:, :-CHOICES], panels[:, -CHOICES:], numbers.argmin(dim=1), rules)


def _constant(words: Tensor, value_range: int) -> Tensor:
    return (words % value_range)[..., None].expand(-1, -1, SIDE)


def _progression(words: Tensor, value_range: int) -> Tensor:
    step, falls = 1 + words[:, -1:] % 2, words[:, -1:] // 2 % 2 == 1
    lowest = words[:, :-1] % (value_range - (SIDE - 1) * step)
    rows = lowest[..., None] + step[..., None] * torch.arange(SIDE, device=words.device)
    return torch.where(falls[..., None], rows.flip(-1), rows)


def _distribute(words: Tensor, value_range: int) -> Tensor:
    """Ten distinct values, which alone may equal the range, as they may in the benchmark."""
    places = torch.arange(SIDE, device=words.device)
    values = words[:, :0]
    for taken in range(SIDE):
        rank = words[:, taken, None] % (value_range + 1 - taken)  # among the values left
        passed = (values.sort(dim=1).values - places[:taken] <= rank).sum(1, keepdim=True)
        values = torch.cat((values, rank + passed), dim=1)
    direction = words[:, -1, None, None] % 2 * 2 - 1
    return values[:, None].take_along_dim((places - direction * places[:, None]) % SIDE, dim=2)


def _arithmetic(words: Tensor, value_range: int) -> Tensor:
    targets, draws, order = words[:, :-1].unflatten(1, (SIDE, -1)).split([1, SIDE - 1, SIDE - 1], 2)
    left = value_range // 2 + targets[..., 0] % (value_range - value_range // 2)
    drawn = []
    for draw in draws.unbind(2):
        drawn.append(draw % (left + 1))
        left = left - drawn[-1]
    terms = torch.stack(drawn, dim=2).take_along_dim(order.argsort(dim=2), dim=2)

    # A last term of 0 changes places with the first that is not.
    places = torch.arange(SIDE - 1, device=words.device)
    first = (terms > 0).byte().argmax(2, keepdim=True)
    last = torch.where(terms[..., -1:] > 0, SIDE - 2, first)
    # Nine zeros come less than once in 10^9 rows, so a 1 will do in place of another draw.
    moved = terms.take_along_dim(last, dim=2).clamp(min=1)
    terms = torch.cat((terms.masked_fill(places == last, 0)[..., :-1], moved), dim=2)

    total, sum_is_last = terms.sum(2, keepdim=True), words[:, -1, None, None] % 2 == 1
    return torch.where(sum_is_last, torch.cat((terms, total), 2), torch.cat((total, terms), 2))


def _wrong_values(values: Tensor, answers: Tensor, words: Tensor) -> Tensor:
    """For each answer (N, 3), one of the other distinct values (N, 300) of its puzzle."""
    ordered = values.sort(dim=1).values
    is_new = ordered.diff(dim=1, prepend=ordered[:, :1] - 1) > 0
    counts = (is_new[:, None] & (ordered[:, None] != answers[..., None])).cumsum(2)  # (N, 3, 300)
    wanted = words % counts[..., -1].clamp(min=1)
    places = (counts <= wanted[..., None]).sum(2).clamp(max=values.shape[1] - 1)
    return ordered.take_along_dim(places, dim=1)
