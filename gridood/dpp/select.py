"""Greedy DPP selection straight from features, scores and masks."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from gridood._runtime.devices import memory_of
from gridood.dpp.arrays import Array, has_fixed_shapes, is_traced
from gridood.dpp.select_problem import Problem, checked_problem
from gridood.ops import native, torch_internals
from gridood.ops.greedy_select import greedy_select, greedy_select_ex
from gridood.ops.progress import watched
from gridood.ops.reference_select import COSINE, DOT, similarities, usable_vectors

Similarity = Literal["cosine", "dot", "rbf"]

# Multiply-adds, beyond which a call may take long enough that Ctrl-C must not wait for it.
_LONG_WORK = 5e9


class FeatureSelection(NamedTuple):
    """The result of `select_ex`.

    The fields are tensors without gradients, or NumPy arrays if the features were not a tensor.
    Where `select` would return fewer than k picks, all three are as much shorter.

    Attributes:
        gains: How much each pick added to log det L, of shape `(..., k)`. A gain is -inf where
            there is no pick. With `diversity=0`, the gains are the standardised scores.
        indices: The picks, of shape `(..., k)`, as `select` returns them.
        factor: The lower Cholesky factor of S + ridge over the picks, conditioned on `given`, of
            shape `(..., k, k)`. It leaves out the qualities, which could overflow. To get the
            factor of L, multiply each row by the quality of its pick. Rows without a pick are zero.
            With a window, the factor is `None`.
    """

    gains: Any
    indices: Any
    factor: Any


def select(
    features: Array,
    k: int | Array,
    *,
    query: Array | None = None,
    scores: Array | None = None,
    diversity: float = 0.5,
    log_quality: Array | None = None,
    similarity: Similarity = "cosine",
    length_scale: float | None = None,
    ridge: float | None = None,
    mask: Array | None = None,
    given: Array | None = None,
    window: int | None = None,
    max_k: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> Any:
    """Pick k items that score well and are unlike each other.

    Each pick is the item that most raises the determinant of L over the picks so far, where
    `L = diag(q) (S + ridge I) diag(q)`. Here q holds the items' qualities and S their similarities.
    This is greedy MAP inference in a determinantal point process. Ties go to the lowest index.
    The picks favour unusual items, so use `gridood.coreset` to choose data to label or train on.

    An item that is masked, or holds NaN or infinity, is never picked and affects no other item. The
    same goes for a vector of zeros, unless the similarity is `"rbf"`. An exact copy of a pick or of
    a given item is picked only when no other item is left, unless `diversity` is 0.

    Leading dimensions are a batch of separate lists. `k`, `query`, `scores`, `log_quality`, `mask`
    and `given` broadcast over that batch.

    Args:
        features: The embeddings of N items, of shape `(..., N, D)`, as a tensor, array or list.
            float16 and bfloat16 are read without a copy and summed in float32. Types of 8 bits are
            copied to float32, wider integers to float64, and strided input is copied once.
        k: How many items to pick, which may be 0 or more than N. An array of integers gives each
            list of the batch its own number.
        query: The embedding of a search query, of shape `(..., D)`, in place of `scores`. Each
            item's score is then its cosine to the query, whatever the `similarity`.
        scores: Each item's relevance on any scale, of shape `(..., N)`. They set the quality by
            `log q = z (1 - diversity) / (2 diversity)`, where z is the score standardised over the
            list's usable items. Padding scores, such as -1e4 among cosines, take no part in that,
            and their items come after the others.
        diversity: How far to favour variety over the scores. At 0 the picks are the k highest
            scores, and at 1 the scores are ignored.
        log_quality: log q itself, of shape `(..., N)`, in place of `scores`.
        similarity: `"cosine"`, `"dot"` or `"rbf"`. The last is
            `exp(-‖x - y‖² / (2 length_scale²))`.
        length_scale: The length scale of `"rbf"`. By default each list has its own, the median
            distance between its items.
        ridge: A small number added to the diagonal of S, which keeps the picks spread out once k
            exceeds the rank of S. The default is 1e-4 of each item's similarity to itself. A
            positive ridge is raised to at least 32 ε of that similarity, where ε is the machine
            epsilon of the sums. With 0, a list ends when the rank is used up.
        mask: Booleans of shape `(..., N)`, true where an item may be picked.
        given: The embeddings of items that you already have, of shape `(..., M, D)`, oldest first.
            They count as earlier picks, and may be among the N items too.
        window: If set, each pick has to differ only from the `window - 1` picks before it.
        max_k: When each list has its own k, the width of the result, which also caps every k. The
            default is the largest k. `torch.vmap` and CUDA graphs cannot read that value, so they
            need this argument.
        progress: A function that receives the number of picks made so far, over all lists. It is
            called at the end, and on the CPU also ten times a second. If it raises an exception,
            the selection stops.

    Returns:
        The int64 indices of the picks in the order chosen, of shape `(..., k)`. A single list
        that runs out of items is shorter than k. In a batch it ends in -1, and so it does in a call
        that is traced or captured in a CUDA graph. The result is a tensor if `features` is one, and
        otherwise a NumPy array.
    """
    settings = similarity, length_scale, ridge, mask, given, window, max_k
    problem = checked_problem(features, k, query, scores, diversity, log_quality, *settings)
    if is_single := problem.features.dim() == 2 and not is_traced():
        problem = _with_k_in_reach(problem)
    _, indices = _solve(greedy_select, problem, progress)
    if is_single:
        indices = _real_picks(indices)
    return indices if isinstance(features, Tensor) else indices.numpy()


def select_ex(
    features: Array,
    k: int | Array,
    *,
    query: Array | None = None,
    scores: Array | None = None,
    diversity: float = 0.5,
    log_quality: Array | None = None,
    similarity: Similarity = "cosine",
    length_scale: float | None = None,
    ridge: float | None = None,
    mask: Array | None = None,
    given: Array | None = None,
    window: int | None = None,
    max_k: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> FeatureSelection:
    """Pick items as `select` does, and also return their gains and their Cholesky factor.

    It takes the same arguments as `select`.
    """
    settings = similarity, length_scale, ridge, mask, given, window, max_k
    problem = checked_problem(features, k, query, scores, diversity, log_quality, *settings)
    if is_single := problem.features.dim() == 2 and not is_traced():
        problem = _with_k_in_reach(problem)
    if window is None and not torch.compiler.is_compiling():
        _expect_room_for_factor(problem)
    gains, indices, lengths = _solve(greedy_select_ex, problem, progress)
    if is_single:
        indices = _real_picks(indices)
        gains = gains[: len(indices)]
    factor = _factor(problem, indices, lengths).to(gains.dtype) if window is None else None
    if isinstance(features, Tensor):
        return FeatureSelection(gains, indices, factor)
    return FeatureSelection(
        gains.numpy(), indices.numpy(), None if factor is None else factor.numpy()
    )


def _with_k_in_reach(problem: Problem) -> Problem:
    features = problem.features
    size = features.shape[0]
    if (type(features) is Tensor and problem.k <= size) or has_fixed_shapes(features):
        return problem
    return problem._replace(k=min(problem.k, size))


def _real_picks(indices: Tensor) -> Tensor:
    is_quick_to_read = type(indices) is Tensor and indices.is_cpu and indices.numel() < 1000
    if (is_quick_to_read and -1 not in indices.tolist()) or has_fixed_shapes(indices):
        return indices
    return indices[: int(torch.count_nonzero(indices >= 0))]


def _solve(
    op: Callable[..., Sequence[Tensor]], problem: Problem, report: Callable[[int], object] | None
) -> Sequence[Tensor]:
    if report is not None and not callable(report):
        raise TypeError(f"progress must be a function of the number of picks, got {report!r}")
    if report is None and (torch.compiler.is_compiling() or not _is_long(problem)):
        return op(*problem)
    if _can_be_watched(problem.features):
        result = watched(functools.partial(op, *problem), report)
    else:
        result = op(*problem)
    if report is not None:
        report(int((result[1] >= 0).sum()))
    return result


def _is_long(problem: Problem) -> bool:
    *_, size, dims = problem.features.shape
    given = 0 if problem.given is None else problem.given.shape[-2]
    steps = given + min(problem.k, size)
    items = problem.features.numel() // dims + given
    return items * steps * (dims + steps) > _LONG_WORK


def _can_be_watched(features: Tensor) -> bool:
    """Another thread would see neither this one's transforms nor its tracing."""
    plain = type(features) is Tensor and features.is_cpu and not torch_internals.inside_transform()
    return plain and native.has_kernel("greedy_select", "cpu")


