"""Wrong answers to put beside the right one: uniform ones, and three kinds that are harder.

Each policy takes (key, indices (N,), answers (N, D), ...) and gives choices (N, C, D) with the
index (N,) of the answer.
"""

import torch
from torch import Tensor

from gridood.ops.reach import MAX_COORDINATE
from gridood.tasks.problems import UNIFORM
from gridood.tasks.rng import random_words

NEAR, LATTICE, RELATION = "near", "lattice", "relation"
FOILS = (UNIFORM, NEAR, LATTICE, RELATION)
# The sum of two point numbers must fit in int64.
MAX_REGION_POINTS = 2**62


def points_from_numbers(numbers: Tensor, side: int, dimensions: int) -> Tensor:
    """The points of [0, side)^D that have these numbers: (...) -> (..., D)."""
    return torch.stack([numbers // side**axis % side for axis in range(dimensions)], dim=-1)


def uniform_choices(
    key: int, indices: Tensor, answers: Tensor, side: int, count: int
) -> tuple[Tensor, Tensor]:
    """Hide each answer (N, D) among distinct points of [0, side)^D: (N, count, D), (N,).

    A random set of distinct points is shifted, with wrap-around, until a random member lies on
    the answer. So if answers are uniform, the choices alone say nothing about which is right.
    """
    dimensions = answers.shape[-1]
    points = side**dimensions
    words = random_words(key, indices, count + 1)
    draws, correct = words[:, :count] % (points - count + 1), words[:, count] % count
    # Adding its rank to each draw parts the equal ones, with no loop of retries.
    order = draws.argsort(dim=1, stable=True)
    distinct = draws.scatter_add(
        1, order, torch.arange(count, device=order.device).expand_as(order)
    )
    answer = torch.stack([answers[:, axis] * side**axis for axis in range(dimensions)]).sum(0)
    shift = answer[:, None] - distinct.gather(1, correct[:, None])
    return points_from_numbers((distinct + shift) % points, side, dimensions), correct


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
    key: int, indices: Tensor, answers: Tensor, count: int, wrong: Tensor
) -> tuple[Tensor, Tensor]:
    """The first answers (N, W, D) of wrong relations that are distinct and within ±2^31.

    Near misses make up the number.
    """
    near, _ = near_choices(key + 1, indices, answers, count)
    offered = torch.cat((answers[:, None], wrong, near), dim=1)
    repeated = (offered[:, :, None] == offered[:, None]).all(-1).tril(-1).any(-1)
    too_far = (offered.abs() > MAX_COORDINATE).any(-1)
    rank = (repeated.int() * 2 + too_far).argsort(dim=1, stable=True)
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
