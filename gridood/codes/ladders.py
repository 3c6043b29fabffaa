"""Ladders: the frequencies of a grid code's bands."""

import math
from collections.abc import Iterable, Sequence

from gridood.codes import arguments
from gridood.ops.checks import whole_number

# The frequencies of each named ladder, in cycles per unit length.
PRESETS: dict[str, tuple[float, ...]] = {
    "paper": tuple(0.0028 * 2 ** (band / 2) for band in range(9)),
    "bicanski-burgess": (0.0014, 0.002, 0.0028, 0.004, 0.0055, 0.0077, 0.0108, 0.0151, 0.0211),
}
# The side of the training region that the paper's ladder suits.
_PAPER_REGION = 100


def preset_ladder(name: str, count: int) -> tuple[float, ...]:
    """Return the first `count` frequencies of a preset. Past its end, each is √2 times the last."""
    count = whole_number("count", count, least=0)
    ladder = PRESETS[name]
    beyond = (ladder[-1] * 2 ** (step / 2) for step in range(1, count - len(ladder) + 1))
    return (*ladder[:count], *beyond)


def fitting_ladder(region_size: float, count: int = 9) -> tuple[float, ...]:
    """Return `count` frequencies, √2 apart, that suit a training region of side `region_size`.

    The finest band repeats as often in that region as the paper's finest does in its own.
    """
    region_size = arguments.length("region_size", region_size)
    count = whole_number("count", count, least=1)
    finest = PRESETS["paper"][-1] * _PAPER_REGION / region_size
    return tuple(finest / 2 ** (step / 2) for step in reversed(range(count)))


def checked_ladder(ladder: str | Sequence[float]) -> Sequence[float]:
    if isinstance(ladder, str):
        if ladder not in PRESETS:
            raise ValueError(f"ladder: expected one of {', '.join(PRESETS)}, got {ladder!r}")
        return PRESETS[ladder]
    if not isinstance(ladder, Iterable):
        raise TypeError(f"ladder: expected a preset's name or frequencies, got {ladder!r}")
    frequencies = [float(frequency) for frequency in ladder]
    if not frequencies or not all(0 < frequency < math.inf for frequency in frequencies):
        raise ValueError(f"ladder: expected positive finite frequencies, got {frequencies}")
    return frequencies
