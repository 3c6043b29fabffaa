"""Small calls among their real neighbours: just after NumPy's threads, and beside a busy core.

It sets no environment variable, as a user's program would not. Its times are means, because a
median would hide the rare long waits that it looks for.
"""

import functools
import os
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from harness import OURS, CannotRunError, Case, Options, Row, Target, speed_ups
from processes import busy_core
from speed.selection import by_pyversity, embeddings
from timing import Contender, on_threads

from gridood import GridCode, ops
from gridood.dpp import select
from gridood.ops.lstm_layer import lstm_layer
from gridood.studies.relations.reasoners.transformer import EncoderLayer

sys.path.append(str(Path(__file__).resolve().parents[2] / "scripts/gpu"))
from workloads import WORKLOADS

# Each op's count and size in `workloads`, from tens of microseconds to a millisecond or two.
SIZES = {
    "grid_code": ((256, 100), (2560, 100)),
    "grid_code_backward": ((64, 100), (512, 100)),
    "grid_phase_table": ((9, 100),),
    "grid_tokens": ((32, 100), (1024, 100)),
    "gated_logdet": ((1, 100), (9, 100)),
    "block_logdet": ((64, 8), (1, 256)),
    "greedy_map": ((1, 256), (32, 256)),
    "greedy_select": ((900, 512), (4000, 512)),
    "greedy_select_coreset": ((2000, 64),),
    "lstm_step": ((8, 128), (64, 128)),
    "kwta_settle": ((32, 200),),
    "leabra_update": ((32, 200),),
}


def mean_seconds(contenders: Mapping[str, Contender], options: Options) -> dict[str, float]:
    """Each contender runs for a tenth of a second at a turn."""
    spent, calls = dict.fromkeys(contenders, 0.0), dict.fromkeys(contenders, 0)
    for call in contenders.values():
        call()
    for _ in range(options.rounds(10)):
        for name, call in contenders.items():
            start = time.perf_counter()
            while (elapsed := time.perf_counter() - start) < options.pick(0.1, tiny=0.001):
                call()
                calls[name] += 1
            spent[name] += elapsed
    return {name: spent[name] / calls[name] for name in contenders}


def after_numpy(options: Options) -> Iterator[Row]:
    x = embeddings(900, 512).numpy()
    query = x[0] + np.random.default_rng(0).standard_normal(512, np.float32)
    lines = {
        OURS: lambda: select(x, 16, scores=x @ query),
        "pyversity": lambda: by_pyversity(x, x @ query, 16),
    }
    np.testing.assert_array_equal(*(line() for line in lines.values()))
    seconds = mean_seconds(lines, options)
    yield from (Row(name, "mean ms", 1e3 * taken) for name, taken in seconds.items())
    yield from speed_ups(seconds, Target(5))


def small_calls() -> Iterator[tuple[str, Contender]]:
    for op, sizes in SIZES.items():
        for count, size in sizes:
            yield f"{op}, {count} x {size}", WORKLOADS[op][0](count, size, torch.float32, "cpu")
    yield "GridCode, 256 points", functools.partial(GridCode(), torch.rand(256, 2))
    x = embeddings(900, 512)
    yield "select, 900 x 512", functools.partial(select, x, 16, scores=torch.rand(900))
    lstm = torch.randn(512, 100), torch.randn(512, 128), torch.randn(512), None
    flat = torch.cat(
        [weight.detach().flatten() for weight in EncoderLayer(64, 2, 32, 128).parameters()]
    )
    for count in 4, 64:
        tokens = torch.randn(10 * count, 100)
        yield (
            f"lstm_layer, {count} problems",
            functools.partial(lstm_layer, tokens, *lstm, 3, count),
        )
        layer = torch.randn(count, 5, 64), flat, 5, 2, 32, 128
        yield f"encoder_layer, {count} sequences", functools.partial(ops.encoder_layer, *layer)


def beside_a_busy_core(call: Contender, options: Options) -> Iterator[Row]:
    threads = {OURS: 2, "one thread": 1}
    with busy_core():
        calls = {name: functools.partial(on_threads, n, call) for name, n in threads.items()}
        seconds = mean_seconds(calls, options)
    yield from (Row(name, "mean ms", 1e3 * taken) for name, taken in seconds.items())
    yield Row("one thread", "slow-down", seconds[OURS] / seconds["one thread"], at_most=1.5)


def cases(options: Options) -> Iterator[Case]:
    if options.device.type != "cpu" or not (options.tiny or len(os.sched_getaffinity(0)) == 2):
        raise CannotRunError("it needs a CPU with just two cores: start it with `taskset -c 0,1`")
    torch.manual_seed(0)
    yield Case("select(x, 16, scores=x @ q) on 900 x 512", functools.partial(after_numpy, options))
    for name, call in small_calls():
        yield Case(name, functools.partial(beside_a_busy_core, call, options))
