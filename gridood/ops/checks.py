"""Argument checks for traced, meta and reference calls. Each op.cpp raises the same messages."""

import contextlib
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gridood.ops import torch_internals

_FULL_FLOATS = (torch.float32, torch.float64)
_CODE_DTYPES = (torch.float16, torch.bfloat16, *_FULL_FLOATS)
_INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64)
_UNSIGNED = (torch.uint8, torch.uint16, torch.uint32, torch.uint64)


def whole_number(name: str, value: Any, least: int | None = None) -> int:
    """A Python, NumPy or torch integer as an int. A bool is refused, as it is never meant as one.

    With `least` it is a count, which must also fit in int64. A traced size stays symbolic.
    """
    if type(value) is not int and not isinstance(value, torch.SymInt):
        value = _as_int(name, value)
    if least is not None and value < least:
        raise ValueError(f"{name}: expected at least {least}, got {value}")
    if least is not None and isinstance(value, int) and value >= 2**63:
        raise ValueError(f"{name}: expected less than 2**63, got {value}")
    return value


def _as_int(name: str, value: Any) -> int:
    if not isinstance(value, bool) and str(getattr(value, "dtype", "")) not in (
        "bool",
        "torch.bool",
    ):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    raise TypeError(f"{name}: expected an integer, got {value!r}")


def _show(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(str, value))})"
    return str(value).removeprefix("torch.")


def _expect(holds: bool, op: str, argument: str, expected: str, got: object) -> None:
    if not holds:
        raise RuntimeError(f"{op}: {argument} must {expected}, got {_show(got)}")


def _expect_shape(holds: bool, op: str, name: str, tensor: Tensor, form: str, **sizes: int) -> None:
    if not holds:
        known = " and ".join(f"{letter} = {size}" for letter, size in sizes.items())
        form += f" with {known}" if known else ""
        _expect(False, op, name, f"have shape {form}", tuple(tensor.shape))


def _expect_full_float(op: str, name: str, tensor: Tensor) -> None:
    _expect(tensor.dtype in _FULL_FLOATS, op, name, "be float32 or float64", tensor.dtype)


def _expect_beside(op: str, name: str, tensor: Tensor, first_name: str, first: Tensor) -> None:
    expected = f"be on {first.device} like {first_name}"
    _expect(tensor.device == first.device, op, name, expected, tensor.device)


def _expect_exact_shape(
    op: str, name: str, tensor: Tensor, form: str, shape: Sequence[int]
) -> None:
    if tensor.shape != shape:
        _expect_shape(False, op, name, tensor, f"{form} = {_show(shape)}")


def _expect_alike(op: str, name: str, tensor: Tensor, first_name: str, first: Tensor) -> None:
    same = f"be {_show(first.dtype)} like {first_name}"
    _expect(tensor.dtype == first.dtype, op, name, same, tensor.dtype)
    _expect_beside(op, name, tensor, first_name, first)


def _expect_square(op: str, name: str, blocks: Tensor) -> None:
    square = blocks.dim() >= 2 and blocks.shape[-1] == blocks.shape[-2]
    _expect_shape(square, op, name, blocks, "(..., P, P)")
    _expect_full_float(op, name, blocks)


def _broadcasts(first: Sequence[int], second: Sequence[int]) -> bool:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return all(a == b or a == 1 or b == 1 for a, b in pairs)


