"""Times `gridood.dpp.select` from embeddings to indices, after checking each peer's picks."""

import argparse
import importlib.util
import json
import multiprocessing
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import selection_peers as peers
import torch
from run import hardware
from timing import Contender, race
from torch import Tensor

from gridood import ops
from gridood.dpp import select
from gridood.dpp.select import DEFAULT_RIDGE

Contenders = dict[str, Contender]
CPU = torch.device("cpu")


def embeddings(size: int, dims: int, device: torch.device = CPU) -> Tensor:
    """Fifty clusters, as far apart as they are wide. No temporary adds to the peak memory."""
    x, centres = torch.randn(size, dims), torch.randn(50, dims)
    for part in x.split(250):
        part += centres[torch.randint(50, (len(part),))]
    return x.to(device)


def query_scores(x: Tensor) -> Tensor:
    """Cosines to a query that lies near the first item."""
    return torch.cosine_similarity(x, x[0] + 2 * torch.randn(x.shape[1]).to(x.device))


def by_pyversity(x: np.ndarray, scores: np.ndarray, k: int) -> np.ndarray:
    from pyversity.strategies import dpp

    return dpp(x, scores, k).indices


def rerank(size: int, dims: int, k: int, device: torch.device) -> Contenders:
    x = embeddings(size, dims, device)
    scores = query_scores(x)
    if device.type == "cuda":
        return {
            "gridood": partial(select, x, k, scores=scores),
            "PyTorch, row by row": lambda: peers.cosine_rows(x, k, peers.quality_of(scores)),
            "PyTorch, dense": lambda: peers.cosine_dense(x, k, peers.quality_of(scores)),
        }
    return {
        "gridood": partial(select, x.numpy(), k, scores=scores.numpy()),
        "pyversity": partial(by_pyversity, x.numpy(), scores.numpy(), k),
    }


def ragged(device: torch.device) -> Contenders:
    """Each side gets the layout that suits it: padded with a mask, or views of the real items."""
    x = torch.stack([embeddings(1000, 384) for _ in range(32)])
    scores, sizes = torch.stack([query_scores(row) for row in x]), torch.randint(500, 1001, (32,))
    mask = torch.arange(1000) < sizes[:, None]
    queries = [(x[b, :size].numpy(), scores[b, :size].numpy()) for b, size in enumerate(sizes)]
    return {
        "gridood": partial(select, x.numpy(), 20, scores=scores.numpy(), mask=mask.numpy()),
        "pyversity": lambda: np.stack([by_pyversity(*query, 20) for query in queries]),
    }


def plain(x: Tensor, k: int, similarity: str) -> Contender:
    rbf = {"similarity": "rbf", "length_scale": x.shape[1] ** 0.5}
    return partial(select, x, k, **(rbf if similarity == "rbf" else {}))


def coreset(device: torch.device) -> Contenders:
    x = embeddings(100_000, 384, device)
    layout = peers.by_columns if device.type == "cpu" else Tensor.contiguous
    return {
        "gridood": plain(x, 500, "rbf"),
        "PyTorch, row by row": lambda: peers.rbf_rows(layout(x), 500, 384**0.5),
    }


def tokens(device: torch.device) -> Contenders:
    x = embeddings(576, 4096, device)
    relevance = query_scores(x)
    relevance = (relevance - relevance.min() + 1e-6) / (relevance.max() - relevance.min())
    return {
        "gridood": lambda: select(x, 64, log_quality=relevance.log()),
        "PyTorch, dense": partial(peers.cosine_dense, x, 64, relevance),
        "PyTorch, row by row": partial(peers.cosine_rows, x, 64, relevance),
        "PyTorch, column-major": lambda: peers.cosine_rows(peers.by_columns(x), 64, relevance),
    }


@dataclass(frozen=True)
class Job:
    name: str
    build: Callable[[torch.device], Contenders]
    cpu_target: float
    gpu_target: float | None = None
    is_long: bool = False  # Its peer takes many seconds on a CPU.


JOBS = (
    Job("rerank: 1,000 x 384 with scores, k = 20", partial(rerank, 1000, 384, 20), 5, 5),
    Job("ragged: 32 queries of 500 to 1,000 x 384, k = 20", ragged, 10),
    Job("small: 100 x 256 with scores, k = 10", partial(rerank, 100, 256, 10), 2),
    Job("coreset: 500 of 100,000 x 384, RBF", coreset, 5, 5, is_long=True),
    Job("tokens: 64 of 576 x 4,096 with relevance", tokens, 3, 5),
)


