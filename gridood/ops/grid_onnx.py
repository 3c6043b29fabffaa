"""`grid_code` in operators that ONNX has, which take its place during `torch.onnx.export`.

ONNX has no fused multiply-add, and runtimes differ in the sines of large angles. So products are
kept as sums of two float64 numbers, and whole turns are dropped before any sine is taken.
"""

import math

import torch
from torch import Tensor

from gridood.ops import checks
from gridood.ops.reach import Reach

# 1 / 2π as a sum of two float64 numbers.
_TURNS_PER_RADIAN = (0.15915494309189535, -9.839338337591243e-18)


def exporting() -> bool:
    """Whether an ONNX exporter is tracing. `torch.onnx` is slow to import, so it is asked last."""
    tracing = torch.compiler.is_exporting() or torch.jit.is_tracing()  # type: ignore[attr-defined]
    return tracing and torch.onnx.is_in_onnx_export()


def grid_code(
    points: Tensor,
    wavevectors: Tensor,
    phases: Tensor,
    rectify: bool,
    dtype: torch.dtype | None,
    reach: Reach | None = None,
) -> Tensor:
    dtype = checks.grid_code(points, wavevectors, phases, dtype)
    if reach is not None:
        points = reach.screened(points, wavevectors)
    working = torch.promote_types(dtype, torch.float32)
    bands, cells, waves = phases.shape

    # Constants are tensors, because the exporter may round a Python float to float32.
    w = wavevectors.double()[..., None, :]
    high, low = (w.new_tensor([part]) for part in _TURNS_PER_RADIAN)
    rate, rate_error = _exact_product(w, high)
    x = points.double().reshape(-1, points.shape[-1])
    turns, turns_error = _exact_product(x, rate)  # (F, K, N, D)
    turns = (_fraction(turns) + (turns_error + x * (rate_error + w * low))).sum(-1)

    # cos(a + b) = cos a cos b + sin a sin(-b), summed over the waves as a product of matrices.
    of_points = _cosines_and_sines(turns, working)  # (F, 2K, N)
    of_cells = _cosines_and_sines(-phases.double().transpose(1, 2) * high, working) / waves
    # `@`, or reshaping a strided tensor, would tie the graph to an example's batch size of one.
    codes = torch.bmm(of_points.transpose(1, 2), of_cells).transpose(0, 1)
    codes = codes.clone(memory_format=torch.contiguous_format)
    codes = codes.relu() if rectify else codes
    return codes.to(dtype).reshape(*points.shape[:-1], bands, cells)


def _halves(values: Tensor) -> tuple[Tensor, Tensor]:
    """Veltkamp's split into two numbers of 26 bits, whose products are exact."""
    scaled = values * values.new_tensor([2.0**27 + 1])
    head = scaled - (scaled - values)
    return head, values - head


def _exact_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded product, and what rounding took from it."""
    (a_head, a_tail), (b_head, b_tail), product = _halves(a), _halves(b), a * b
    return product, a_head * b_head - product + a_head * b_tail + a_tail * b_head + a_tail * b_tail


def _fraction(turns: Tensor) -> Tensor:
    return turns - turns.round()


def _cosines_and_sines(turns: Tensor, dtype: torch.dtype) -> Tensor:
    """(F, K, n) -> (F, 2K, n)."""
    radians = (_fraction(turns) * turns.new_tensor([math.tau])).to(dtype)
    return torch.cat((radians.cos(), radians.sin()), dim=1)