def _expect_code(
    op: str, name: str, points: Tensor, wavevectors: Tensor, phases: Tensor, table: Tensor | None
) -> None:
    has_waves = wavevectors.dim() == 3 and wavevectors.shape[1] > 0 and wavevectors.shape[2] > 0
    _expect_shape(has_waves, op, "wavevectors", wavevectors, "(F, K, D) with K and D above 0")
    bands, waves, dims = wavevectors.shape
    fits = points.dim() >= 1 and points.shape[-1] == dims
    _expect_shape(fits, op, name, points, "(..., D)", D=dims)
    fits = phases.dim() == 3 and phases.shape[0] == bands and phases.shape[2] == waves
    _expect_shape(fits, op, "phases", phases, "(F, P, K)", F=bands, K=waves)
    is_real = points.dtype in _CODE_DTYPES + _INTEGERS + _UNSIGNED
    _expect(is_real, op, name, "be integers or floats", points.dtype)
    for argument, tensor in (("wavevectors", wavevectors), ("phases", phases)):
        _expect_full_float(op, argument, tensor)
        _expect_beside(op, argument, tensor, name, points)
    if table is not None:
        is_table = table.dtype == torch.int64
        _expect(is_table, op, "table", "be int64, from grid_phase_table", table.dtype)
        _expect_exact_shape(op, "table", table, "(F, P, K, 4)", (*phases.shape, 4))
        _expect_beside(op, "table", table, "phases", phases)


