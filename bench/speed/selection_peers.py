"""Greedy DPP selection as it is written in plain PyTorch. Neither loop waits for a GPU."""

from collections.abc import Callable

import torch
from torch import Tensor

from gridood._runtime import graphs
from gridood.dpp.select_problem import DEFAULT_RIDGE


def _greedy(row_of: Callable[[Tensor], Tensor], residual: Tensor, k: int) -> Tensor:
    """Incremental Cholesky, in place. `row_of` gives a fresh row of L for an index of shape (1)."""
    rows = residual.new_empty(k - 1, len(residual))
    picks = [residual.argmax(0, keepdim=True)]
    for step in range(k - 1):
        pick, earlier = picks[-1], rows[:step]
        own = earlier.index_select(1, pick)[:, 0]
        row = torch.addmv(row_of(pick), earlier.T, own, alpha=-1, out=rows[step])
        row.mul_(residual.index_select(0, pick).rsqrt_())
        residual.addcmul_(row, row, value=-1).index_fill_(0, pick, -torch.inf)
        picks.append(residual.argmax(0, keepdim=True))
    return torch.cat(picks)


def by_columns(x: Tensor) -> Tensor:
    """A column-major copy, whose product with a vector takes half the time on our CPU."""
    return x.T.contiguous().T


def rbf_rows(x: Tensor, k: int, length_scale: float) -> Tensor:
    sharpness = 1 / length_scale**2
    halves = torch.linalg.vector_norm(x, dim=1).square_().mul_(-sharpness / 2)

    def row_of(pick: Tensor) -> Tensor:
        exponent = torch.addmv(halves, x, x.index_select(0, pick)[0], alpha=sharpness)
        return exponent.add_(halves.index_select(0, pick)).exp_()

    return _greedy(row_of, torch.full_like(halves, 1 + DEFAULT_RIDGE), k)


def cosine_rows(x: Tensor, k: int, quality: Tensor) -> Tensor:
    weights = quality / torch.linalg.vector_norm(x, dim=1)

    def row_of(pick: Tensor) -> Tensor:
        picked = x.index_select(0, pick)[0] * weights.index_select(0, pick)
        return torch.mv(x, picked).mul_(weights)

    return _greedy(row_of, quality.square() * (1 + DEFAULT_RIDGE), k)


def cosine_dense(x: Tensor, k: int, quality: Tensor) -> Tensor:
    weights = quality / torch.linalg.vector_norm(x, dim=1)
    kernel = (x @ x.T).mul_(weights).mul_(weights[:, None])
    residual = quality.square() * (1 + DEFAULT_RIDGE)
    return _greedy(lambda pick: kernel.index_select(0, pick)[0], residual, k)


def quality_of(scores: Tensor) -> Tensor:
    """At `select`'s default diversity."""
    deviation, mean = torch.std_mean(scores, correction=0)
    return ((scores - mean) / (2 * deviation)).exp()


def graphed(call: Callable[[], Tensor]) -> Callable[[], Tensor]:
    call()
    graph = torch.cuda.CUDAGraph()
    with graphs.capturing(graph, None):
        picks = call()

    def replay() -> Tensor:
        graph.replay()
        return picks

    replay.inputs = call  # type: ignore[attr-defined]  # The graph reads them, so they must live.
    return replay
