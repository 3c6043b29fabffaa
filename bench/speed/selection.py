"""Times `gridood.dpp.select` from embeddings to indices, after checking each peer's picks."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import processes
import torch
from harness import OURS, Case, Options, Row, Target, expect_kernel, timed
from speed import selection_peers as peers
from timing import Contender, race
from torch import Tensor

from gridood.dpp import select
from gridood.dpp.select_problem import DEFAULT_RIDGE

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


def large_pool(size: int, k: int, device: torch.device) -> Contenders:
    x = embeddings(size, 384, device)
    layout = peers.by_columns if device.type == "cpu" else Tensor.contiguous
    return {
        "gridood": plain(x, k, "rbf"),
        "PyTorch, row by row": lambda: peers.rbf_rows(layout(x), k, 384**0.5),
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
    Job("pool: 500 of 100,000 x 384, RBF", partial(large_pool, 100_000, 500), 5, 5, is_long=True),
    Job("tokens: 64 of 576 x 4,096 with relevance", tokens, 3, 5),
)
TINY_JOB = Job("pool: 5 of 300 x 384, RBF", partial(large_pool, 300, 5), 1, 1)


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


def swapped_picks(contenders: Contenders) -> int:
    """The most pairs of picks that a peer swapped."""
    picks = {name: call().tolist() for name, call in contenders.items()}  # type: ignore[attr-defined]
    return max(swaps(picks[OURS], theirs, name) for name, theirs in picks.items())


def against_peers(job: Job, options: Options) -> Iterator[Row]:
    contenders = job.build(options.device)
    if gpu := options.device.type == "cuda":
        contenders = {name: peers.graphed(call) for name, call in contenders.items()}
    yield Row(OURS, "swapped pairs of picks", swapped_picks(contenders))
    target = Target(job.gpu_target if gpu else job.cpu_target)
    yield from timed(contenders, options, target, rounds=2 if job.is_long and not gpu else 15)


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _peak_beyond_input(size: int, dims: int, k: int, similarity: str) -> float:
    torch.manual_seed(0)
    x = embeddings(size, dims)
    plain(x[:100], 2, similarity)()  # Loads the code, which is not the job's memory.
    before = _resident_bytes("VmRSS")
    plain(x, k, similarity)()
    return (_resident_bytes("VmHWM") - before) / 1e6


def megabytes(size: int, dims: int, k: int, similarity: str) -> float:
    return processes.alone(_peak_beyond_input, size, dims, k, similarity)


def pool_memory(size: int, k: int) -> Iterator[Row]:
    yield Row(OURS, "MB beyond the input", megabytes(size, 384, k, "rbf"), at_most=400)


def growth(similarity: str, size: int, k: int) -> Iterator[Row]:
    sizes = {f"{count:,} items": count for count in (size, 10 * size)}
    calls = {name: plain(embeddings(count, 128), k, similarity) for name, count in sizes.items()}
    times = {name: timing.median * 1e3 for name, timing in race(calls, CPU, 3).items()}
    memory = {name: megabytes(count, 128, k, similarity) for name, count in sizes.items()}
    small, large = sizes
    for measure, values in ("ms", times), ("MB beyond the input", memory):
        yield Row(small, measure, values[small])
        yield Row(large, measure, values[large], at_most=12 * values[small])


def at_scale(size: int, dims: int, k: int, device: torch.device) -> Iterator[Row]:
    """One call, on bfloat16 features that are made on the GPU a piece at a time."""
    torch.cuda.empty_cache()
    most_bytes = 2e9
    needed, free = 2 * size * dims + most_bytes, torch.cuda.mem_get_info(device)[0]
    if free < needed:
        print(f"skipped: it needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free")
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
    yield Row(OURS, "seconds", seconds)
    yield Row(OURS, "MB beyond the input", used / 1e6, at_most=most_bytes / 1e6)


def expect_falling_residuals(picked: Tensor) -> None:
    """Had a pick added more than the one before it, it would have come first."""
    unit = torch.nn.functional.normalize(picked.double(), dim=-1)
    kernel = unit @ unit.T + DEFAULT_RIDGE * torch.eye(len(unit))
    if torch.linalg.cholesky(kernel).diagonal().square().diff().max() > 1e-5:
        raise AssertionError("gridood's picks are not in greedy order")


def against_topk(size: int, k: int, options: Options) -> Iterator[Row]:
    """`select` also reads every feature, to find the usable items, so these are short."""
    device = options.device
    x, scores = torch.randn(size, 4, device=device), torch.randn(size, device=device)
    contenders: Contenders = {
        "gridood": partial(select, x, k, scores=scores, diversity=0),
        "torch.topk": partial(torch.topk, scores, k),
    }
    stable = scores.sort(descending=True, stable=True).indices[:k]  # topk breaks ties any way.
    if not torch.equal(select(x, k, scores=scores, diversity=0), stable):
        raise AssertionError("gridood's picks differ from those of a stable sort")
    yield from timed(contenders, options, Target(1 / 3))


def cases(options: Options) -> Iterator[Case]:
    expect_kernel("greedy_select", options.device)
    is_cpu = options.device.type == "cpu"
    for job in options.pick(JOBS, tiny=(*JOBS[:3], TINY_JOB)):
        if is_cpu or job.gpu_target:
            yield Case(job.name, partial(against_peers, job, options))
    if is_cpu:
        size, k = options.pick((100_000, 500), tiny=(300, 5))
        yield Case(f"memory: {k} of {size:,} x 384, RBF", partial(pool_memory, size, k))
        for similarity in "cosine", "rbf":
            k = options.pick(200, tiny=5)
            yield Case(f"growth: {k} picks, {similarity}", partial(growth, similarity, size, k))
        return
    sizes = (100_000, 100), (10_000_000, 100), (10_000_000, 1_000_000)
    for size, k in options.pick(sizes, tiny=((1000, 10),)):
        name = f"top-k: {k:,} of {size:,} x 4, diversity = 0"
        yield Case(name, partial(against_topk, size, k, options))
    size, k = options.pick((10_000_000, 1000), tiny=(1000, 10))
    name = f"scale: {k:,} of {size:,} x 768 in bfloat16"
    yield Case(name, partial(at_scale, size, 768, k, options.device))