def _code_dtype(points: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype or (torch.float64 if points.dtype == torch.float64 else torch.float32)


def grid_code(
    points: Tensor,
    wavevectors: Tensor,
    phases: Tensor,
    dtype: torch.dtype | None,
    table: Tensor | None = None,
) -> torch.dtype:
    """Check the arguments and return the dtype of the codes."""
    op, dtype = "grid_code", _code_dtype(points, dtype)
    _expect_code(op, "points", points, wavevectors, phases, table)
    _expect(dtype in _CODE_DTYPES, op, "dtype", "be float16, bfloat16, float32 or float64", dtype)
    return dtype


def grid_tokens(
    context: Tensor,
    choices: Tensor,
    wavevectors: Tensor,
    phases: Tensor,
    mean: Tensor,
    deviation: Tensor,
    dtype: torch.dtype | None,
    table: Tensor | None,
) -> torch.dtype:
    """Check the arguments and return the dtype of the tokens."""
    op, dtype = "grid_tokens", _code_dtype(context, dtype)
    _expect_shape(context.dim() == 3, op, "context", context, "(N, T, D)")
    _expect_code(op, "context", context, wavevectors, phases, table)
    count, _, dims = context.shape
    fits = choices.dim() == 3 and choices.shape[0] == count and choices.shape[2] == dims
    _expect_shape(fits, op, "choices", choices, "(N, C, D)", N=count, D=dims)
    _expect_alike(op, "choices", choices, "context", context)
    for name, number in (("mean", mean), ("deviation", deviation)):
        _expect_shape(number.dim() == 0, op, name, number, "()")
        _expect_full_float(op, name, number)
        _expect_beside(op, name, number, "context", context)
    _expect(dtype in _FULL_FLOATS, op, "dtype", "be float32 or float64", dtype)
    return dtype


def grid_phase_table(phases: Tensor) -> None:
    _expect_shape(phases.dim() == 3, "grid_phase_table", "phases", phases, "(F, P, K)")
    _expect_full_float("grid_phase_table", "phases", phases)


def logdet(kernel: Tensor, gates: Tensor | None) -> torch.Size:
    """Check the arguments and return the broadcast batch shape."""
    if gates is None:
        _expect_square("block_logdet", "blocks", kernel)
        return kernel.shape[:-2]
    op = "gated_logdet"
    _expect_square(op, "kernel", kernel)
    size, batch = kernel.shape[-1], kernel.shape[:-2]
    _expect_shape(
        gates.dim() >= 1 and gates.shape[-1] == size, op, "gates", gates, "(..., P)", P=size
    )
    _expect_alike(op, "gates", gates, "kernel", kernel)
    return _common_batch(op, "gates", gates.shape[:-1], "kernel", batch)


def inv_quad_logdet(matrix: Tensor, rhs: Tensor) -> torch.Size:
    """Check the arguments and return the broadcast batch shape."""
    op = "inv_quad_logdet"
    _expect_square(op, "matrix", matrix)
    size = matrix.shape[-1]
    _expect_shape(rhs.dim() >= 2 and rhs.shape[-2] == size, op, "rhs", rhs, "(..., P, M)", P=size)
    _expect_alike(op, "rhs", rhs, "matrix", matrix)
    return _common_batch(op, "rhs", rhs.shape[:-2], "matrix", matrix.shape[:-2])


def _common_batch(
    op: str, name: str, batch: torch.Size, first_name: str, first_batch: torch.Size
) -> torch.Size:
    if not _broadcasts(first_batch, batch):
        first = f"{first_name}'s {_show(tuple(first_batch))}"
        _expect(False, op, name, f"have a batch shape that broadcasts with {first}", tuple(batch))
    return torch.broadcast_shapes(first_batch, batch)


def jitter(batch: tuple[int, ...], amounts: Tensor) -> None:
    """It may not add blocks, or one number for each row would silently make P of each."""
    if amounts.is_complex() or amounts.dtype == torch.bool:
        raise TypeError(f"jitter: expected real numbers, got {_show(amounts.dtype)}")
    sizes = zip(reversed(amounts.shape), reversed(batch), strict=False)
    if amounts.dim() > len(batch) or any(own != 1 and own != size for own, size in sizes):
        raise ValueError(
            f"jitter: expected one number for each block, in a shape that expands to "
            f"{_show(tuple(batch))}, got {_show(tuple(amounts.shape))}"
        )


def greedy_map(kernel: Tensor, k: int) -> None:
    _expect_square("greedy_map", "kernel", kernel)
    size = kernel.shape[-1]
    # Unlike an `if`, this can wait until run time for a size that depends on data.
    for holds in (k >= 0, k <= size):
        torch_internals.check(holds, lambda: f"greedy_map: k must be from 0 to P = {size}, got {k}")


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
) -> torch.dtype:
    """Check the arguments and return the dtype of the sums."""
    op = "greedy_select"
    fits = features.dim() >= 2 and features.shape[-1] > 0
    _expect_shape(fits, op, "features", features, "(..., N, D) with D above 0")
    floats = "be float16, bfloat16, float32 or float64"
    _expect(features.dtype in _CODE_DTYPES, op, "features", floats, features.dtype)
    torch_internals.check(k >= 0, lambda: f"{op}: k must be at least 0, got {k}")
    wide = torch.promote_types(features.dtype, torch.float32)
    *batch, size, dims = features.shape
    given_count = given.shape[-2] if given is not None and given.dim() >= 2 else 0
    quality_name = "log_quality" if diversity is None else "scores"
    for name, tensor, form, shape, dtypes in (
        (quality_name, quality, "(..., N)", (*batch, size), _FULL_FLOATS),
        ("mask", mask, "(..., N)", (*batch, size), (torch.bool,)),
        ("limits", limits, "(...)", (*batch,), (torch.int64,)),
        ("given", given, "(..., M, D)", (*batch, given_count, dims), (wide,)),
    ):
        if tensor is not None:
            _expect_exact_shape(op, name, tensor, form, shape)
            expected = f"be {' or '.join(map(_show, dtypes))}"
            _expect(tensor.dtype in dtypes, op, name, expected, tensor.dtype)
            _expect_beside(op, name, tensor, "features", features)
    weighs_scores = diversity is None or (quality is not None and 0 <= diversity <= 1)
    ridges_fit = 0 <= ridge < math.inf and 0 <= relative_ridge < math.inf
    for name, holds, expected in (
        ("diversity", weighs_scores, "from 0 to 1, with scores"),
        ("similarity", 0 <= similarity <= 2, "0, 1 or 2"),
        ("length_scale", length_scale is None or 0 < length_scale < math.inf, "finite and above 0"),
        ("ridge", ridges_fit, "finite and at least 0"),
        ("window", window >= 0, "at least 0"),
    ):
        _expect(holds, op, name, f"be {expected}", "one that is not")
    return wide