def swaps(ours: list[int], theirs: list[int], peer: str) -> int:
    """Picks must be equal. Of hundreds, a few pairs of neighbours may be in the other order.

    That happens in float32 when two gains are within rounding of each other.
    """
    theirs, count = list(theirs), 0
    for i in range(len(ours) - 1):
        if ours[i : i + 2] == theirs[i : i + 2][::-1]:
            theirs[i : i + 2], count = ours[i : i + 2], count + 1
    if ours != theirs or count > len(ours) // 200:
        raise AssertionError(f"gridood's picks differ from those of {peer}")
    return count


def checked_once(contenders: Contenders) -> tuple[dict[str, float], int]:
    """The seconds that each took, and the most pairs of picks that a peer swapped."""
    picks, seconds = {}, {}
    for name, call in contenders.items():
        start = time.perf_counter()
        picks[name] = call().tolist()  # type: ignore[attr-defined]
        seconds[name] = time.perf_counter() - start
    return seconds, max(swaps(picks["gridood"], theirs, name) for name, theirs in picks.items())


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def against_peers(job: Job, device: torch.device, rounds: int) -> Iterator[dict[str, Any]]:
    torch.manual_seed(0)
    contenders = job.build(device)
    if gpu := device.type == "cuda":
        contenders = {name: peers.graphed(call) for name, call in contenders.items()}
    first, swapped = checked_once(contenders)
    if job.is_long and not gpu:
        times = {name: 1e3 * min(s, first[name]) for name, s in checked_once(contenders)[0].items()}
    else:
        times = {name: 1e3 * t.median for name, t in race(contenders, device, rounds).items()}
    ratio = min(ms for name, ms in times.items() if name != "gridood") / times["gridood"]
    target = job.gpu_target if gpu else job.cpu_target
    yield {
        "job": job.name,
        "ms": {name: _rounded(ms) for name, ms in times.items()},
        "times faster than the best peer": _rounded(ratio),
        "swapped pairs of picks": swapped,
        "at least": target,
        "met": ratio >= target,
    }


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _peak_beyond_input(size: int, dims: int, k: int, similarity: str) -> float:
    torch.manual_seed(0)
    x = embeddings(size, dims)
    plain(x[:100], 2, similarity)()  # Loads the code, which is not the job's memory.
    before = _resident_bytes("VmRSS")
    plain(x, k, similarity)()
    return (_resident_bytes("VmHWM") - before) / 1e6


