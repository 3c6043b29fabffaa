"""`greedy_select` in plain PyTorch, one row of the kernel at a time and in float64."""

import math
from typing import Any

import torch
from torch import Tensor

from gridood.ops import checks

COSINE, DOT, RBF = range(3)
# As in csrc/greedy_select/args.h and weighing.h, which give the rules.
_SAMPLE_SIZE = 64
_PADDING_GAP, _PINNED_RATIO, _SET_APART = 20, 1e6, 1e6


def usable_vectors(vectors: Tensor, similarity: int, dtype: torch.dtype) -> Tensor:
    """(..., N): false for padding, and for vectors that cannot be squared in `dtype`."""
    low, high = (2.0**-1000, 2.0**1020) if dtype == torch.float64 else (2.0**-100, 2.0**124)
    squared = vectors.double().square().sum(-1)
    return (squared <= high) & (squared >= (0 if similarity == RBF else low))


def similarities(first: Tensor, second: Tensor, similarity: int, lengths: Tensor) -> Tensor:
    """(..., N, D), (..., M, D) and length scales (...) give (..., N, M). Cosine needs unit rows."""
    if similarity != RBF:
        return first @ second.mT
    distances = torch.cdist(first, second, compute_mode="donot_use_mm_for_euclid_dist")
    return (-0.5 * (distances / lengths[..., None, None]).square()).exp()


def _standardised(scores: Tensor, usable: Tensor) -> Tensor:
    count = usable.sum(-1, keepdim=True)
    # Measured from the largest, equal scores are exactly zero.
    top = scores.masked_fill(~usable, -math.inf).amax(-1, keepdim=True)
    shifted = torch.where(usable, scores / 2 - top / 2, 0)
    shifted = shifted / (-shifted.amin(-1, keepdim=True)).clamp(min=1e-300)  # No square overflows.
    centred = torch.where(usable, shifted - shifted.sum(-1, keepdim=True) / count, 0)
    deviation = (centred.square().sum(-1, keepdim=True) / count).sqrt()
    return torch.where(deviation > 0, centred / deviation, 0)


def _pinned(scores: Tensor, usable: Tensor) -> Tensor:
    top = scores.masked_fill(~usable, -math.inf).amax(-1, keepdim=True)
    rest = usable & (scores < top)
    second = scores.masked_fill(~rest, -math.inf).amax(-1, keepdim=True)
    rest_varies = (rest & (scores < second)).any(-1, keepdim=True)
    return usable & ~rest & rest_varies & (top > _PINNED_RATIO * second.abs().clamp(min=1))


def _unpadded(scores: Tensor, usable: Tensor) -> Tensor:
    """The usable items above the highest gap that has only padding below it."""
    falling = scores.masked_fill(~usable, -math.inf).sort(descending=True).values
    top, below = (
        falling[..., :1],
        torch.nn.functional.pad(falling[..., 1:], (0, 1), value=-math.inf),
    )
    bottom = scores.masked_fill(~usable, math.inf).amin(-1, keepdim=True)
    above = torch.arange(1, scores.shape[-1] + 1, device=scores.device)
    width = top - falling
    width_is_known = (above >= 8) & (width > 0)
    is_huge = below < -4 * top.abs().maximum(falling.abs()).clamp(min=20)
    is_made_up = (below == below.floor()) | (below < -999)
    is_minority = 2 * above > usable.sum(-1, keepdim=True)
    is_filler = is_made_up & (below == bottom) & ((below < 0) | is_minority)
    signs = width_is_known.int() + is_huge.int() + is_filler.int()
    pads = (falling - below > _PADDING_GAP * width) & (signs >= 2)
    return usable & (scores >= falling.masked_fill(~pads, -math.inf).amax(-1, keepdim=True))


def _lifts(scores: Tensor, usable: Tensor, diversity: float) -> tuple[Tensor, Tensor]:
    """2 log q, and whether each score is padding."""
    pinned = _pinned(scores, usable)
    ordinary = _unpadded(scores, _unpadded(scores, usable & ~pinned))
    weight = min((1 - diversity) / diversity, 1e30) if diversity else 1
    apart = (2 * pinned.double() - 1) * (_SET_APART * max(weight, 1))
    others = weight * _standardised(scores, usable) + apart
    lifts = torch.where(ordinary, weight * _standardised(scores, ordinary), others)
    return lifts, usable & ~ordinary & ~pinned


def _distinct(x: Tensor, wanted: Tensor) -> Tensor:
    """(..., N): the wanted rows of x that equal no earlier wanted row."""
    # Integer sums wrap around, so equal rows get equal keys, and sort next to each other.
    keys = torch.where(x == 0, 0, x).view(torch.int64) + torch.arange(x.shape[-1], device=x.device)
    for _ in range(3):
        keys = (keys ^ (keys >> 31)) * 0x2545F4914F6CDD1D
    keys, order = keys.sum(-1).masked_fill(~wanted, -1).sort(stable=True)
    first = torch.nn.functional.pad(keys.diff() != 0, (1, 0), value=True)
    return wanted & torch.zeros_like(wanted).scatter(-1, order, first)


