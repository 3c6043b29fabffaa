"""The paper's band selection in one call."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from gridood import dpp
from gridood.codes.grid import GridCode
from gridood.ops.checks import whole_number

_RATES_PER_CHUNK = 2**21


@torch.inference_mode(False)
@torch.no_grad()
def select_bands(
    code: GridCode, points: Tensor, count: int = 1, *, tolerance: float = 0.05, seed: int = 0
) -> GridCode:
    """Choose the bands of a grid code by the paper's DPP attention.

    Args:
        code: The code whose bands are the candidates.
        points: The training region or a sample of it, of shape `(..., D)`. The kernel V is scaled
            by `dpp.kernel_scale`, so the choice depends on where the points lie and not on how
            many there are.
        count: How many bands to keep.
        tolerance: Bands within this fraction of the best score count as tied, and the finest of
            them is chosen.
        seed: The seed of the gates' starting values. Torch's global generator is not used.

    Returns:
        A new code of the chosen bands, best first, whose `bands` gives their indices. It has the
        same rates as those bands of `code`, and its own copy of their parameters.
    """
    if not isinstance(code, GridCode):
        raise TypeError(
            f"code: expected a GridCode, got {type(code).__name__}; "
            "gridood.nn.DPPAttention chooses among other features"
        )
    frequencies = code.frequencies.tolist()
    count = whole_number("count", count, least=1)
    if count > len(frequencies):
        raise ValueError(
            f"count: expected at most the code's {len(frequencies)} bands, got {count}"
        )
    points = _rows(points, code.wavevectors.shape[-1]).to(code.phases.device)

    exact = copy.deepcopy(code).double()
    chunks = points.split(max(16, _RATES_PER_CHUNK // code.out_features))
    kernel = dpp.dpp_kernel_of_chunks(map(exact.by_band, chunks))
    kernel.mul_(dpp.kernel_scale(locations=len(points), cells=code.out_features))
    _, scores = dpp.fit_gates(kernel, seed=seed)
    ranked = dpp.rank_bands(scores.tolist(), frequencies, tolerance=tolerance)
    return _only(code, ranked[:count])


def _rows(points: Any, dimensions: int) -> Tensor:
    if not isinstance(points, Tensor):
        # Python's floats would otherwise be rounded to float32.
        points = torch.as_tensor(points, dtype=None if hasattr(points, "dtype") else torch.float64)
    if points.dim() < 2 or points.shape[-1] != dimensions or points.numel() < 2 * dimensions:
        raise ValueError(
            f"points: expected at least 2, in shape (..., {dimensions}), got {tuple(points.shape)}"
        )
    if not points.isfinite().all():
        raise ValueError("points: expected finite coordinates, got NaN or infinity")
    rows = points.flatten(0, -2)
    if (rows == rows[0]).all():
        raise ValueError(f"points: expected some that differ, but all are {rows[0].tolist()}")
    return rows


def _only(code: GridCode, places: list[int]) -> GridCode:
    """A copy of the code with only the bands at these places."""
    kept = copy.deepcopy(code)
    for name, parameter in code.named_parameters(recurse=False):
        setattr(kept, name, nn.Parameter(parameter[places], parameter.requires_grad))
    for name, buffer in code.named_buffers(recurse=False):
        setattr(kept, name, buffer[places])
    # What `reset_parameters` returns to. Values that all bands share have no dimension for bands.
    for name, values in code._first_values.items():
        table = getattr(code, name)
        if table is not None and torch.tensor(values, device="cpu").dim() == table.dim():
            kept._first_values[name] = [values[place] for place in places]
    kept._tabulate()
    return kept
