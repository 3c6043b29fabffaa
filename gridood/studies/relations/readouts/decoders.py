"""From phases that were predicted in many bands to a point, or to a whole number on a line."""

import math

import torch
from torch import Tensor

from gridood.codes.warps import phasors

_RIDGE = 1e-6
_BEAM = 8
# A band judges an interval by its middle once its period is this many times as long.
_PERIODS = 4


def decode_point(
    predicted: Tensor, stretches: Tensor, waves: Tensor, takes_zero: Tensor
) -> tuple[Tensor, Tensor]:
    """Phasors (J, N, K, 2) of waves (K, D) times stretches (J, N), coarsest first.

    `takes_zero` (N,) marks the rows whose coordinates may be -inf.

    Returns coordinates (N, D), and a confidence (N,): 1 less the largest root-mean-square
    distance, over the bands, between the phasors predicted and those of the coordinates.
    """
    angles = torch.atan2(predicted[..., 1], predicted[..., 0])
    strength = predicted.square().sum(-1).mean(0)  # (N, K)
    weighted = (waves / waves[0].norm()).T * strength[:, None]  # (N, D, K)
    normal = weighted @ waves + _RIDGE * waves[0].norm() * torch.eye(waves.shape[1]).to(waves)
    least_squares = torch.linalg.solve_ex(normal, weighted).result

    estimate = waves.new_zeros(len(strength), waves.shape[1])
    for stretch, angle in zip(stretches[..., None], angles, strict=True):
        error = (angle - estimate * stretch @ waves.T + math.pi) % math.tau - math.pi
        estimate = estimate + (least_squares @ error[..., None])[..., 0] / stretch
    # An axis whose waves are all silent is at -inf.
    loudest = (strength[..., None] * (waves != 0)).amax(1)
    estimate = estimate.masked_fill((loudest < 0.25) & takes_zero[:, None], -math.inf)

    misses = (predicted - phasors(estimate * stretches[..., None], waves)).square().sum(-1)
    return estimate, (1 - misses.mean(-1).sqrt().amax(0)).clamp(min=0).nan_to_num().float()


def whole(coordinates: Tensor) -> Tensor:
    return coordinates.nan_to_num().clamp(-(2**53), 2**53).round().long()


def agreement(phasors: Tensor, frequencies: Tensor, values: Tensor) -> Tensor:
    """Phasors (N, J, 2) at frequencies (J,), and float64 values (N, C) -> scores (N, C)."""
    angles = math.tau * (values[..., None] * frequencies).frac()
    return (angles.cos() * phasors[:, None, :, 0] + angles.sin() * phasors[:, None, :, 1]).sum(-1)


def decode_whole_number(phasors: Tensor, frequencies: Tensor, reach: Tensor) -> Tensor:
    """(N, 1), each within its ±reach (N,). A beam search halves intervals, from coarse to fine.

    Several intervals are kept, so finer bands can overrule a coarse one that is wrong.
    """
    if not len(reach):
        return reach.new_empty(0, 1, dtype=torch.int64)
    width = 2 ** math.ceil(math.log2(float(reach.max()) + 1))
    starts = reach.new_tensor([-width, 0]).expand(len(reach), 2)
    while width > 1:
        width //= 2
        starts = torch.cat((starts, starts + width), dim=1)
        judges = frequencies * width * _PERIODS <= (1 if width > 1 else math.inf)
        middles = starts + (width - 1) / 2
        scores = agreement(phasors[:, judges], frequencies[judges], middles)
        # Where no band can tell them apart, the smaller numbers are kept.
        scores = scores - 1e-6 * (middles - 0.25).abs() / reach[:, None]
        outside = (starts > reach[:, None]) | (starts + width <= -reach[:, None])
        kept = scores.masked_fill(outside, -math.inf).topk(min(_BEAM, starts.shape[1])).indices
        starts = starts.gather(1, kept)
    return starts[:, :1].long()
