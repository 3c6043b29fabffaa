"""Which races run, and the ratios that they must reach."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import races
import torch

# Not implementations: the time that the memory system alone takes.
LIMITS = ("fill new", "fill reused", "read once")


@dataclass(frozen=True)
class Target:
    """The fastest peer whose name starts with `peer` takes at least `ratio` times as long."""

    peer: str
    ratio: float
    wall: bool = False  # Whether wall time is judged, rather than time on the device.


@dataclass(frozen=True)
class Race:
    series: str
    unit: str
    size: int
    build: Callable[[], races.Contenders | AbstractContextManager[races.Contenders]]
    targets: tuple[Target, ...] = ()

    def contenders(self) -> AbstractContextManager[races.Contenders]:
        built = self.build()
        return nullcontext(built) if isinstance(built, dict) else built


def _step_races(device: torch.device, quick: bool) -> Iterator[Race]:
    def build(precision: str) -> AbstractContextManager[races.Contenders]:
        import lstm_step  # The training package needs more than torch, and the ops' races do not.

        return lstm_step.contenders(device, precision, compile_peer=not quick and gpu)

    def build_raven() -> AbstractContextManager[races.Contenders]:
        import lstm_step

        return lstm_step.long_sequences(device)

    gpu = device.type == "cuda"
    yield Race("LSTM-64 of raven", "steps", 29, build_raven, (Target("PyTorch", 1, wall=True),))
    targets = (Target("PyTorch", 1.5, wall=True),) if gpu else (Target("separate", 4),)
    for precision in ("float32", "tf32", "bfloat16") if gpu else ("float32",):
        series = f"LSTM-512 step, {precision}" if gpu else "LSTM-512 step"
        yield Race(series, "problems", 256, partial(build, precision), targets)


def _sweep(
    series: str,
    unit: str,
    build: Callable[..., races.Contenders],
    sizes: tuple[int, ...],
    targets: dict[int, tuple[Target, ...]],
) -> Iterator[Race]:
    for size in sorted({*sizes, *targets}):
        yield Race(series, unit, size, partial(build, size), targets.get(size, ()))


def _logdet_sizes(device: torch.device, quick: bool) -> Iterator[Race]:
    sizes = (8, 128, 1024) if quick else (8, 16, 32, 64, 128, 256, 512, 1024)
    entries = 2**24 if device.type == "cuda" else 2**20
    for backward, passes in ((False, "forward"), (True, "with backward")):
        for dtype in (torch.float32, torch.float64):
            name = f"block_logdet {passes}, {str(dtype).removeprefix('torch.')}"
            for batch in ("batch",) if quick else ("batch", "one block"):
                for size in sizes:
                    count = entries // size**2 if batch == "batch" else 1
                    build = partial(races.block_logdet, count, size, dtype, device, backward)
                    yield Race(f"{name}, {batch}", "block size", size, build, (Target("", 1),))


def plan(device: torch.device, quick: bool) -> Iterator[Race]:
    """Every race. A quick plan keeps the sizes that have targets, and compiles no peers."""
    gpu = device.type == "cuda"
    common = {"device": device, "compile_peer": not quick}

    def also(*sizes: int) -> tuple[int, ...]:
        return () if quick else sizes

    if gpu:
        code = {2560: (Target("eager", 10),), 10**6: (Target("fill reused", 0.85),)}
        gated = {9: (Target("", 5),), 144: (Target("", 5),), 1024: (Target("torch.logdet", 5),)}
    else:
        code = {
            2560: (Target("eager", 40), Target("matmul", 4), Target("band-major", 4)),
            32768: (Target("fill new", 1 / 1.15),),
        }
        gated = {9: (Target("torch.logdet", 5),), 144: (Target("torch.logdet", 8),)}

    yield from _sweep(
        "grid_code", "points", partial(races.grid_code, **common), also(32, 256, 8192), code
    )
    backward = partial(races.grid_code_backward, **common)
    yield from _sweep(
        "grid_code backward", "points", backward, also(256, 16384), {2560: (Target("eager", 10),)}
    )
    for to_kernel, series in ((False, "gated_logdet to gates"), (True, "gated_logdet to both")):
        # Band selection works in float64.
        for dtype, suffix in (torch.float32, ""), (torch.float64, ", float64"):
            build = partial(races.gated_logdet, to_kernel=to_kernel, dtype=dtype, **common)
            yield from _sweep(series + suffix, "blocks of 100", build, also(1, 36), gated)
    greedy = partial(races.greedy_map, size=256, k=32, **common)
    yield from _sweep(
        "greedy_map", "kernels of 256", greedy, also(1, 8, 256), {64: (Target("batched", 5),)}
    )
    large = 10_000 if gpu else 4000
    yield from _sweep(
        "greedy_map, one kernel",
        "items, of which a tenth are picked",
        lambda size: races.greedy_map(1, size, size // 10, **common),
        also(1000, 2000),
        {large: (Target("batched", 1),)},
    )
    yield from _logdet_sizes(device, quick)
    yield from _step_races(device, quick)
    if not gpu:
        # Last, because MKL's batched LU can hang once the thread count has been changed.
        for count, size in ((576, 100), (1, 1024)):
            build = partial(races.thread_scaling, count, size, device)
            yield Race(
                "gated_logdet threads", "block size", size, build, (Target("one thread", 1.7),)
            )
        build = partial(races.greedy_thread_scaling, large, large // 10, device)
        yield Race("greedy_map threads", "items", large, build, (Target("one thread", 1.7),))
