"""`greedy_select` in plain PyTorch, one row of the kernel at a time and in float64."""

import math

import torch
from torch import Tensor

from gridood.ops import checks

COSINE, DOT, RBF = range(3)


def usable_vectors(vectors: Tensor, similarity: int, dtype: torch.dtype) -> Tensor:
    """(..., N): false for padding, and for vectors that cannot be squared in `dtype`."""
    low, high = (2.0**-1000, 2.0**1020) if dtype == torch.float64 else (2.0**-100, 2.0**124)
    squared = vectors.double().square().sum(-1)
    return (squared <= high) & (squared >= (0 if similarity == RBF else low))


def similarities(first: Tensor, second: Tensor, similarity: int, length_scale: float) -> Tensor:
    """(..., N, D) and (..., M, D) give (..., N, M). For cosine, both come normalised."""
    if similarity != RBF:
        return first @ second.mT
    distances = torch.cdist(first, second, compute_mode="donot_use_mm_for_euclid_dist")
    return (-0.5 * (distances / length_scale).square()).exp()


def _standardised(scores: Tensor, usable: Tensor) -> Tensor:
    count = usable.sum(-1, keepdim=True)
    # Measured from the largest, equal scores are exactly zero.
    top = scores.masked_fill(~usable, -math.inf).amax(-1, keepdim=True)
    shifted = torch.where(usable, scores - top, 0)
    centred = torch.where(usable, shifted - shifted.sum(-1, keepdim=True) / count, 0)
    deviation = (centred.square().sum(-1, keepdim=True) / count).sqrt()
    return torch.where(deviation > 0, centred / deviation, 0)


def _without_oldest(rows: Tensor, places: Tensor) -> Tensor:
    """Rotates the oldest pick's share of the Cholesky rows (..., W, N) into one row, and drops it.

    `places` (..., W) holds each row's item. The last row of the result is zero.
    """
    leaving, kept = rows[..., 0, :], []
    for r in range(1, rows.shape[-2]):
        row, place = rows[..., r, :], places[..., r, None]
        own, other = row.gather(-1, place), leaving.gather(-1, place)
        length = own.hypot(other)
        kept.append((own * row + other * leaving) / length)
        leaving = (own * leaving - other * row) / length
    return torch.stack([*kept, torch.zeros_like(leaving)], -2)


def greedy_select(
    features: Tensor,
    k: int,
    quality: Tensor | None = None,
    mask: Tensor | None = None,
    limits: Tensor | None = None,
    given: Tensor | None = None,
    diversity: float | None = None,
    similarity: int = COSINE,
    length_scale: float = 1.0,
    ridge: float = 0.0,
    relative_ridge: float = 0.0,
    window: int = 0,
) -> tuple[Tensor, Tensor]:
    settings = diversity, similarity, length_scale, ridge, relative_ridge, window
    dtype = checks.greedy_select(features, k, quality, mask, limits, given, *settings)
    *batch, size, _ = features.shape
    gains = features.new_full((*batch, k), -math.inf, dtype=dtype)
    indices = torch.full_like(gains, -1, dtype=torch.int64)
    if size == 0 or k == 0:
        return gains, indices

    x = features.detach().double()
    free = usable_vectors(x, similarity, dtype)
    free = free if mask is None else free & mask
    merit = x.new_zeros(free.shape) if quality is None else quality.detach().double()
    free = free & merit.isfinite()
    if diversity is None:
        merit = 2 * merit
    else:
        merit = _standardised(merit, free) * ((1 - diversity) / diversity if diversity else 1)

    # Given items follow the others, and are picked first.
    given_count = 0 if given is None else given.shape[-2]
    if given is not None:
        x = torch.cat([x, given.detach().double()], -2)
        free = torch.cat([free, usable_vectors(given, similarity, dtype)], -1)
    x = torch.where(free[..., None], x, 0)
    own = x.square().sum(-1) if similarity == DOT else x.new_ones(free.shape)
    if similarity == COSINE:
        x = x / torch.where(free, x.norm(dim=-1), 1)[..., None]
    ridges = (relative_ridge * own).clamp(min=ridge)
    diagonal = own + ridges

    steps = given_count + min(k, size)
    slides = 0 < window < steps
    slots = torch.arange(window if slides else steps, device=x.device)
    rows = x.new_zeros(*batch, len(slots), size + given_count)  # Cholesky rows of what repels
    places = indices.new_zeros(*batch, len(slots))
    repelling = indices.new_zeros(*batch, 1)
    running = torch.ones_like(repelling, dtype=torch.bool)
    for step in range(-given_count, min(k, size)):
        residual = (diagonal - rows.square().sum(-2)).maximum(ridges)
        noise = (32 + repelling // 2) * torch.finfo(dtype).eps * diagonal
        candidate = free if diversity == 0 else free & ((ridges > 0) | (residual > noise))
        if step < 0:
            pick = torch.full_like(repelling, size + given_count + step)
            taken = candidate.gather(-1, pick)
        else:
            gain = merit if diversity == 0 else merit + residual[..., :size].log()
            best, pick = gain.masked_fill(~candidate[..., :size], -math.inf).max(-1, keepdim=True)
            running = running & candidate.gather(-1, pick)
            taken = running = running if limits is None else running & (step < limits[..., None])
            here = torch.arange(k, device=x.device) == step
            gains = torch.where(taken & here, best.to(dtype), gains)
            indices = torch.where(taken & here, pick, indices)
        free = free.scatter(-1, pick, False)
        pivot = residual.gather(-1, pick).sqrt()
        picked = x.take_along_dim(pick[..., None], -2)
        explained = (rows.take_along_dim(pick[..., None], -1) * rows).sum(-2)
        row = (similarities(x, picked, similarity, length_scale)[..., 0] - explained) / pivot
        slot = taken & (slots == repelling)
        rows = torch.where(slot[..., None], row.scatter(-1, pick, pivot)[..., None, :], rows)
        places, repelling = torch.where(slot, pick, places), repelling + taken
        if slides:
            full = repelling == window
            rows = torch.where(full[..., None], _without_oldest(rows, places), rows)
            places = torch.where(full, places.roll(-1, -1), places)
            repelling = repelling - full.long()
    return gains, indices
