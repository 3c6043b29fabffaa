"""Times contenders side by side."""

import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

Contender = Callable[[], object]

# A burst is long enough to time, and short enough that a noisy spell hits every contender alike.
BURST_SECONDS = 0.02
# A burst on the device is queued in full before it starts, and CUDA's queue is not long.
_MOST_QUEUED_CALLS = 10
_FASTEST_CLOCK_HERTZ = 3.2e9


@dataclass(frozen=True)
class Timing:
    """Seconds a call on the device: the median over bursts and its quartiles. Then on the wall.

    On the CPU the two clocks are one.
    """

    median: float
    low: float
    high: float
    wall: float


def on_threads(count: int, call: Contender) -> object:
    """Makes the call with this many of torch's threads, and leaves that count set."""
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
    return call()


def _on_wall(call: Contender, repeats: int, device: torch.device) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def _on_gpu(call: Contender, repeats: int, wall: float) -> float:
    """The GPU is held up until Python has queued every call, so that Python's time is left out.

    A contender that waits for the GPU cannot be queued, and pays for its waits.
    """
    repeats = min(repeats, _MOST_QUEUED_CALLS)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(int((repeats * wall + 1e-3) * _FASTEST_CLOCK_HERTZ))
    start.record()
    for _ in range(repeats):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / repeats


def race(
    contenders: Mapping[str, Contender],
    device: torch.device,
    rounds: int,
    burst: float = BURST_SECONDS,
) -> dict[str, Timing]:
    """Time per call, in bursts that take turns in shuffled order."""
    repeats = {}
    for name, call in contenders.items():
        call()
        repeats[name] = max(1, round(burst / _on_wall(call, 1, device)))
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(contenders), len(contenders)):
            call = contenders[name]
            if repeats[name] > 1:
                call()  # The one before left the caches and the allocator its own way.
            wall = _on_wall(call, repeats[name], device)
            own = _on_gpu(call, repeats[name], wall) if device.type == "cuda" else wall
            samples[name].append((own, wall))
    return {name: _summary(*zip(*pairs, strict=True)) for name, pairs in samples.items()}


def _summary(on_device: Sequence[float], on_wall: Sequence[float]) -> Timing:
    ordered = sorted(on_device)
    low, high = ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]
    return Timing(statistics.median(ordered), low, high, statistics.median(on_wall))
