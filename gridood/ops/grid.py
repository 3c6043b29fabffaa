"""`grid_code`, `grid_tokens` and their phase table: signatures, fake, autograd and vmap rules."""

import math
from typing import Any

import torch
from torch import Tensor

from gridood.ops import checks, grid_onnx, reference, usage
from gridood.ops.autograd import Rule, below_autograd, rule_from_reference
from gridood.ops.reach import can_refuse, reach_of
from gridood.ops.registry import declare, register
from gridood.profiling import marked

_forward = declare(
    "grid_code(Tensor points, Tensor wavevectors, Tensor phases, bool rectify=True,"
    " ScalarType? dtype=None, Tensor? table=None,"
    # A `Reach`, field by field, since a list would add microseconds to every call.
    " float? turns=None, float whole_below=0, float whole_rate=0, bool strict=False) -> Tensor"
)
_tokens = declare(
    "grid_tokens(Tensor context, Tensor choices, Tensor wavevectors, Tensor phases, Tensor mean,"
    " Tensor deviation, bool rectify=True, ScalarType? dtype=None, Tensor? table=None) -> Tensor"
)
_table = declare("grid_phase_table(Tensor phases) -> Tensor")
_backward = declare(
    "grid_code_backward(Tensor codes_grad, Tensor points, Tensor wavevectors, Tensor phases,"
    " bool rectify, bool want_points, bool want_wavevectors, bool want_phases)"
    " -> (Tensor, Tensor, Tensor)"
)


@marked("grid_code")
def grid_code(
    points: Tensor,
    wavevectors: Tensor,
    phases: Tensor,
    *,
    rectify: bool = True,
    dtype: torch.dtype | None = None,
    table: Tensor | None = None,
) -> Tensor:
    """Compute the rates of grid cells at some points, from any waves and phases.

    There are F bands, each with K waves and P cells. The rate of cell p of band f at the point x is
    the mean over k of `cos(wavevectors[f, k] · x + phases[f, p, k])`. It is as accurate far from
    the origin as near it.

    Args:
        points: Integer or float coordinates, of shape `(..., D)`.
        wavevectors: The waves in radians per unit length, of shape `(F, K, D)`, in float32 or
            float64.
        phases: The cells' phases in radians, of shape `(F, P, K)`, in float32 or float64.
        rectify: Whether negative rates become zero.
        dtype: The dtype of the result. The default is float64 for float64 points, and otherwise
            float32. Half precision is computed in float32, and rounded once.
        table: The result of `grid_phase_table(phases)`. It saves time and changes no rate.

    Returns:
        The rates, of shape `(..., F, P)`. A point that is not finite gives NaN.
    """
    if grid_onnx.exporting():
        return grid_onnx.grid_code(points, wavevectors, phases, rectify, dtype)
    usage.note("grid_code", points)
    return _forward(points, wavevectors, phases, rectify, dtype, table)


@marked("grid_code")
def grid_code_in_reach(
    name: str,
    points: Tensor,
    wavevectors: Tensor,
    phases: Tensor,
    rectify: bool,
    dtype: torch.dtype | None,
    table: Tensor | None = None,
    most_turns: float = math.inf,
) -> Tensor:
    """`grid_code` for the modules, which give no rates that rounding has spoilt.

    A point that is out of reach raises a ValueError about the argument `name`. Where that would
    stall a GPU or break a graph, it gives NaN. The kernels do the check, so it costs no launch.
    """
    reach = reach_of(points, most_turns)
    if grid_onnx.exporting():
        return grid_onnx.grid_code(points, wavevectors, phases, rectify, dtype, reach)
    usage.note("grid_code", points)
    if reach is None:
        return _forward(points, wavevectors, phases, rectify, dtype, table)
    strict = can_refuse(points)
    try:
        return _forward(points, wavevectors, phases, rectify, dtype, table, *reach, strict)
    except RuntimeError as error:
        if "out of reach" in str(error):
            reach.refuse(name, points, wavevectors)
        raise


