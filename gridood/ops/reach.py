"""How far from the origin a point may lie before rounding spoils its rates."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

# The range over which grid_code promises its accuracy.
MAX_COORDINATE = 2**31
# Neighbouring values of a dtype may be this share of a wavelength apart.
_COARSEST_STEP = 1 / 16
# In turns per unit. A code with a period of 2 can still be meant for whole numbers.
_WHOLE_RATE = 2 / 3


class Reach(NamedTuple):
    """`Reach` of csrc/grid_code/args.h."""

    turns: float
    whole_below: float
    whole_rate: float

    def misses(self, points: Tensor, wavevectors: Tensor) -> Tensor:
        """Which coordinates (..., D) are out of reach of some of the waves (F, K, D)."""
        rates = wavevectors.detach().double().abs().amax((0, 1)) / math.tau
        sizes = points.detach().double().abs()
        whole = (sizes == sizes.round()) & (sizes < self.whole_below) & (rates <= self.whole_rate)
        return (sizes * rates > self.turns) & ~whole

    def screened(self, points: Tensor, wavevectors: Tensor) -> Tensor:
        """The points in float64, with NaN for each coordinate that is out of reach."""
        if not wavevectors.numel():
            return points
        return points.double().masked_fill(self.misses(points, wavevectors), math.nan)

    def refuse(self, name: str, points: Tensor, wavevectors: Tensor) -> None:
        """Raise a ValueError if a finite coordinate is out of reach. This reads the values."""
        # vmap would not let the values be read, and may put its own dimension anywhere.
        values = torch.func.debug_unwrap(points).detach()
        missed = torch.func.debug_unwrap(self.misses(points, wavevectors) & points.isfinite())
        if not missed.any():
            return
        largest = values.double().nan_to_num(0, 0, 0).abs().max().item()
        length = math.tau / torch.func.debug_unwrap(wavevectors).abs().max().item()
        if self.turns not in (reach.turns for reach in _REACHES.values()):
            cause = (
                "the code's learned frequencies or orientations were rounded, and its rates are "
                f"right only within {self.turns * length:.3g} of the origin. Keep the code's "
                "tensors in float64"
            )
        else:
            cause = f"{points.dtype} is too coarse there for waves as short as {length:.3g}. "
            if self.whole_below and length * self.whole_rate >= 1:
                cause += f"Whole numbers are exact only below {self.whole_below:,.0f}, and others "
            else:
                cause += "Coordinates "
            is_wide = points.dtype.itemsize == 8
            cure = "Subtract an origin" if is_wide else "Make them as int64 or float64"
            cause += f"must stay below {self.turns * length:.3g}. {cure}"
        raise ValueError(f"{name}: got coordinates up to {largest:,.10g}, but {cause}") from None


def _of_floats(dtype: torch.dtype) -> Reach:
    eps = torch.finfo(dtype).eps
    return Reach(_COARSEST_STEP / eps, 2 / eps, _WHOLE_RATE)


_REACHES = {
    dtype: _of_floats(dtype)
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
}
# The op reads them as float64.
_REACHES[torch.int64] = _REACHES[torch.uint64] = _REACHES[torch.float64]._replace(
    whole_rate=math.inf
)


def reach_of(points: Tensor, most_turns: float = math.inf) -> Reach | None:
    """The reach of these points' dtype, in a code that is right for `most_turns` wavelengths."""
    reach = _REACHES.get(points.dtype) if isinstance(points, Tensor) else None
    if most_turns == math.inf or not isinstance(points, Tensor):
        return reach
    if reach is not None and reach.whole_below * reach.whole_rate <= most_turns:
        return reach
    return Reach(most_turns if reach is None else min(most_turns, reach.turns), 0.0, 0.0)


def can_refuse(points: Tensor) -> bool:
    """Whether reading these points would neither stall a GPU nor break a graph."""
    traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]
    return not traced and points.is_cpu
