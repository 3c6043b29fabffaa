"""Foils that are harder to tell from the answer than uniform ones.

Each policy takes (key, indices (N,), answers (N, D), ...) and gives choices (N, C, D) with the
index (N,) of the answer.
"""

import torch
from torch import Tensor

from gridood.tasks.counter import random_words
from gridood.tasks.foils import uniform_choices

NEAR, LATTICE, RELATION = "near", "lattice", "relation"


def near_choices(key: int, indices: Tensor, answers: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Distinct points of a window of side 4, or of the least that holds them."""
    places, correct = _window(key, indices, answers.shape[1], count, 4)
    return _around(answers, places, correct), correct


def lattice_choices(
    key: int, indices: Tensor, answers: Tensor, count: int, periods: Tensor
) -> tuple[Tensor, Tensor]:
    """Points whole periods (D, D) apart, rounded: a band with that lattice sees them as one."""
    places, correct = _window(key, indices, answers.shape[1], count, 3)
    nodes = (places.double() @ periods).round().long()
    return _around(answers, nodes, correct), correct


def relation_choices(
    key: int, indices: Tensor, answers: Tensor, count: int, wrong: Tensor, limit: int
) -> tuple[Tensor, Tensor]:
    """The first answers (N, W, D) of wrong relations that are distinct and within ±limit.

    Near misses make up the number.
    """
    near, _ = near_choices(key + 1, indices, answers, count)
    offered = torch.cat((answers[:, None], wrong, near), dim=1)
    repeated = (offered[:, :, None] == offered[:, None]).all(-1).tril(-1).any(-1)
    rank = (repeated.int() * 2 + (offered.abs() > limit).any(-1)).argsort(dim=1, stable=True)
    order = random_words(key, indices, count).argsort(dim=1, stable=True)
    return offered.take_along_dim(rank.gather(1, order)[..., None], dim=1), order.argmin(1)


def _window(
    key: int, indices: Tensor, dimensions: int, count: int, side: int
) -> tuple[Tensor, Tensor]:
    """Distinct places (N, C, D), of which any is as likely as another to be the answer's."""
    while side**dimensions < count:
        side += 1
    first = random_words(key + 1, indices, dimensions) % side
    return uniform_choices(key, indices, first, side, count)


def _around(answers: Tensor, places: Tensor, correct: Tensor) -> Tensor:
    return answers[:, None] + places - places.take_along_dim(correct[:, None, None], dim=1)
