"""Wrong answers to put beside the right one."""

import torch
from torch import Tensor

from gridood.tasks.counter import random_words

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
