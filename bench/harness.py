"""What every benchmark is made of: cases, which measure rows of one schema.

A benchmark is a function from `Options` to its cases. A case first checks that its contenders are
right, and raises an `AssertionError` if one is not.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
from timing import Contender, race

from gridood import ops

T = TypeVar("T")
OURS = "gridood"
# Not implementations: the time that the memory system alone takes.
LIMITS = ("fill new", "fill reused", "read once", "copy")


class CannotRunError(Exception):
    """The machine lacks something that the benchmark needs."""


@dataclass(frozen=True)
class Options:
    """The flags of `bench/run.py` that a benchmark reads."""

    device: torch.device
    quick: bool = False
    tiny: bool = False
    given_rounds: int | None = None
    against: Path | None = None
    data: Sequence[Path] = ()

    def rounds(self, usual: int) -> int:
        return self.given_rounds or self.pick(usual, tiny=min(usual, 2))

    def pick(self, usual: T, *, tiny: T) -> T:
        return tiny if self.tiny else usual


@dataclass(frozen=True)
class Row:
    """One number, with the range that it moved in and the bounds that are its target."""

    contender: str
    measure: str
    value: float
    low: float | None = None
    high: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most


@dataclass(frozen=True)
class Case:
    """Cases of one name that differ in `size`, counted in `unit`, are drawn as one panel."""

    name: str
    rows: Callable[[], Iterable[Row]]
    size: int | None = None
    unit: str = ""


@dataclass(frozen=True)
class Target:
    """The fastest peer whose name starts with `peer` takes at least `ratio` times as long."""

    ratio: float
    peer: str = ""
    wall: bool = False  # Whether wall time is judged, rather than time on the device.


def expect_kernel(op: str, device: torch.device) -> None:
    backend = ops.backend(op, device)
    if backend.name in ("reference", "unavailable"):
        raise CannotRunError(f"there is no native kernel to time: {backend.reason}")


def timed(
    contenders: Mapping[str, Contender], options: Options, *targets: Target, rounds: int = 15
) -> Iterator[Row]:
    """Each contender's time, and our speed-up over each peer. A GPU has two clocks for both."""
    timings = race(contenders, options.device, options.rounds(rounds))
    has_two_clocks = options.device.type == "cuda"
    for name, timing in timings.items():
        yield Row(name, "ms", 1e3 * timing.median, 1e3 * timing.low, 1e3 * timing.high)
        if has_two_clocks:
            yield Row(name, "wall ms", 1e3 * timing.wall)
    medians = {name: timing.median for name, timing in timings.items()}
    if has_two_clocks:
        walls = {name: timing.wall for name, timing in timings.items()}
        yield from speed_ups(medians, *(target for target in targets if not target.wall))
        yield from speed_ups(walls, *(t for t in targets if t.wall), measure="wall speed-up")
    else:
        yield from speed_ups(medians, *targets)


def speed_ups(
    seconds: Mapping[str, float], *targets: Target, measure: str = "speed-up"
) -> Iterator[Row]:
    ratios = {name: taken / seconds[OURS] for name, taken in seconds.items() if name != OURS}
    bounds = {}
    for target in targets:
        peers = [name for name in ratios if name.startswith(target.peer)]
        if not target.peer:
            peers = [name for name in peers if name not in LIMITS]
        bounds[min(peers, key=ratios.__getitem__)] = target.ratio
    for name, ratio in ratios.items():
        yield Row(name, measure, ratio, at_least=bounds.get(name))