def _median_distance(x: Tensor, wanted: Tensor) -> Tensor:
    ranks = _distinct(x, wanted).cumsum(-1)
    count, j = ranks[..., -1:], torch.arange(_SAMPLE_SIZE, device=x.device)
    first, end = j * count // _SAMPLE_SIZE, (j + 1) * count // _SAMPLE_SIZE
    places = first + (end - first) * (j * j * 40503 % 65536) // 65536
    items = torch.searchsorted(ranks, places + 1).clamp(max=x.shape[-2] - 1)
    sample, exists = x.take_along_dim(items[..., None], -2), end > first
    distances = torch.cdist(sample, sample, compute_mode="donot_use_mm_for_euclid_dist")
    is_pair = exists[..., None] & exists[..., None, :] & (j[:, None] < j)
    median = distances.masked_fill(~is_pair, math.nan).flatten(-2).nanmedian(-1).values
    return torch.where(median > 0, median, 1)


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


def greedy_select(*args: Any, **settings: Any) -> tuple[Tensor, Tensor]:
    return greedy_select_ex(*args, **settings)[:2]


def greedy_select_ex(
    features: Tensor,
    k: int,
    quality: Tensor | None = None,
    mask: Tensor | None = None,
    limits: Tensor | None = None,
    given: Tensor | None = None,
    diversity: float | None = None,
    similarity: int = COSINE,
    length_scale: float | None = None,
    ridge: float = 0.0,
    relative_ridge: float = 0.0,
    window: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    settings = diversity, similarity, length_scale, ridge, relative_ridge, window
    dtype = checks.greedy_select(features, k, quality, mask, limits, given, *settings)
    *batch, size, _ = features.shape
    gains = features.new_full((*batch, k), -math.inf, dtype=dtype)
    indices = torch.full_like(gains, -1, dtype=torch.int64)
    lengths = gains.new_full(batch, length_scale or 1, dtype=torch.float64)
    if size == 0 or k == 0:
        return gains, indices, lengths

    x = features.detach().double()
    free = usable_vectors(x, similarity, dtype)
    free = free if mask is None else free & mask
    merit = x.new_zeros(free.shape) if quality is None else quality.detach().double()
    free = free & merit.isfinite()
    scores, padded = merit, torch.zeros_like(free)
    if diversity is None:
        merit = (2 * merit).clamp(-1e300, 1e300)
    else:
        merit, padded = _lifts(scores, free, diversity)
    if similarity == RBF and length_scale is None:
        lengths = _median_distance(x, free & ~padded)

    # Given items follow the others, and are picked first.
    given_count = 0 if given is None else given.shape[-2]
    if given is not None:
        x = torch.cat([x, given.detach().double()], -2)
        free = torch.cat([free, usable_vectors(given, similarity, dtype)], -1)
    x = originals = torch.where(free[..., None], x, 0)
    is_copy = torch.zeros_like(free[..., :size])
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
    largest = 2.0**1022 if dtype == torch.float64 else 2.0**126
    for step in range(-given_count, min(k, size)):
        residual = (diagonal - rows.square().sum(-2)).maximum(ridges)
        noise = (32 + repelling // 2) * torch.finfo(dtype).eps * diagonal
        candidate = free if diversity == 0 else free & ((ridges > 0) | (residual > noise))
        if step < 0:
            pick = torch.full_like(repelling, size + given_count + step)
            taken, seen = candidate.gather(-1, pick), free.gather(-1, pick)
        else:
            gain = merit if diversity == 0 else merit + residual[..., :size].log()
            novel = candidate[..., :size] & ~is_copy
            competing = torch.where(novel.any(-1, keepdim=True), novel, candidate[..., :size])
            order = scores if diversity == 0 else gain
            pick = order.masked_fill(~competing, -math.inf).argmax(-1, keepdim=True)
            best = gain.gather(-1, pick).clamp(-largest, largest)
            running = running & candidate.gather(-1, pick)
            running = running if limits is None else running & (step < limits[..., None])
            taken = seen = running
            here = torch.arange(k, device=x.device) == step
            gains = torch.where(taken & here, best.to(dtype), gains)
            indices = torch.where(taken & here, pick, indices)
        free = free.scatter(-1, pick, False)
        if diversity != 0:
            equal = originals[..., :size, :] == originals.take_along_dim(pick[..., None], -2)
            is_copy = is_copy | (seen & equal.all(-1))
        pivot = residual.gather(-1, pick).sqrt()
        picked = x.take_along_dim(pick[..., None], -2)
        explained = (rows.take_along_dim(pick[..., None], -1) * rows).sum(-2)
        row = (similarities(x, picked, similarity, lengths)[..., 0] - explained) / pivot
        slot = taken & (slots == repelling)
        rows = torch.where(slot[..., None], row.scatter(-1, pick, pivot)[..., None, :], rows)
        places, repelling = torch.where(slot, pick, places), repelling + taken
        if slides:
            full = repelling == window
            rows = torch.where(full[..., None], _without_oldest(rows, places), rows)
            places = torch.where(full, places.roll(-1, -1), places)
            repelling = repelling - full.long()
    return gains, indices, lengths