def kwta_settle(
    clamped: Tensor,
    free: Tensor,
    up: Tensor,
    down: Tensor,
    hidden_bias: Tensor,
    visible_bias: Tensor,
    curve: Tensor,
    sizes: Sequence[int],
    winners: Sequence[int],
    top: float,
    rest: float,
    tonic: float,
    share: float,
    min_cycles: int,
    max_cycles: int,
    tolerance: float,
) -> None:
    op, most = "kwta_settle", 2**24
    fits = up.dim() == 2 and up.shape[0] <= most and up.shape[1] <= most
    _expect_shape(fits, op, "up", up, "(S, H) with S and H up to 2^24")
    senders, hidden = up.shape
    if not (1 <= len(sizes) <= 8 and min(sizes) >= 2 and sum(sizes) <= senders):
        expected = f"be 1 to 8 sizes of at least 2 that sum to at most S = {senders}"
        _expect(False, op, "sizes", expected, tuple(sizes))
    layers = (*sizes, hidden)
    pairs = zip(winners, layers, strict=False)
    if len(winners) != len(layers) or not all(1 <= k < size for k, size in pairs):
        expected = f"be at least 1 and below the layers' sizes {_show(layers)}"
        _expect(False, op, "winners", expected, tuple(winners))
    fits = clamped.dim() >= 1 and clamped.shape[-1] == senders
    _expect_shape(fits, op, "clamped", clamped, "(..., S)", S=senders)
    for name, tensor, form, shape in (
        ("free", free, "(..., L)", (*clamped.shape[:-1], len(sizes))),
        ("down", down, "(V, H)", (sum(sizes), hidden)),
        ("hidden_bias", hidden_bias, "(H)", (hidden,)),
        ("visible_bias", visible_bias, "(V)", (sum(sizes),)),
    ):
        _expect_exact_shape(op, name, tensor, form, shape)
    fits = curve.dim() == 1 and 2 <= curve.shape[0] <= most
    _expect_shape(fits, op, "curve", curve, "(T) with T from 2 to 2^24")
    _expect_full_float(op, "clamped", clamped)
    _expect(free.dtype == torch.bool, op, "free", "be bool", free.dtype)
    _expect_beside(op, "free", free, "clamped", clamped)
    names = ("up", "down", "hidden_bias", "visible_bias", "curve")
    for name, tensor in zip(names, (up, down, hidden_bias, visible_bias, curve), strict=True):
        _expect_alike(op, name, tensor, "clamped", clamped)
    rises = 1 <= min_cycles <= max_cycles <= most
    _expect(rises, op, "cycles", "rise from at least 1 to at most 2^24", (min_cycles, max_cycles))
    finite = math.isfinite(top + rest + tonic + share + tolerance)
    _expect(finite, op, "top, rest, tonic, share and tolerance", "be finite", "one that is not")


def leabra_update(
    senders: Tensor,
    hidden: Tensor,
    up: Tensor,
    down: Tensor,
    hidden_bias: Tensor,
    visible_bias: Tensor,
    sizes: Sequence[int],
    rate: float,
    hebbian_share: float,
) -> None:
    op = "leabra_update"
    fits = up.dim() == 2 and all(1 <= size <= 2**24 for size in up.shape)
    _expect_shape(fits, op, "up", up, "(S, H) with S and H from 1 to 2^24")
    rows, columns = up.shape
    if not (len(sizes) <= 16 and sum(sizes) == rows and min(sizes) >= 1):
        _expect(False, op, "sizes", f"be up to 16 sizes above 0 that sum to S = {rows}", (*sizes,))
    fits = down.dim() == 2 and down.shape[0] <= rows
    _expect_shape(fits, op, "down", down, "(V, H) with V at most S")
    _expect_shape(senders.dim() == 3, op, "senders", senders, "(2, B, S)")
    trials, visible = senders.shape[1], down.shape[0]
    expected = (
        ("senders", senders, "(2, B, S)", (2, trials, rows)),
        ("hidden", hidden, "(2, B, H)", (2, trials, columns)),
        ("up", up, "(S, H)", (rows, columns)),
        ("down", down, "(V, H)", (visible, columns)),
        ("hidden_bias", hidden_bias, "(H)", (columns,)),
        ("visible_bias", visible_bias, "(V)", (visible,)),
    )
    for name, tensor, form, shape in expected:
        _expect_exact_shape(op, name, tensor, form, shape)
    _expect_full_float(op, "senders", senders)
    for name, tensor, *_ in expected:
        _expect_alike(op, name, tensor, "senders", senders)
    finite = math.isfinite(rate + hebbian_share)
    _expect(finite, op, "rate and hebbian_share", "be finite", "one that is not")


