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
    """Symmetric matrices (G, P, P), with the negative eigenvalues of their correlations at zero."""
    deviations = covariance.diagonal(dim1=-2, dim2=-1).clamp(min=0).sqrt()
    values, vectors = torch.linalg.eigh(covariance / outer(deviations.where(deviations > 0, 1)))
    roots = deviations[..., None] * vectors * values.clamp(min=0).sqrt()[:, None]
    return roots @ roots.mT


def above_chance(products: Tensor) -> Tensor:
    """The semidefinite part of products (G, P, P) of two measurements that chance does not explain.

    Noise leaves eigenvalues of both signs, so the lowest shows how high those of chance reach.
    """
    values, vectors = torch.linalg.eigh((products + products.mT) / 2)
    chance = (-values[:, :1]).clamp(min=0)
    roots = vectors * values.where(values > chance, 0).sqrt()[:, None]
    return roots @ roots.mT


def scale_free_kernel(
    mean: Tensor, covariance: Tensor, threshold: float, noise: Tensor | None = None
) -> Tensor:
    """Each group's covariance (G, P, P), in units of `threshold` times its median variance.

    Louder features are scaled down to the median. Quieter ones are not scaled up, or units that
    have nearly died would count in full, and get gradients without bound. The covariance of the
    `noise` is taken off only then, or else a group of pure noise would be scaled back up.
    """
    variances = covariance.diagonal(dim1=-2, dim2=-1)
    varies = variances > (_ROUNDING * mean).square()
    variances = variances * varies
    # The median of those that vary, but never the largest of several: no one feature sets it.
    count = varies.sum(-1, keepdim=True)
    middle = torch.maximum((count - 1) // 2, (count > 1).long())
    median = variances.sort(descending=True).values.gather(-1, middle)
    units = torch.where(varies, torch.maximum(variances, median), 1)
    scales = outer(varies * units.rsqrt())
    if noise is None:
        return covariance * scales / threshold
    return above_chance((covariance - noise) * scales / threshold)


def untied(kernel: Tensor) -> Tensor:
    """Equal diagonal entries, moved just enough that rounding does not choose among them.

    The feature that is least like the others comes first, and after that the lowest index.
    """
    diagonal, size = kernel.diagonal(dim1=-2, dim2=-1), kernel.shape[-1]
    likeness = kernel.square().sum(-1) / diagonal.square().sum(-1, keepdim=True).clamp(min=1e-300)
    places = torch.arange(size, dtype=kernel.dtype, device=kernel.device)
    return kernel - torch.diag_embed(diagonal * (1e-8 * likeness + 1e-14 * places))


def greedy_gates(kernel: Tensor) -> tuple[Tensor, Tensor]:
    """Gates (G, P) of 0 or 1 that open each kernel's greedy MAP set, and its log-det (G,)."""
    gains, picks = ops.greedy_map_ex(kernel, kernel.shape[-1])
    # Dead features leave picks of -1, which add nothing to the first gate.
    gates = torch.zeros_like(gains).scatter_add(-1, picks.clamp(min=0), (gains > 0).to(gains.dtype))
    return gates, gains.clamp(min=0).sum(-1)
