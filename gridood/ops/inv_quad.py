"""The two terms of a Gaussian's log-likelihood, from one factorisation in the log-det's kernels."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gridood.ops import checks, reference, usage
from gridood.ops.autograd import Rule, below_autograd, rule_from_reference
from gridood.ops.logdet import is_plain_cpu_backward, mapped_first, mended, scaled
from gridood.ops.registry import declare, register
from gridood.profiling import marked

_plain = declare("inv_quad_logdet(Tensor matrix, Tensor rhs) -> (Tensor, Tensor)")
_ex = declare("inv_quad_logdet_ex(Tensor matrix, Tensor rhs) -> (Tensor, Tensor, Tensor)")
_with_solution = declare(
    "inv_quad_logdet_with_solution(Tensor matrix, Tensor rhs, bool want_inverse)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)
_weigh_solution = declare(
    "weigh_solution(Tensor inverse, Tensor solution, Tensor inv_quad, Tensor inv_quad_grad,"
    " Tensor logdet, Tensor logdet_grad) -> (Tensor, Tensor)"
)


class InvQuadLogdet(NamedTuple):
    """The result of `inv_quad_logdet`.

    Attributes:
        inv_quad: yᵀK⁻¹y for each column y of each block.
        logdet: Each block's log-determinant.
    """

    inv_quad: Tensor
    logdet: Tensor


class InvQuadLogdetStatus(NamedTuple):
    """The result of `inv_quad_logdet_ex`.

    Attributes:
        inv_quad: yᵀK⁻¹y for each column y of each block.
        logdet: Each block's log-determinant.
        info: Each block's status, as in `LogdetStatus`.
    """

    inv_quad: Tensor
    logdet: Tensor
    info: Tensor


@marked("inv_quad_logdet")
def inv_quad_logdet(
    matrix: Tensor, rhs: Tensor, *, symmetrize: bool = False, jitter: float | Tensor = 0.0
) -> InvQuadLogdet:
    """Compute yᵀK⁻¹y for each column y of `rhs`, and log det K, from one factorisation.

    Args:
        matrix: Symmetric positive definite matrices K of shape `(..., P, P)`, in float32 or
            float64.
        rhs: The columns, of shape `(..., P, M)`. The leading dimensions broadcast with the
            matrix's.
        symmetrize: Whether to use (K + Kᵀ) / 2 however far K is from symmetric.
        jitter: A number added to the diagonal, or a tensor with one for each block, such as a
            Gaussian process's noise variance. Gradients reach a tensor.

    Returns:
        The quadratic forms, of shape `(..., M)`, and the log-determinants, of shape `(...)`. A
        block that fails as in `block_logdet` gives NaN in every column. A column that is not finite
        gives NaN alone. Neither passes a gradient, or affects any other.
    """
    usage.note("inv_quad_logdet", matrix)
    _refuse_vectors(matrix, rhs)
    return InvQuadLogdet(*_plain(mended(matrix, symmetrize, jitter, rhs.shape[:-2]), rhs))


@marked("inv_quad_logdet")
def inv_quad_logdet_ex(
    matrix: Tensor, rhs: Tensor, *, symmetrize: bool = False, jitter: float | Tensor = 0.0
) -> InvQuadLogdetStatus:
    """Compute `inv_quad_logdet`, and also report which blocks failed and why."""
    usage.note("inv_quad_logdet", matrix)
    _refuse_vectors(matrix, rhs)
    return InvQuadLogdetStatus(*_ex(mended(matrix, symmetrize, jitter, rhs.shape[:-2]), rhs))


def _refuse_vectors(matrix: Tensor, rhs: Tensor) -> None:
    """P vectors for P matrices would otherwise pass as P columns that all the matrices share."""
    for name, given in ("matrix", matrix), ("rhs", rhs):
        if not isinstance(given, Tensor):
            raise RuntimeError(
                f"inv_quad_logdet: {name} must be a tensor, got {type(given).__name__}"
            )
    if rhs.dim() == matrix.dim() - 1 > 0 and rhs.shape == matrix.shape[:-1]:
        raise RuntimeError(
            f"inv_quad_logdet: rhs must have shape (..., P, M), and {tuple(rhs.shape)} looks like "
            "one vector for each matrix. Pass rhs[..., None] if it is, and rhs[None] if it is not"
        )


class InvQuadStatusRule(Rule):
    """Forward solves and inverts while the factor is still in cache, and backward weighs them."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, rhs: Tensor) -> Any:
        inv_quad, logdet, info, solution, inverse = below_autograd(
            _with_solution, matrix, rhs, ctx.needs_input_grad[0]
        )
        # Copies, so that the caller may change the results in place.
        ctx.save_for_backward(matrix, rhs, inv_quad.clone(), logdet.clone(), solution, inverse)
        return inv_quad, logdet, info

    @staticmethod
    @marked("inv_quad_logdet_backward")
    def backward(
        ctx: Any, inv_quad_grad: Tensor, logdet_grad: Tensor, *_: Any
    ) -> tuple[Tensor | None, Tensor | None]:
        matrix, rhs, inv_quad, logdet, solution, inverse = ctx.saved_tensors
        want_matrix, want_rhs = ctx.needs_input_grad
        is_one_column = want_matrix and rhs.shape[-1] == 1
        if is_one_column and is_plain_cpu_backward(inverse, inv_quad_grad, logdet_grad):
            matrix_grad, rhs_grad = _weigh_solution(
                inverse, solution, inv_quad, inv_quad_grad, logdet, logdet_grad
            )
            return matrix_grad, rhs_grad if want_rhs else None
        if torch.is_grad_enabled():
            # A higher derivative may follow, and the saved results are constants.
            solution, inverse = _with_solution(matrix, rhs, want_matrix)[3:]
        # A loss on a NaN sends NaN back, which a solution of zeros would not stop.
        weighted = solution * inv_quad_grad.masked_fill(inv_quad.isnan(), 0).unsqueeze(-2)
        matrix_grad = None
        if want_matrix:
            of_logdet = scaled(inverse, logdet_grad.where(logdet.isfinite(), 0))
            matrix_grad = _less_outer_products(of_logdet, weighted, solution)
        return matrix_grad, weighted + weighted if want_rhs else None