def lstm_step(drive: Tensor, recurrent: Tensor, cell: Tensor) -> None:
    op = "lstm_step"
    _expect_shape(drive.dim() == 3 and drive.shape[2] % 4 == 0, op, "drive", drive, "(N, C, 4H)")
    is_float = drive.dtype in (torch.bfloat16, *_FULL_FLOATS)
    _expect(is_float, op, "drive", "be bfloat16, float32 or float64", drive.dtype)
    states, _, gates = drive.shape
    wide = torch.promote_types(drive.dtype, torch.float32)
    for name, tensor, form, width, dtype in (
        ("recurrent", recurrent, "(N, 1, 4H)", gates, drive.dtype),
        ("cell", cell, "(N, 1, H)", gates // 4, wide),
    ):
        _expect_exact_shape(op, name, tensor, form, (states, 1, width))
        expected = f"be {_show(dtype)} when drive is {_show(drive.dtype)}"
        _expect(tensor.dtype == dtype, op, name, expected, tensor.dtype)
        _expect_beside(op, name, tensor, "drive", drive)


def rotary(x: Tensor, table: Tensor) -> None:
    op = "rotary"
    _expect_shape(x.dim() >= 1, op, "x", x, "(..., D)")
    _expect(x.dtype in _CODE_DTYPES, op, "x", "be float16, bfloat16, float32 or float64", x.dtype)
    if table.dim() < 2 or table.shape[-1] != 2 or 2 * table.shape[-2] > x.shape[-1]:
        _expect_shape(False, op, "table", table, f"(..., P, 2) with P at most {x.shape[-1] // 2}")
    rows, batch = tuple(x.shape[:-1]), tuple(table.shape[:-2])
    sizes = zip(reversed(batch), reversed(rows), strict=False)
    if len(batch) > len(rows) or not all(ours == theirs or ours == 1 for ours, theirs in sizes):
        expected = f"have a batch shape that broadcasts to x's {_show(rows)}"
        _expect(False, op, "table", expected, batch)
    wide = torch.promote_types(x.dtype, torch.float32)
    expected = f"be {_show(wide)} when x is {_show(x.dtype)}"
    _expect(table.dtype == wide, op, "table", expected, table.dtype)
    _expect_beside(op, "table", table, "x", x)


def encoder_layer(
    tokens: Tensor, parameters: Tensor, kept: int, heads: int, head_size: int, mlp_size: int
) -> None:
    op, sizes = "encoder_layer", (kept, heads, head_size, mlp_size)
    fits = tokens.dim() == 3 and tokens.shape[2] > 0
    _expect_shape(fits, op, "tokens", tokens, "(B, L, W) with W above 0")
    fits = min(sizes) >= 1 and kept <= tokens.shape[1]
    names = "kept, heads, head_size and mlp_size"
    _expect(fits, op, names, "be positive, with kept at most L", sizes)
    for name, tensor in (("tokens", tokens), ("parameters", parameters)):
        _expect(tensor.dtype == torch.float32, op, name, "be float32", tensor.dtype)
    _expect_beside(op, "parameters", parameters, "tokens", tokens)
    total = tokens.shape[2] * (4 * heads * head_size + 2 * mlp_size + 6) + mlp_size
    if parameters.shape != (total,):
        _expect_shape(False, op, "parameters", parameters, f"({total})")
