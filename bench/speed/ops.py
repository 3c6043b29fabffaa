"""The ops beside PyTorch: which races run, and the ratios that they must reach."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from harness import Case, Options, Row, Target, expect_kernel, timed
from speed import op_races as races


@dataclass(frozen=True)
class Race:
    series: str
    unit: str
    size: int
    build: Callable[[], races.Contenders | AbstractContextManager[races.Contenders]]
    targets: tuple[Target, ...] = ()

    def rows(self, options: Options) -> Iterator[Row]:
        built = self.build()
        with nullcontext(built) if isinstance(built, dict) else built as contenders:
            yield from timed(contenders, options, *self.targets)


def _step_races(device: torch.device, quick: bool) -> Iterator[Race]:
    def build(precision: str) -> AbstractContextManager[races.Contenders]:
        from speed import lstm_step  # It needs more than torch, and the ops' races do not.

        return lstm_step.contenders(device, precision, compile_peer=not quick and gpu)

    def build_raven() -> AbstractContextManager[races.Contenders]:
        from speed import lstm_step

        return lstm_step.long_sequences(device)

    gpu = device.type == "cuda"
    yield Race("LSTM-64 of raven", "steps", 29, build_raven, (Target(1, "PyTorch", wall=True),))
    targets = (Target(1.5, "PyTorch", wall=True),) if gpu else (Target(4, "separate"),)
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
                    yield Race(f"{name}, {batch}", "block size", size, build, (Target(1),))


def _rotary_races(device: torch.device) -> Iterator[Race]:
    """`bench/run.py rotary` has the races against PyTorch. On a GPU these overflow the L2 cache."""
    tokens, targets = (8192, (Target(0.8, "copy"),)) if device.type == "cuda" else (256, ())
    for dtype in torch.bfloat16, torch.float32:
        for interleaved, pairing in (True, "interleaved"), (False, "halves"):
            series = f"rotary, {pairing}, {str(dtype).removeprefix('torch.')}"
            build = partial(races.rotary, tokens, dtype, interleaved, device)
            yield Race(series, "tokens", tokens, build, targets)


def plan(device: torch.device, quick: bool) -> Iterator[Race]:
    """Every race. A quick plan keeps the sizes that have targets, and compiles no peers."""
    gpu = device.type == "cuda"
    common = {"device": device, "compile_peer": not quick}

    def also(*sizes: int) -> tuple[int, ...]:
        return () if quick else sizes

    if gpu:
        code = {2560: (Target(10, "eager"),), 10**6: (Target(0.85, "fill reused"),)}
        gated = {9: (Target(5),), 144: (Target(5),), 1024: (Target(5, "torch.logdet"),)}
    else:
        code = {
            2560: (Target(40, "eager"), Target(4, "matmul"), Target(4, "band-major")),
            32768: (Target(1 / 1.15, "fill new"),),
        }
        gated = {9: (Target(5, "torch.logdet"),), 144: (Target(8, "torch.logdet"),)}

    yield from _sweep(
        "grid_code", "points", partial(races.grid_code, **common), also(32, 256, 8192), code
    )
    backward = partial(races.grid_code_backward, **common)
    yield from _sweep(
        "grid_code backward", "points", backward, also(256, 16384), {2560: (Target(10, "eager"),)}
    )
    for to_kernel, series in ((False, "gated_logdet to gates"), (True, "gated_logdet to both")):
        # Band selection works in float64.
        for dtype, suffix in (torch.float32, ""), (torch.float64, ", float64"):
            build = partial(races.gated_logdet, to_kernel=to_kernel, dtype=dtype, **common)
            yield from _sweep(series + suffix, "blocks of 100", build, also(1, 36), gated)
    greedy = partial(races.greedy_map, size=256, k=32, **common)
    yield from _sweep(
        "greedy_map", "kernels of 256", greedy, also(1, 8, 256), {64: (Target(5, "batched"),)}
    )
    large = 10_000 if gpu else 4000
    yield from _sweep(
        "greedy_map, one kernel",
        "items, of which a tenth are picked",
        lambda size: races.greedy_map(1, size, size // 10, **common),
        also(1000, 2000),
        {large: (Target(1, "batched"),)},
    )
    yield from _rotary_races(device)
    yield from _logdet_sizes(device, quick)
    yield from _step_races(device, quick)
    if not gpu:
        # Last, because MKL's batched LU can hang once the thread count has been changed.
        for count, size in ((576, 100), (1, 1024)):
            build = partial(races.thread_scaling, count, size, device)
            yield Race(
                "gated_logdet threads", "block size", size, build, (Target(1.7, "one thread"),)
            )
        build = partial(races.greedy_thread_scaling, large, large // 10, device)
        yield Race("greedy_map threads", "items", large, build, (Target(1.7, "one thread"),))


def cases(options: Options) -> Iterator[Case]:
    expect_kernel("grid_code", options.device)
    seen = set()
    for race in plan(options.device, options.quick):
        op = race.series.partition(",")[0]
        if not (options.tiny and op in seen):  # The first race of each op is its smallest.
            yield Case(race.series, partial(race.rows, options), race.size, race.unit)
        seen.add(op)