def megabytes(*problem: Any) -> float:
    """In a process of its own, so that its peak memory is its own. Linux only."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_peak_beyond_input, problem)


def coreset_memory(name: str) -> Iterator[dict[str, Any]]:
    used = megabytes(100_000, 384, 500, "rbf")
    yield {"job": name, "MB beyond the input": _rounded(used), "at most": 400, "met": used <= 400}


def growth(similarity: str, name: str) -> Iterator[dict[str, Any]]:
    torch.manual_seed(0)
    sizes = {"100,000": 100_000, "1,000,000": 1_000_000}
    calls = {key: plain(embeddings(size, 128), 200, similarity) for key, size in sizes.items()}
    times = {key: timing.median * 1e3 for key, timing in race(calls, CPU, 3).items()}
    memory = {key: megabytes(size, 128, 200, similarity) for key, size in sizes.items()}
    for unit, values in (("ms", times), ("MB beyond the input", memory)):
        ratio = values["1,000,000"] / values["100,000"]
        figures = {key: _rounded(value) for key, value in values.items()}
        yield {
            "job": name,
            unit: figures,
            "ratio": _rounded(ratio),
            "at most": 12,
            "met": ratio <= 12,
        }


def at_scale(
    name: str, size: int, dims: int, k: int, device: torch.device
) -> Iterator[dict[str, Any]]:
    """One call, on bfloat16 features that are made on the GPU a piece at a time."""
    torch.cuda.empty_cache()
    most_bytes = 2e9
    needed, free = 2 * size * dims + most_bytes, torch.cuda.mem_get_info(device)[0]
    if free < needed:
        print(f"skipped {name}: it needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free")
        return
    torch.manual_seed(0)
    x = torch.empty(size, dims, dtype=torch.bfloat16, device=device)
    centres = torch.randn(50, dims, device=device)
    for part in x.split(100_000):
        part.normal_().add_(centres[torch.randint(50, (len(part),), device=device)])
    select(x[:300_000], 20)  # Loads the kernels, which is not the job's time.
    torch.cuda.synchronize(device)
    torch.cuda.reset_peak_memory_stats(device)
    before, start = torch.cuda.memory_allocated(device), time.perf_counter()
    picks = select(x, k)
    torch.cuda.synchronize(device)
    seconds, used = time.perf_counter() - start, torch.cuda.max_memory_allocated(device) - before
    expect_falling_residuals(x[picks].cpu())
    yield {
        "job": name,
        "seconds": _rounded(seconds),
        "MB beyond the input": _rounded(used / 1e6),
        "at most": round(most_bytes / 1e6),
        "met": used <= most_bytes,
    }


def expect_falling_residuals(picked: Tensor) -> None:
    """Had a pick added more than the one before it, it would have come first."""
    unit = torch.nn.functional.normalize(picked.double(), dim=-1)
    kernel = unit @ unit.T + DEFAULT_RIDGE * torch.eye(len(unit))
    if torch.linalg.cholesky(kernel).diagonal().square().diff().max() > 1e-5:
        raise AssertionError("gridood's picks are not in greedy order")


def against_topk(
    name: str, size: int, k: int, device: torch.device, rounds: int
) -> Iterator[dict[str, Any]]:
    """`select` also reads every feature, to find the usable items, so these are short."""
    torch.manual_seed(0)
    x, scores = torch.randn(size, 4, device=device), torch.randn(size, device=device)
    contenders: Contenders = {
        "gridood": partial(select, x, k, scores=scores, diversity=0),
        "torch.topk": partial(torch.topk, scores, k),
    }
    stable = scores.sort(descending=True, stable=True).indices[:k]  # topk breaks ties any way.
    if not torch.equal(select(x, k, scores=scores, diversity=0), stable):
        raise AssertionError("gridood's picks differ from those of a stable sort")
    times = {key: 1e3 * timing.median for key, timing in race(contenders, device, rounds).items()}
    ratio = times["gridood"] / times["torch.topk"]
    yield {
        "job": name,
        "ms": {key: _rounded(ms) for key, ms in times.items()},
        "ratio": _rounded(ratio),
        "at most": 3,
        "met": ratio <= 3,
    }


def plan(device: torch.device, rounds: int) -> dict[str, Callable[[], Iterator[dict[str, Any]]]]:
    jobs = [job for job in JOBS if device.type == "cpu" or job.gpu_target]
    steps = {job.name: partial(against_peers, job, device, rounds) for job in jobs}
    if device.type == "cpu":
        name = "memory: 500 of 100,000 x 384, RBF"
        steps[name] = partial(coreset_memory, name)
        for similarity in ("cosine", "rbf"):
            name = f"growth, {similarity}: 1,000,000 over 100,000 x 128, k = 200"
            steps[name] = partial(growth, similarity, name)
    else:
        for size, k in (100_000, 100), (10_000_000, 100), (10_000_000, 1_000_000):
            name = f"top-k: {k:,} of {size:,} x 4, diversity = 0"
            steps[name] = partial(against_topk, name, size, k, device, rounds)
        name = "scale: 1,000 of 10,000,000 x 768 in bfloat16"
        steps[name] = partial(at_scale, name, 10_000_000, 768, 1000, device)
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=CPU)
    parser.add_argument("--out", type=Path, default=Path("reports/selection.json"))
    parser.add_argument("--only", default="", help="only the jobs whose name matches this pattern")
    parser.add_argument("--rounds", type=int, default=15, help="timed bursts per contender")
    args = parser.parse_args()
    backend = ops.backend("greedy_select", args.device)
    steps = [
        step for name, step in plan(args.device, args.rounds).items() if re.search(args.only, name)
    ]
    if backend.name in ("reference", "unavailable"):
        parser.error(f"no native kernel to time: {backend.reason}")
    if args.device.type == "cpu" and not importlib.util.find_spec("pyversity"):
        parser.error("pyversity is not installed: it is in the `oracles` extra")
    if not steps:
        parser.error(f"no job is left by --only {args.only!r}")
    if args.rounds < 2:
        parser.error("--rounds must be at least 2")

    rows: list[dict[str, Any]] = []
    setting = {"hardware": hardware(args.device), "backend": backend.name}
    setting |= {"torch": torch.__version__, "numpy": np.__version__}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    for step in steps:
        for row in step():
            print(json.dumps(row), flush=True)
            rows.append(row)
            args.out.write_text(json.dumps({**setting, "targets": rows}, indent=1) + "\n")
    missed = sum(not row["met"] for row in rows)
    if rows:
        print(f"{missed} of {len(rows)} targets are missed" if missed else "every target is met")


if __name__ == "__main__":
    main()