@marked("grid_tokens")
def grid_tokens(
    context: Tensor,
    choices: Tensor,
    wavevectors: Tensor,
    phases: Tensor,
    mean: Tensor,
    deviation: Tensor,
    *,
    rectify: bool = True,
    dtype: torch.dtype | None = None,
    table: Tensor | None = None,
) -> Tensor:
    """Code and standardise all the points of N multiple-choice problems in one call.

    Each point becomes one row, `(grid_code(point) - mean) / deviation`, with the same bits as from
    the separate ops. Its derivatives use those ops, and `gridood doctor` counts it as `grid_code`.

    Args:
        context: The T points that pose each problem, of shape `(N, T, D)`. They may be integers or
            floats, with any strides.
        choices: The C candidate answers to each problem, of shape `(N, C, D)`, in the same dtype.
        wavevectors: As for `grid_code`.
        phases: As for `grid_code`.
        mean: The value to subtract, as a float32 or float64 tensor with no dimensions.
        deviation: The value to divide by, in the same form.
        rectify: As for `grid_code`.
        dtype: As for `grid_code`, but only float32 or float64.
        table: As for `grid_code`.

    Returns:
        The rows, of shape `(T * N + N * C, F * P)`. The first context point of every problem comes
        first, then the second, and so on. Each problem's choices follow.
    """
    usage.note("grid_code", context)  # It runs the same kernels.
    return _tokens(context, choices, wavevectors, phases, mean, deviation, rectify, dtype, table)


def grid_phase_table(phases: Tensor) -> Tensor:
    """Compute the cosines and sines of fixed phases once, for the `table` of `grid_code`.

    Each entry also records its phase. The ops recompute any entry whose phase has changed, so an
    outdated table costs time but never changes a result.

    Args:
        phases: The phases in radians, of shape `(F, P, K)`.

    Returns:
        The table, packed into int64 of shape `(F, P, K, 4)`.
    """
    return _table(phases)


