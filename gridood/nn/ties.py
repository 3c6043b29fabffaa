"""The one rule for tied scores, by which nothing is gained from the order of the choices."""

import math

import torch
from torch import Tensor

from gridood.tasks.rng import hash_rows

# A matrix product rounds a row by its place in the batch, which moves a score by a few of these.
_ROUNDINGS = 16


def best(scores: Tensor) -> Tensor:
    """Which of the scores (N, C) are the highest, to within rounding. NaN is the lowest."""
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    scores = scores.nan_to_num(nan=torch.finfo(scores.dtype).min)
    top = scores.amax(-1, keepdim=True)
    rounding = _ROUNDINGS * torch.finfo(scores.dtype).eps
    return scores >= top.sub(top.abs().clamp(min=1), alpha=rounding)


def credit(scores: Tensor, correct: Tensor, choices: Tensor | None = None) -> Tensor:
    """The accuracy (N,) of each problem: 1 / k where the answer is among k that tie, or else 0.

    Given the choices (N, C, D), a point that is offered twice counts as one choice.
    """
    tied = counted = best(scores).T  # (C, N)
    if choices is not None:
        # The problems go last, since a CPU is slow over short rows.
        points = choices.permute(2, 1, 0).contiguous()
        same = (points[:, :, None] == points[:, None]).all(0)  # (C, C, N)
        tied = (same & tied.contiguous()).any(1)
        earlier = same.new_ones(same.shape[:2]).tril(-1)
        counted = tied > (same & earlier[..., None]).any(1)  # and no repeat of an earlier choice
    return tied.gather(0, correct[None])[0].double() / counted.sum(0)


def pick(scores: Tensor, choices: Tensor) -> Tensor:
    """The index (N,) of the best of the choices (N, C, D). A tie goes by the points themselves."""
    return _lots(choices).masked_fill(~best(scores), -1).argmax(-1)


def own_order(choices: Tensor) -> Tensor:
    """Indices (N, C) that put the same choices in the same order, however they were listed."""
    # Any fixed order will do, and one along a slanted line costs a GPU the fewest launches.
    axes = choices.shape[-1]
    slant = torch.logspace(0, 1, axes, math.pi, dtype=torch.float64, device=choices.device)
    return (choices * slant).sum(-1).argsort(dim=-1, stable=True)


def _lots(choices: Tensor) -> Tensor:
    """A number (N, C), 0 or more, for each choice. It favours no direction in space."""
    bits = (choices.double() + 0.0).flatten(0, 1).view(torch.int64)  # -0.0 becomes 0.0
    return hash_rows(0, bits).view(choices.shape[:2])