def _expect_room_for_factor(problem: Problem) -> None:
    *batch, size, _ = problem.features.shape
    side = min(problem.k, size) + (0 if problem.given is None else problem.given.shape[-2])
    needed = math.prod(batch) * 8 * (3 * side**2 + problem.k**2)
    device = problem.features.device
    if device.type != "meta" and needed > (installed := memory_of(device)):
        raise torch.OutOfMemoryError(
            f"select_ex: out of memory: the factor needs {needed / 1e9:.1f} GB, and {device} has"
            f" {installed / 1e9:.1f} GB. `select` makes no factor"
        )


def _factor(problem: Problem, indices: Tensor, lengths: Tensor) -> Tensor:
    """The picks' block of the float64 Cholesky factor over the given items and then the picks."""
    features, similarity = problem.features.detach(), problem.similarity
    width = indices.shape[-1]
    indices = indices[..., : features.shape[-2]]  # No pick comes later.
    present = indices >= 0
    places = indices.clamp(min=0)[..., None].expand(*indices.shape, features.shape[-1])
    x = features.gather(-2, places).double()
    if problem.given is not None:
        given = problem.given.detach()
        x = torch.cat([given.double(), x], -2)
        present = torch.cat([usable_vectors(given, similarity, given.dtype), present], -1)
    x = torch.where(present[..., None], x, 1)
    if similarity == COSINE:
        x = x / x.norm(dim=-1, keepdim=True)
    own = x.square().sum(-1) if similarity == DOT else torch.ones_like(x[..., 0])
    # Without a ridge, a trace of one lets given items repeat each other.
    ridges = (max(problem.relative_ridge, 1e-13) * own).clamp(min=problem.ridge)
    kernel = similarities(x, x, similarity, lengths)
    kernel = torch.where(present[..., None] & present[..., None, :], kernel, 0)
    factor = torch.linalg.cholesky_ex(kernel + torch.where(present, ridges, 1).diag_embed()).L
    first, beyond = x.shape[-2] - indices.shape[-1], width - indices.shape[-1]
    factor = torch.where(present[..., first:, None], factor[..., first:, first:], 0)
    return torch.nn.functional.pad(factor, (0, beyond, 0, beyond))