def _less_outer_products(blocks: Tensor, left: Tensor, right: Tensor) -> Tensor:
    if left.shape[-1] == 1:
        return torch.addcmul(blocks, left, right.mT, value=-1)
    # Neither autocast nor TF32 lowers a float64 product.
    return blocks - (left.double() @ right.double().mT).to(blocks.dtype)


class InvQuadRule(InvQuadStatusRule):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, rhs: Tensor) -> Any:
        return InvQuadStatusRule.forward(ctx, matrix, rhs)[:2]


def _fake_status(matrix: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    batch = checks.inv_quad_logdet(matrix, rhs)
    inv_quad = matrix.new_empty((*batch, rhs.shape[-1]))
    return inv_quad, matrix.new_empty(batch), matrix.new_empty(batch, dtype=torch.int32)


def _fake_values(matrix: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor]:
    return _fake_status(matrix, rhs)[:2]


def _fake_with_solution(matrix: Tensor, rhs: Tensor, want_inverse: bool) -> tuple[Tensor, ...]:
    inv_quad, logdet, info = _fake_status(matrix, rhs)
    solution = matrix.new_empty((*logdet.shape, *rhs.shape[-2:]))
    inverse = matrix.new_empty((*logdet.shape, *matrix.shape[-2:]) if want_inverse else 0)
    return inv_quad, logdet, info, solution, inverse


def _vmap(op: Any, info: Any, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Any, Any]:
    result = op(*mapped_first({"matrix": 2, "rhs": 2}, in_dims, *args))
    dims: list[int | None] = [0] * len(result)
    if op is _with_solution and not args[2]:
        dims[-1] = None  # An inverse that is not wanted comes back empty.
    return result, tuple(dims)


for _op, _reference, _fake, _rule in (
    (_plain, reference.inv_quad_logdet, _fake_values, InvQuadRule),
    (_ex, reference.inv_quad_logdet_ex, _fake_status, InvQuadStatusRule),
    (
        _with_solution,
        reference.inv_quad_logdet_with_solution,
        _fake_with_solution,
        rule_from_reference(_with_solution, reference.inv_quad_logdet_with_solution),
    ),
):
    register(
        _op,
        reference=_reference,
        fake=_fake,
        vmap=functools.partial(_vmap, _op),
        rule=_rule,
        autocast_to_float32=True,
    )