class GridCodeRule(Rule):
    @staticmethod
    def forward(
        ctx: Any,
        points: Tensor,
        wavevectors: Tensor,
        phases: Tensor,
        rectify: bool = True,
        dtype: torch.dtype | None = None,
        table: Tensor | None = None,
        *limits: Any,
    ) -> Tensor:
        ctx.save_for_backward(points, wavevectors, phases)
        ctx.rectify = rectify
        return below_autograd(_forward, points, wavevectors, phases, rectify, dtype, table, *limits)

    @staticmethod
    @marked("grid_code_backward")
    def backward(ctx: Any, codes_grad: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[:3]
        grads = _backward(codes_grad, *ctx.saved_tensors, ctx.rectify, *wanted)
        passed = (grad if want else None for grad, want in zip(grads, wanted, strict=True))
        return *passed, *[None] * 7


def _fake_forward(
    points: Tensor,
    wavevectors: Tensor,
    phases: Tensor,
    rectify: bool = True,
    dtype: torch.dtype | None = None,
    table: Tensor | None = None,
    *limits: Any,
) -> Tensor:
    dtype = checks.grid_code(points, wavevectors, phases, dtype, table)
    return points.new_empty(*points.shape[:-1], *phases.shape[:2], dtype=dtype)


def _fake_tokens(
    context: Tensor,
    choices: Tensor,
    wavevectors: Tensor,
    phases: Tensor,
    mean: Tensor,
    deviation: Tensor,
    rectify: bool = True,
    dtype: torch.dtype | None = None,
    table: Tensor | None = None,
) -> Tensor:
    dtype = checks.grid_tokens(context, choices, wavevectors, phases, mean, deviation, dtype, table)
    count = context.shape[0] * (context.shape[1] + choices.shape[1])
    return context.new_empty(count, phases.shape[0] * phases.shape[1], dtype=dtype)


def _fake_table(phases: Tensor) -> Tensor:
    checks.grid_phase_table(phases)
    return phases.new_empty(*phases.shape, 4, dtype=torch.int64)


def _unfused_tokens(*args: Any) -> Tensor:
    """`grid_tokens` as separate ops, whose derivatives are native."""
    return reference.grid_tokens(*args, encode=_forward)


def _fake_backward(
    codes_grad: Tensor,
    points: Tensor,
    wavevectors: Tensor,
    phases: Tensor,
    rectify: bool,
    *wanted: bool,
) -> tuple[Tensor, ...]:
    inputs = zip((points, wavevectors, phases), wanted, strict=True)
    return tuple(like.new_empty(like.shape if want else 0) for like, want in inputs)


def _one_at_a_time(
    op: Any, info: Any, in_dims: tuple[int | None, ...], args: tuple[Any, ...]
) -> list[Any]:
    pairs = list(zip(args, in_dims, strict=True))
    if info.batch_size == 0:
        what = "grid_tokens: vmap" if op is _tokens else "grid_code: vmap over both points and code"
        raise RuntimeError(f"{what} needs a batch, got none")
    return [
        op(*(arg if dim is None else arg.select(dim, i) for arg, dim in pairs))
        for i in range(info.batch_size)
    ]


def _vmap_forward(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Tensor, int]:
    if len(args) > 5:
        is_one_code = all(dim is None for dim in (*in_dims[1:3], in_dims[5]))
        args = *args[:5], args[5] if is_one_code else None, *args[6:]  # A table serves one code.
        in_dims = *in_dims[:3], *[None] * (len(args) - 3)
    points, wavevectors, phases, *options = args
    points_dim, *code_dims = in_dims[:3]
    if points_dim is None:
        # A batch of codes is one code with more bands.
        stacks = [
            part.expand(info.batch_size, *part.shape) if dim is None else part.movedim(dim, 0)
            for part, dim in zip((wavevectors, phases), code_dims, strict=True)
        ]
        codes = _forward(points, *(stack.flatten(0, 1) for stack in stacks), *options)
        return codes.unflatten(-2, stacks[1].shape[:2]), points.dim() - 1
    if code_dims == [None, None] and points.dim() > 1:
        return _forward(points.movedim(points_dim, 0), *args[1:]), 0
    return torch.stack(_one_at_a_time(_forward, info, in_dims, args)), 0


def _vmap_tokens(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Tensor, int]:
    return torch.stack(_one_at_a_time(_tokens, info, in_dims, args)), 0


def _vmap_table(info: Any, in_dims: tuple[int], phases: Tensor) -> tuple[Tensor, int]:
    stack = phases.movedim(in_dims[0], 0)
    return _table(stack.flatten(0, 1)).unflatten(0, stack.shape[:2]), 0


def _vmap_backward(info: Any, in_dims: tuple[Any, ...], *args: Any) -> tuple[Any, Any]:
    codes_grad, points, wanted = args[0], args[1], args[5:]
    grad_dim, points_dim, *code_dims = in_dims[:4]
    if grad_dim is not None and code_dims == [None, None] and not any(wanted[1:]):
        # Only the parameters' gradients sum over points, so here a batch is just more points.
        if points_dim is None:
            points, points_dim = points.expand(info.batch_size, *points.shape), 0
        batched = codes_grad.movedim(grad_dim, 0), points.movedim(points_dim, 0)
        return _backward(*batched, *args[2:]), (0 if wanted[0] else None, None, None)
    grads = zip(*_one_at_a_time(_backward, info, in_dims, args), strict=True)
    return tuple(map(torch.stack, grads)), (0, 0, 0)


register(
    _forward,
    reference=reference.grid_code,
    fake=_fake_forward,
    vmap=_vmap_forward,
    rule=GridCodeRule,
)
register(
    _tokens,
    reference=reference.grid_tokens,
    fake=_fake_tokens,
    vmap=_vmap_tokens,
    rule=rule_from_reference(_tokens, lambda *args: (_unfused_tokens(*args),)),
)
register(
    _table, reference=reference.grid_phase_table, fake=_fake_table, vmap=_vmap_table, rule=None
)
register(
    _backward,
    reference=reference.grid_code_backward,
    fake=_fake_backward,
    vmap=_vmap_backward,
    rule=rule_from_reference(_backward, reference.grid_code_backward),
)
