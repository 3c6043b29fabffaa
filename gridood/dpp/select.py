"""Greedy DPP selection straight from features, scores and masks."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from gridood._runtime.columns import stacked
from gridood._runtime.devices import memory_of
from gridood.ops import native, torch_internals
from gridood.ops.checks import whole_number
from gridood.ops.greedy_select import greedy_select, greedy_select_ex
from gridood.ops.progress import watched
from gridood.ops.reference_select import COSINE, DOT, similarities, usable_vectors

Array = Tensor | np.ndarray | Sequence[Any]
Similarity = Literal["cosine", "dot", "rbf"]

SIMILARITIES = ("cosine", "dot", "rbf")
DEFAULT_RIDGE = 1e-4  # as a share of each item's similarity to itself
_FULL_FLOATS = (torch.float32, torch.float64)
# Made once, since building a union takes a noticeable share of a small call.
_NUMBERS = (int, float, np.number, torch.SymFloat, torch.SymInt)
_ARRAYS = (Tensor, np.ndarray, list, tuple)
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


class _Problem(NamedTuple):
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


def select(
    features: Array,
    k: int | Array,
    *,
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

    An item that is masked, or holds NaN or infinity, is never picked and affects no other item. The
    same goes for a vector of zeros, unless the similarity is `"rbf"`. An exact copy of a pick or of
    a given item is picked only when no other item is left, unless `diversity` is 0.

    Leading dimensions are a batch of separate lists. `k`, `scores`, `log_quality`, `mask` and
    `given` broadcast over that batch.

    Args:
        features: The embeddings of N items, of shape `(..., N, D)`, as a tensor, array or list.
            float16 and bfloat16 are read without a copy and summed in float32. Types of 8 bits are
            copied to float32, wider integers to float64, and strided input is copied once.
        k: How many items to pick, which may be 0 or more than N. An array of integers gives each
            list of the batch its own number.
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
    problem = _problem(features, k, scores, diversity, log_quality, *settings)
    if is_single := _is_single_list(problem.features):
        problem = _with_k_in_reach(problem)
    _, indices = _solve(greedy_select, problem, progress)
    if is_single:
        indices = _real_picks(indices)
    return indices if isinstance(features, Tensor) else indices.numpy()


def select_ex(
    features: Array,
    k: int | Array,
    *,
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
    problem = _problem(features, k, scores, diversity, log_quality, *settings)
    if is_single := _is_single_list(problem.features):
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


def _problem(
    features: Array,
    k: int | Array,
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
) -> _Problem:
    if scores is not None and log_quality is not None:
        raise ValueError("pass scores or log_quality, not both")
    if not 0 <= _number("diversity", diversity) <= 1:
        raise ValueError(f"diversity must be from 0 to 1, got {diversity}")
    if scores is None and diversity != 0.5 and (diversity != 1 or log_quality is not None):
        raise ValueError(f"diversity={diversity} weighs scores, but there are no scores")
    if similarity not in SIMILARITIES:
        raise ValueError(f"similarity must be 'cosine', 'dot' or 'rbf', got {similarity!r}")
    if length_scale is not None and not 0 < _number("length_scale", length_scale) < math.inf:
        raise ValueError(f"length_scale must be finite and above 0, got {length_scale}")
    if length_scale is not None and similarity != "rbf":
        raise ValueError(f"length_scale is for similarity='rbf', not for {similarity!r}")
    if ridge is not None and not 0 <= _number("ridge", ridge) < math.inf:
        raise ValueError(f"ridge must be finite and at least 0, got {ridge}")

    x = _real_tensor("features", features, None)
    shown = None if given is None else _real_tensor("given", given, x)
    if x.shape in ((0,), (0, 0)):  # No items, as from a search that found nothing.
        x = x.reshape(0, 1 if shown is None or shown.dim() < 2 else shown.shape[-1])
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
        quality = _spread(name, _real_tensor(name, values, x), shape[:-1], "(..., N)", 1)
        if quality.dtype not in _FULL_FLOATS:
            quality = quality.float() if quality.is_floating_point() else quality.double()
    if mask is not None:
        allowed = _spread("mask", _real_tensor("mask", mask, x), shape[:-1], "(..., N)", 1)
        if shape[-2] == 0:  # An empty list has no dtype of its own.
            allowed = allowed.bool()
        if allowed.dtype != torch.bool:
            raise TypeError(
                f"mask must be bool, true where an item may be picked, got {allowed.dtype}"
            )
    if shown is not None:
        shown = shown.to(wide)
        if shown.shape == (0,):  # An empty list, as on a feed's first page.
            shown = shown.view(0, shape[-1])
        count = shown.shape[-2] if shown.dim() > 1 else 1
        shown = _spread("given", shown, (*shape[:-2], count, shape[-1]), "(..., M, D)", 2)

    width, limits = _counts(k, max_k, x)
    # A ridge that rounding would swallow is raised until it counts.
    share = DEFAULT_RIDGE if ridge is None else 32 * torch.finfo(wide).eps if ridge > 0 else 0.0
    return _Problem(
        x,
        width,
        quality,
        allowed,
        limits,
        shown,
        None if scores is None else float(diversity),
        SIMILARITIES.index(similarity),
        None if length_scale is None else float(length_scale),
        0.0 if ridge is None else float(ridge),
        share,
        0 if window is None else whole_number("window", window, least=1),
    )


def _real_tensor(name: str, values: Any, features: Tensor | None) -> Tensor:
    """Shares an array's memory where torch can. Arrays and lists follow the features' device."""
    if isinstance(values, Tensor):
        if values.is_complex() or values.layout != torch.strided or values.is_nested:
            raise TypeError(f"{name} must be a dense tensor of real numbers")
        if features is not None and values.device != features.device:
            raise ValueError(
                f"{name} must be on {features.device} like features, got {values.device}"
            )
        return values
    if not torch.compiler.is_compiling():
        tensor = _from_array(name, values)
    elif (tensor := torch.as_tensor(values)).is_floating_point() and isinstance(values, Sequence):
        tensor = torch.as_tensor(values, dtype=torch.float64)  # As NumPy reads Python's floats.
    return tensor if features is None or features.is_cpu else tensor.to(features.device)


def _from_array(name: str, values: Any) -> Tensor:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular: pad it, and pass a mask") from error
    if isinstance(values, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array: pass its data, and say what is valid in mask")
    if array.dtype == object and array.ndim and name in ("features", "given"):
        array = stacked(name, array)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise TypeError(f"{name} must hold real numbers of up to 64 bits, got {array.dtype}")
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned and array.dtype.isnative):
        return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))
    # A view makes the strides of dimensions of size 1 regular, where they could be negative.
    array = array.reshape(-1).reshape(array.shape) if array.size > 1 else array.copy()
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "The given NumPy array is not writable"
        )  # It is only read.
        return torch.from_numpy(array)


def _spread(name: str, tensor: Tensor, shape: Sequence[int], form: str, own_dims: int) -> Tensor:
    """Broadcasts over the batch. The last `own_dims` sizes must be right as they are."""
    if tensor.shape == shape:
        return tensor
    fits = own_dims <= tensor.dim() <= len(shape)
    for place, (got, wanted) in enumerate(zip(tensor.shape[::-1], shape[::-1], strict=False)):
        fits = fits and (got == wanted or (got == 1 and place >= own_dims))
    if not fits:
        raise ValueError(
            f"{name} must have shape {form} = {tuple(shape)}, got {tuple(tensor.shape)}"
        )
    return tensor.expand(shape)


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
    limits = _real_tensor("k", k, None)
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
    return width, _spread("k", limits.to(features.device), features.shape[:-2], "(...)", 0)


def _is_single_list(features: Tensor) -> bool:
    return (
        features.dim() == 2
        and not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        and not torch_internals.inside_transform()
    )


def _has_fixed_shapes(tensor: Tensor) -> bool:
    """Whether the call is recorded or has no data. Asking would slow a small call by a sixth."""
    return (
        get_proxy_mode() is not None
        or tensor.untyped_storage().device.type == "meta"  # A fake tensor's is, too.
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def _with_k_in_reach(problem: _Problem) -> _Problem:
    features = problem.features
    size = features.shape[0]
    if (type(features) is Tensor and problem.k <= size) or _has_fixed_shapes(features):
        return problem
    return problem._replace(k=min(problem.k, size))


def _real_picks(indices: Tensor) -> Tensor:
    is_quick_to_read = type(indices) is Tensor and indices.is_cpu and indices.numel() < 1000
    if (is_quick_to_read and -1 not in indices.tolist()) or _has_fixed_shapes(indices):
        return indices
    return indices[: int(torch.count_nonzero(indices >= 0))]


def _solve(
    op: Callable[..., Sequence[Tensor]], problem: _Problem, report: Callable[[int], object] | None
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


def _is_long(problem: _Problem) -> bool:
    *_, size, dims = problem.features.shape
    given = 0 if problem.given is None else problem.given.shape[-2]
    steps = given + min(problem.k, size)
    items = problem.features.numel() // dims + given
    return items * steps * (dims + steps) > _LONG_WORK


def _can_be_watched(features: Tensor) -> bool:
    """Another thread would see neither this one's transforms nor its tracing."""
    plain = type(features) is Tensor and features.is_cpu and not torch_internals.inside_transform()
    return plain and native.has_kernel("greedy_select", "cpu")


def _expect_room_for_factor(problem: _Problem) -> None:
    *batch, size, _ = problem.features.shape
    side = min(problem.k, size) + (0 if problem.given is None else problem.given.shape[-2])
    needed = math.prod(batch) * 8 * (3 * side**2 + problem.k**2)
    device = problem.features.device
    if device.type != "meta" and needed > (installed := memory_of(device)):
        raise torch.OutOfMemoryError(
            f"select_ex: out of memory: the factor needs {needed / 1e9:.1f} GB, and {device} has"
            f" {installed / 1e9:.1f} GB. `select` makes no factor"
        )


def _factor(problem: _Problem, indices: Tensor, lengths: Tensor) -> Tensor:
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
