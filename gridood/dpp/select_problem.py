"""Checks the arguments of `select`, and turns them into those of the op under it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gridood.dpp.arrays import Array, has_fixed_shapes, is_traced, over_batch, real_tensor
from gridood.ops import torch_internals
from gridood.ops.checks import whole_number

SIMILARITIES = ("cosine", "dot", "rbf")
DEFAULT_RIDGE = 1e-4  # as a share of each item's similarity to itself
_FULL_FLOATS = (torch.float32, torch.float64)
# Made once, since building a union takes a noticeable share of a small call.
_NUMBERS = (int, float, np.number, torch.SymFloat, torch.SymInt)
_ARRAYS = (Tensor, np.ndarray, list, tuple)
# How many numbers of the features are worked on at a time. On the CPU, they fit in the cache.
_CPU_STEP, _GPU_STEP = 2**18, 2**26


class Problem(NamedTuple):
    """The arguments of `greedy_select`."""

    features: Tensor
    k: int
    quality: Tensor | None
    mask: Tensor | None
    limits: Tensor | None
    given: Tensor | None
    diversity: float | None
    similarity: int
    length_scale: float | None
    ridge: float
    relative_ridge: float
    window: int


def checked_problem(
    features: Array,
    k: int | Array,
    query: Array | None,
    scores: Array | None,
    diversity: float,
    log_quality: Array | None,
    similarity: str,
    length_scale: float | None,
    ridge: float | None,
    mask: Array | None,
    given: Array | None,
    window: int | None,
    max_k: int | None,
) -> Problem:
    if scores is not None and log_quality is not None:
        raise ValueError("pass scores or log_quality, not both")
    if query is not None and (scores is not None or log_quality is not None):
        raise ValueError("query sets the scores, so pass it without scores or log_quality")
    has_scores = scores is not None or query is not None
    if not 0 <= _number("diversity", diversity) <= 1:
        raise ValueError(f"diversity must be from 0 to 1, got {diversity}")
    if not has_scores and diversity != 0.5 and (diversity != 1 or log_quality is not None):
        raise ValueError(f"diversity={diversity} weighs scores, but there are no scores or query")
    if similarity not in SIMILARITIES:
        raise ValueError(f"similarity must be 'cosine', 'dot' or 'rbf', got {similarity!r}")
    if length_scale is not None and not 0 < _number("length_scale", length_scale) < math.inf:
        raise ValueError(f"length_scale must be finite and above 0, got {length_scale}")
    if length_scale is not None and similarity != "rbf":
        raise ValueError(f"length_scale is for similarity='rbf', not for {similarity!r}")
    if ridge is not None and not 0 <= _number("ridge", ridge) < math.inf:
        raise ValueError(f"ridge must be finite and at least 0, got {ridge}")

    x = real_tensor("features", features, None)
    asked = None if query is None else real_tensor("query", query, x)
    shown = None if given is None else real_tensor("given", given, x)
    if x.shape in ((0,), (0, 0)):  # No items, as from a search that found nothing.
        x = x.reshape(0, _width_of_others(asked, shown))
    shape = x.shape
    if len(shape) < 2 or shape[-1] == 0:
        raise ValueError(f"features must have shape (..., N, D) with D above 0, got {tuple(shape)}")
    if x.element_size() == 1:
        x = x.float()
    elif not x.is_floating_point():
        x = x.double()
    wide = torch.float64 if x.dtype == torch.float64 else torch.float32

    name, values = ("log_quality", log_quality) if scores is None else ("scores", scores)
    quality = allowed = None
    if values is not None:
        quality = over_batch(name, real_tensor(name, values, x), shape[:-1], "(..., N)", 1)
        if quality.dtype not in _FULL_FLOATS:
            quality = quality.float() if quality.is_floating_point() else quality.double()
    if asked is not None:
        quality = _cosines(x, asked, wide)
    if mask is not None:
        allowed = over_batch("mask", real_tensor("mask", mask, x), shape[:-1], "(..., N)", 1)
        if shape[-2] == 0:  # An empty list has no dtype of its own.
            allowed = allowed.bool()
        if allowed.dtype != torch.bool:
            raise TypeError(
                f"mask must be bool, true where an item may be picked, got {allowed.dtype}"
            )
    if shown is not None:
        if shown.shape == (0,):  # An empty list, as on a feed's first page.
            shown = shown.view(0, shape[-1])
        count = shown.shape[-2] if shown.dim() > 1 else 1
        shown = over_batch("given", shown, (*shape[:-2], count, shape[-1]), "(..., M, D)", 2)
        if shown.dtype != x.dtype and shown.is_floating_point() and shown.numel() and x.numel():
            shown = _as_among_features(shown, x)
        shown = shown.to(wide)

    width, limits = _counts(k, max_k, x)
    # A ridge that rounding would swallow is raised until it counts.
    share = DEFAULT_RIDGE if ridge is None else 32 * torch.finfo(wide).eps if ridge > 0 else 0.0
    return Problem(
        x,
        width,
        quality,
        allowed,
        limits,
        shown,
        float(diversity) if has_scores else None,
        SIMILARITIES.index(similarity),
        None if length_scale is None else float(length_scale),
        0.0 if ridge is None else float(ridge),
        share,
        0 if window is None else whole_number("window", window, least=1),
    )


def _width_of_others(query: Tensor | None, given: Tensor | None) -> int:
    if query is not None and query.dim() > 0:
        return query.shape[-1]
    return 1 if given is None or given.dim() < 2 else given.shape[-1]


def _cosines(features: Tensor, query: Tensor, dtype: torch.dtype) -> Tensor:
    """(..., N, D), (..., D) -> (..., N). A vector of zeros gets 0."""
    *batch, _, dims = features.shape
    query = over_batch("query", query.detach().double(), (*batch, dims), "(..., D)", 1)
    length = torch.linalg.vector_norm(query, dim=-1, keepdim=True)
    _expect_direction(length)
    direction = (query / length).to(dtype).unsqueeze(-2)
    shortest = torch.finfo(dtype).tiny ** 0.5

    def cosines(rows: Tensor) -> Tensor:
        rows = rows.to(dtype)
        lengths = torch.linalg.vector_norm(rows, dim=-1).clamp(min=shortest)
        # A matrix product would round copies of an item differently, and obey autocast and TF32.
        return (rows * direction).sum(-1) / lengths

    return _for_each_item(cosines, features)


def _as_among_features(given: Tensor, features: Tensor) -> Tensor:
    """Replaces each given row that is an item, but for its dtype's rounding, by that item."""
    is_finer = torch.finfo(given.dtype).eps < torch.finfo(features.dtype).eps
    coarser = features.dtype if is_finer else given.dtype
    weights = torch.arange(features.shape[-1], dtype=torch.float64, device=features.device).cos()

    def keys(rows: Tensor) -> Tensor:
        return (rows.to(coarser).double() * weights).sum(-1).nan_to_num()

    ordered, order = _for_each_item(keys, features).sort()
    places = torch.searchsorted(ordered, keys(given)).clamp(max=features.shape[-2] - 1)
    items = features.gather(-2, order.gather(-1, places)[..., None].expand(given.shape))
    is_item = (items.to(coarser) == given.to(coarser)).all(-1, keepdim=True)
    return torch.where(is_item, items.double(), given.double())


