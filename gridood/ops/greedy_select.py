"""`greedy_select`, the op under `gridood.dpp.select`: signature, fake and vmap rule."""

from typing import Any

import torch
from torch import Tensor

from gridood._runtime.profiling import marked
from gridood.ops import checks, reference, usage
from gridood.ops.registry import declare, register
from gridood.ops.selection import Selection

_op = declare(
    "greedy_select(Tensor features, SymInt k, Tensor? quality=None, Tensor? mask=None,"
    " Tensor? limits=None, Tensor? given=None, float? diversity=None, int similarity=0,"
    " float length_scale=1.0, float ridge=0.0, float relative_ridge=0.0, int window=0)"
    " -> (Tensor, Tensor)"
)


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
    length_scale: float = 1.0,
    ridge: float = 0.0,
    relative_ridge: float = 0.0,
    window: int = 0,
) -> Selection:
    """Greedy DPP selection from features. `gridood.dpp.select` is its convenient form.

    Args:
        features: (..., N, D), of any float dtype.
        k: How many picks the result has room for.
        quality: (..., N), float32 or float64. Scores if `diversity` is set, and otherwise log q.
        mask: (..., N) bool, true where an item may be picked.
        limits: (...) int64, the most picks that each row makes.
        given: (..., M, D) earlier picks, float64 if the features are and otherwise float32.
        diversity: From 0 (top-k) to 1 (the scores are ignored).
        similarity: 0 for cosine, 1 for dot and 2 for RBF.
        length_scale: Of the RBF.
        ridge: Added to the diagonal of the similarity.
        relative_ridge: Each item's ridge is at least this share of its similarity to itself.
        window: Only the last `window - 1` picks repel. With 0, all do.

    Returns:
        Gains and indices, both (..., k) and without gradients. A short row ends in -inf and -1.
    """
    usage.note("greedy_select", features)
    settings = diversity, similarity, length_scale, ridge, relative_ridge, window
    return Selection(*_op(features, k, quality, mask, limits, given, *settings))


def _fake(features: Tensor, k: int, *rest: Any) -> tuple[Tensor, Tensor]:
    dtype = checks.greedy_select(features, k, *rest)
    shape = (*features.shape[:-2], k)
    return features.new_empty(shape, dtype=dtype), features.new_empty(shape, dtype=torch.int64)


def _vmap(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Any, Any]:
    def batched(arg: Any, dim: int | None) -> Any:
        if not isinstance(arg, Tensor):
            return arg
        return arg.expand(info.batch_size, *arg.shape) if dim is None else arg.movedim(dim, 0)

    features, *rest = map(batched, args, in_dims)
    if features.dim() < 3:
        raise RuntimeError("vmap leaves greedy_select's features fewer than 2 dimensions")
    return _op(features, *rest), (0, 0)


register(_op, reference=reference.greedy_select, fake=_fake, vmap=_vmap, rule=None)
