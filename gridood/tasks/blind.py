"""How often a problem's answer can be found without its relation."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gridood.tasks.problems import Split
from gridood.tasks.task import Task

_PAIRS_AT_ONCE = 2**21


def blind_accuracy(task: Task, split: Split, count: int) -> float:
    """From the choices alone, over the split's first `count` problems, which must be at least 2.

    A rule sorts the choices by one clue, and takes the choice of one rank. The best rule is picked
    on each half of the problems and scored on the other. A cleverer rule may score higher.
    """
    problems = task.problems(split, torch.arange(count, device="cpu"))
    choices = problems.choices.double()
    middle = choices.mean((0, 1))
    rows = max(1, _PAIRS_AT_ONCE // choices.shape[1] ** 2)
    orders = [
        torch.cat([clue.argsort(dim=1, stable=True) for clue in _clues(part, middle)], dim=1)
        for part in choices.split(rows)
    ]
    is_right = torch.cat(orders) == problems.correct[:, None]  # (N, rules)
    first, second = (half.double().mean(0) for half in is_right.chunk(2))
    return float(first[second.argmax()] + second[first.argmax()]) / 2


def nearest_accuracy(task: Task, split: Split, count: int) -> float:
    """Of taking the choice nearest to the context's last point. Equally near ones share credit."""
    problems = task.problems(split, torch.arange(count, device="cpu"))
    distances = (problems.choices - problems.context[:, -1:]).double().square().sum(-1)
    is_nearest = (distances == distances.amin(1, keepdim=True)).double()
    return float((is_nearest.gather(1, problems.correct[:, None])[:, 0] / is_nearest.sum(1)).mean())


def _clues(choices: Tensor, middle: Tensor) -> Iterator[Tensor]:
    """Choices (N, C, D), and the middle (D,) of the whole split's -> one number (N, C) for each."""
    steps = choices[:, :, None] - choices[:, None]
    distances = steps.square().sum(-1).sqrt()
    yield (choices - choices.mean(1, keepdim=True)).norm(dim=-1)
    yield choices.norm(dim=-1)
    yield (choices - middle).norm(dim=-1)
    yield distances.sum(-1)
    yield distances.topk(2, largest=False).values[..., 1]
    yield (steps == 0).sum((2, 3))
    yield from choices.unbind(-1)
