"""`greedy_select`, the op under `gridood.dpp.select`: signature, fake and vmap rule."""

import functools
from typing import Any

import torch
from torch import Tensor

from gridood.ops import checks, reference, usage
from gridood.ops.greedy_map import Selection
from gridood.ops.registry import declare, register
from gridood.profiling import marked

_ARGUMENTS = (
    "(Tensor features, SymInt k, Tensor? quality=None, Tensor? mask=None,"
    " Tensor? limits=None, Tensor? given=None, float? diversity=None, int similarity=0,"
    " float? length_scale=None, float ridge=0.0, float relative_ridge=0.0, int window=0)"
)
_op = declare(f"greedy_select{_ARGUMENTS} -> (Tensor, Tensor)")
_with_length_scales = declare(f"greedy_select_ex{_ARGUMENTS} -> (Tensor, Tensor, Tensor)")


@marked("greedy_select")
def greedy_select(
    features: Tensor,
    k: int,
    quality: Tensor | None = None,
    mask: Tensor | None = None,
    limits: Tensor | None = None,
    given: Tensor | None = None,
    diversity: float | None = None,
    similarity: int = 0,
    length_scale: float | None = None,
    ridge: float = 0.0,
    relative_ridge: float = 0.0,
    window: int = 0,
) -> Selection:
    """Pick diverse items from their features by greedy DPP selection.

    This is the op that `gridood.dpp.select` calls. That function is easier to use, since this one
    takes only tensors and broadcasts nothing.

    Args:
        features: The embeddings, of shape `(..., N, D)`, in any float dtype.
        k: How many picks the result has room for.
        quality: Each item's score if `diversity` is set, and otherwise its log-quality. The shape
            is `(..., N)`, in float32 or float64.
        mask: Booleans of shape `(..., N)`, true where an item may be picked.
        limits: The most picks to make in each list, as int64 of shape `(...)`.
        given: The embeddings of earlier picks, of shape `(..., M, D)`. They must be float64 if the
            features are, and otherwise float32.
        diversity: At 0 the picks are the k highest scores, and at 1 the scores are ignored.
        similarity: 0 for cosine, 1 for the dot product, or 2 for an RBF.
        length_scale: The length scale of the RBF. By default each list has its own, the median
            distance between its items.
        ridge: A number added to the diagonal of the similarity matrix.
        relative_ridge: Each item's ridge is at least this fraction of its similarity to itself.
        window: Each pick has to differ only from the `window - 1` picks before it. With 0, it has
            to differ from all of them.

    Returns:
        The gains and the indices, both of shape `(..., k)` and without gradients. A list that runs
        out of items ends in gains of -inf and indices of -1.
    """
    usage.note("greedy_select", features)
    settings = diversity, similarity, length_scale, ridge, relative_ridge, window
    return Selection(*_op(features, k, quality, mask, limits, given, *settings))


@marked("greedy_select")
def greedy_select_ex(features: Tensor, *args: Any) -> tuple[Tensor, Tensor, Tensor]:
    """As `greedy_select`, and also each list's length scale, as float64 of shape `(...)`."""
    usage.note("greedy_select", features)
    return _with_length_scales(features, *args)


def _fake(features: Tensor, k: int, *rest: Any) -> tuple[Tensor, Tensor]:
    dtype = checks.greedy_select(features, k, *rest)
    shape = (*features.shape[:-2], k)
    return features.new_empty(shape, dtype=dtype), features.new_empty(shape, dtype=torch.int64)


def _fake_with_length_scales(features: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return *_fake(features, *rest), features.new_empty(features.shape[:-2], dtype=torch.float64)


def _vmap(op: Any, info: Any, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Any, Any]:
    def batched(arg: Any, dim: int | None) -> Any:
        if not isinstance(arg, Tensor):
            return arg
        return arg.expand(info.batch_size, *arg.shape) if dim is None else arg.movedim(dim, 0)

    features, *rest = map(batched, args, in_dims)
    if features.dim() < 3:
        raise RuntimeError("vmap leaves greedy_select's features fewer than 2 dimensions")
    results = op(features, *rest)
    return results, (0,) * len(results)


register(
    _op,
    reference=reference.greedy_select,
    fake=_fake,
    vmap=functools.partial(_vmap, _op),
    rule=None,
)
register(
    _with_length_scales,
    reference=reference.greedy_select_ex,
    fake=_fake_with_length_scales,
    vmap=functools.partial(_vmap, _with_length_scales),
    rule=None,
)