def _for_each_item(measure: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    """(..., N, D) -> (..., N), in steps, so that no copy of all the features is made."""
    features = features.detach()
    step = _CPU_STEP if features.is_cpu else _GPU_STEP
    if is_traced() or features.numel() <= step:
        return measure(features)
    parts = features.split(max(1, step * features.shape[-2] // features.numel()), -2)
    return torch.cat([measure(part) for part in parts], -1)


def _expect_direction(lengths: Tensor) -> None:
    if not lengths.is_cpu or is_traced() or has_fixed_shapes(lengths):
        return
    for row, length in enumerate(lengths.flatten().tolist()):
        if not 0 < length < math.inf:
            name = "query" if lengths.dim() == 1 else f"query {row} of the batch"
            fault = "is all zeros" if length == 0 else "holds NaN or infinity"
            raise ValueError(f"{name} {fault}, so no item has a cosine to it")


def _number(name: str, value: Any) -> Any:
    if isinstance(value, _NUMBERS):
        return value
    if isinstance(value, Tensor | np.ndarray) and math.prod(value.shape) == 1:
        return value
    raise TypeError(f"{name} must be one number, the same for every row, got {value!r:.60}")


def _counts(k: Any, max_k: int | None, features: Tensor) -> tuple[int, Tensor | None]:
    """The width of the result, and each row's k if they have their own."""
    if not isinstance(k, _ARRAYS):
        if max_k is not None:
            raise ValueError("max_k is for a k with a number for each row, but k is one number")
        return whole_number("k", k, least=0), None
    limits = real_tensor("k", k, None)
    if limits.is_floating_point() or limits.dtype == torch.bool:
        raise TypeError(f"k must hold integers, got {limits.dtype}")
    limits = limits.long()
    traced = torch.compiler.is_compiling() or torch_internals.inside_transform()
    if limits.is_cpu and not traced and (limits < 0).any():
        raise ValueError(f"k must be at least 0, got {int(limits.min())}")
    if max_k is not None:
        width = whole_number("max_k", max_k, least=0)
    else:
        width = limits.max().item() if limits.numel() else 0  # type: ignore[assignment]
    return width, over_batch("k", limits.to(features.device), features.shape[:-2], "(...)", 0)
