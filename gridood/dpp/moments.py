"""The mean and covariance of grouped features, and the kernel that `DPPAttention` makes of them."""

import torch
from torch import Tensor

from gridood import ops

# A feature whose deviation is below this share of its mean varies by float32's rounding alone.
_ROUNDING = 1e-6


def batch_moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Rows (G, n, P) -> their mean (G, P) and biased covariance (G, P, P)."""
    mean = rows.mean(1)
    centred = rows - mean[:, None]
    return mean, centred.mT @ centred / rows.shape[1]


def outer(vectors: Tensor) -> Tensor:
    return vectors[..., :, None] * vectors[..., None, :]


def merged_moments(
    old: tuple[Tensor, Tensor], new: tuple[Tensor, Tensor], share: Tensor | float
) -> tuple[Tensor, Tensor]:
    """The moments of a mixture, of which the new rows are `share`."""
    shift = new[0] - old[0]
    covariance = old[1].lerp(new[1], share) + share * (1 - share) * outer(shift)
    return old[0].lerp(new[0], share), covariance


def nearest_semidefinite(covariance: Tensor) -> Tensor:
    """Symmetric matrices (G, P, P), with their negative eigenvalues raised to zero."""
    values, vectors = torch.linalg.eigh(covariance)
    roots = vectors * values.clamp(min=0).sqrt()[:, None]
    return roots @ roots.mT


def scale_free_kernel(mean: Tensor, covariance: Tensor, threshold: float) -> Tensor:
    """Each group's covariance (G, P, P), in units of `threshold` times its typical variance."""
    varies = covariance.diagonal(dim1=-2, dim2=-1) > (_ROUNDING * mean).square()
    covariance = covariance * outer(varies)
    variances = covariance.diagonal(dim1=-2, dim2=-1)
    # Weighted by the variances themselves, so that dead features and padding do not lower it.
    total, squares = variances.sum(-1), variances.square().sum(-1)
    factor = total / (threshold * torch.where(squares > 0, squares, 1))
    return covariance * factor[:, None, None]


def greedy_gates(kernel: Tensor) -> tuple[Tensor, Tensor]:
    """Gates (G, P) of 0 or 1 that open each kernel's greedy MAP set, and its log-det (G,)."""
    gains, picks = ops.greedy_map_ex(kernel, kernel.shape[-1])
    # Dead features leave picks of -1, which add nothing to the first gate.
    gates = torch.zeros_like(gains).scatter_add(-1, picks.clamp(min=0), (gains > 0).to(gains.dtype))
    return gates, gains.clamp(min=0).sum(-1)
