"""`gridood.coreset`: the models that its picks train, their coverage, and its time and memory.

`--data` names the folders that hold Fashion-MNIST's four `.gz` files and `banking77-minilm.npz`.
That has the embeddings and labels of the pool in `X` and `y`, and of the test in `Xt` and `yt`.
"""

import gzip
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import processes
import torch
from harness import OURS, CannotRunError, Case, Options, Row, Target, speed_ups, timed
from torch import distributed

import gridood

K_MEANS_ROUNDS = 10


class Labelled(NamedTuple):
    pool: np.ndarray
    labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray


def topics(size: int, width: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Made-up embeddings in float16, and their topics. Topic n has 1 / n of the first one's items.

    Each topic spreads along 24 directions of its own, with noise in all others.
    """
    rng = np.random.default_rng(0)
    spectrum = unit(np.arange(1, width + 1)[None] ** -0.5)
    shares = 1 / np.arange(1, count + 1)
    labels = rng.choice(count, size, p=shares / shares.sum())
    x = np.empty((size, width), np.float16)
    normal = partial(rng.standard_normal, dtype=np.float32)
    for topic in range(count):
        rows = np.flatnonzero(labels == topic)
        spread = normal((len(rows), 24)) @ normal((24, width)) * (0.8 / 24**0.5)
        x[rows] = unit(spectrum * (normal(width) + spread + 0.3 * normal((len(rows), width))))
    return x, labels


def unit(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float32)
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def _found(name: str, options: Options) -> Path:
    for folder in options.data:
        if (folder / name).exists():
            return folder / name
    raise CannotRunError(f"pass the folder of {name} in --data")


def _stand_in() -> Labelled:
    x, labels = topics(600, 16, 4)
    return Labelled(unit(x[:500]), labels[:500], unit(x[500:]), labels[500:])


def banking(options: Options) -> Labelled:
    if options.tiny:
        return _stand_in()
    with np.load(_found("banking77-minilm.npz", options)) as data:
        return Labelled(unit(data["X"]), data["y"], unit(data["Xt"]), data["yt"])


def fashion(options: Options) -> Labelled:
    if options.tiny:
        return _stand_in()

    def read(name: str, header: int) -> np.ndarray:
        packed = _found(f"{name}-ubyte.gz", options).read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    return Labelled(
        unit(read("train-images-idx3", 16).reshape(-1, 784)),
        read("train-labels-idx1", 8),
        unit(read("t10k-images-idx3", 16).reshape(-1, 784)),
        read("t10k-labels-idx1", 8),
    )


def ours(x: np.ndarray, k: int, device: torch.device) -> np.ndarray:
    picks = gridood.coreset(x, k, device=device)
    assert len(set(picks.tolist())) == k, "gridood repeats a pick"
    return picks


def at_random(size: int, k: int, draws: int) -> list[np.ndarray]:
    return [np.random.default_rng(seed).choice(size, k, replace=False) for seed in range(draws)]


def coverage(items: np.ndarray, picks: np.ndarray) -> float:
    """The mean cosine from an item to its nearest pick."""
    chosen = torch.from_numpy(unit(picks)).T
    parts = torch.from_numpy(unit(items)).split(1024)
    return float(torch.cat([(part @ chosen).amax(1) for part in parts]).mean())


def dense_greedy(x: np.ndarray, k: int) -> np.ndarray:
    """Lazy greedy selection on the whole matrix of cosines."""
    x = unit(x)
    cosines, best, picks = x @ x.T, np.full(len(x), -1, np.float32), []
    bounds = cosines.sum(1) + len(x)
    while len(picks) < k:
        item = bounds.argmax()
        bounds[item] = np.maximum(cosines[item] - best, 0).sum()
        if bounds.argmax() == item:
            picks.append(item)
            best, bounds[item] = np.maximum(best, cosines[item]), -1
    return np.array(picks)


def accuracy(
    load: Callable[[Options], Labelled],
    k: int,
    options: Options,
    *,
    at_least: float | None = None,
    lead: float | None = None,
) -> Iterator[Row]:
    """Of logistic regression that is trained on the picks."""
    from sklearn.linear_model import LogisticRegression

    data, k = load(options), options.pick(k, tiny=20)

    def score(picks: np.ndarray) -> float:
        model = LogisticRegression(C=100, max_iter=1000).fit(data.pool[picks], data.labels[picks])
        return 100 * float(model.score(data.test, data.test_labels))

    chance = [score(picks) for picks in at_random(len(data.pool), k, options.rounds(10))]
    mean = statistics.mean(chance)
    yield Row("random", "% right", mean, min(chance), max(chance))
    bound = at_least if lead is None else mean + lead
    yield Row(OURS, "% right", score(ours(data.pool, k, options.device)), at_least=bound)


def gains(load: Callable[[], np.ndarray], options: Options) -> Iterator[Row]:
    """The gain in coverage over random picks, as a share of dense greedy selection's."""
    x = load()
    dense = dense_greedy(x, len(x) // 10)
    for k in (k for k in (10, 30, 100, 300, len(x) // 10) if k <= len(dense)):
        draws = at_random(len(x), k, options.rounds(max(3, 300 // k)))
        chance = statistics.mean(coverage(x, x[picks]) for picks in draws)
        best, found = coverage(x, x[dense[:k]]), coverage(x, x[ours(x, k, options.device)])
        for name, value in ("random", chance), ("dense greedy", best), (OURS, found):
            yield Row(name, f"coverage by {k}", value)
        share = 100 * (found - chance) / (best - chance)
        yield Row(OURS, f"% of the gain by {k}", share, at_least=90)


def against_apricot(options: Options) -> Iterator[Row]:
    x = banking(options).pool[:10_000]
    k = len(x) // 10
    contenders = {OURS: partial(ours, x, k, options.device)}
    targets = []
    if not options.tiny:  # It compiles for seconds at any size.
        from apricot import FacilityLocationSelection

        def apricot() -> np.ndarray:
            # It is faster on this matrix than with its own cosine.
            return FacilityLocationSelection(k, "precomputed").fit(x @ x.T + 1).ranking

        contenders["apricot"] = apricot
        targets.append(Target(5, wall=True))
    for name, pick in contenders.items():
        yield Row(name, "coverage", coverage(x, x[pick()]))
    yield from timed(contenders, options, *targets, rounds=3)


def _save_topics(path: Path, size: int) -> None:
    np.save(path, topics(size, 384, 200)[0])


def _ours_from_file(
    path: Path, device: torch.device, rounds: int
) -> tuple[np.ndarray, list[float], list[float], float]:
    """The picks, the seconds for all rows and for a tenth of them, and the peak in MB."""
    x = np.load(path, mmap_mode="r")
    seconds: dict[int, list[float]] = {len(x) // 10: [], len(x): []}
    ours(x[: len(x) // 100], 10, device)  # The first call loads code.
    for _ in range(rounds):
        for size, taken in seconds.items():
            start = time.perf_counter()
            picks = ours(x[:size], size // 100, device)
            taken.append(time.perf_counter() - start)
    return picks, seconds[len(x)], seconds[len(x) // 10], processes.peak_megabytes()


def _k_means_from_file(path: Path) -> tuple[np.ndarray, float]:
    """The row nearest each centre, and the seconds of k-means alone."""
    import faiss

    x = unit(np.load(path))
    start = time.perf_counter()
    model = faiss.Kmeans(x.shape[1], len(x) // 100, niter=K_MEANS_ROUNDS, spherical=True)
    model.train(x)
    seconds = time.perf_counter() - start
    return faiss.knn(model.centroids, x, 1, faiss.METRIC_INNER_PRODUCT)[1][:, 0], seconds


def from_file(size: int, options: Options) -> Iterator[Row]:
    """One in a hundred rows of a mapped file. Coverage is over the same 50,000 rows for all."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "topics.npy")
        processes.alone(_save_topics, path, size)
        picks, seconds, tenth, peak = processes.alone(
            _ours_from_file, path, options.device, options.rounds(2)
        )
        taken = statistics.median(seconds)
        yield Row(OURS, "seconds", taken, min(seconds), max(seconds))
        yield Row(OURS, "times a tenth's time", taken / statistics.median(tenth), at_most=14)
        yield Row(OURS, "MB beyond the file", peak - path.stat().st_size / 1e6, at_most=1000)

        x = np.load(path, mmap_mode="r")
        items = x[np.random.default_rng(1000).permutation(size)[:50_000]]
        yield Row("random", "coverage", coverage(items, x[at_random(size, len(picks), 1)[0]]))
        bound = None
        if not options.quick:  # It takes ten minutes.
            centres, theirs = processes.alone(_k_means_from_file, path)
            bound = coverage(items, x[centres])
            yield Row("faiss k-means", "seconds", theirs)
            yield from speed_ups({OURS: taken, "faiss k-means": theirs}, Target(10))
            yield Row("faiss k-means", "coverage", bound)
        yield Row(OURS, "coverage", coverage(items, x[picks]), at_least=bound)


def _on_rank(rank: int, folder: Path, rounds: int) -> None:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[rank % len(cores)]])
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", (folder / "store").as_uri(), world_size=2, rank=rank)
    x = np.load(folder / "topics.npy", mmap_mode="r")
    gridood.coreset(x[: len(x) // 100], 10)  # The first call loads code.
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        alone = gridood.coreset(x, len(x) // 100) if rank == 0 else None
        distributed.barrier()
        middle = time.perf_counter()
        shared = gridood.coreset(x, len(x) // 100, process_group=distributed.group.WORLD)
        seconds.append((middle - start, time.perf_counter() - middle))
        assert alone is None or np.array_equal(alone, shared), "two ranks pick other rows than one"
    np.save(folder / f"seconds-{rank}.npy", seconds)
    distributed.destroy_process_group()


def two_ranks(size: int, options: Options) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _save_topics(folder / "topics.npy", size)
        torch.multiprocessing.spawn(_on_rank, (folder, options.rounds(2)), 2)
        one, two = np.median(np.load(folder / "seconds-0.npy"), 0).tolist()
    yield Row("one rank", "seconds", one)
    yield Row("two ranks", "seconds", two)
    yield Row("one rank", "speed-up", one / two, at_least=1.5)


def cases(options: Options) -> Iterator[Case]:
    # First, since a child's peak of memory starts at its parent's.
    size = options.pick(10**6, tiny=2000)
    yield Case("speed from a file", partial(from_file, size, options), size, "items")
    size = options.pick(200_000, tiny=500)
    yield Case("speed on two ranks", partial(two_ranks, size, options), size, "items")
    yield Case("speed against apricot", partial(against_apricot, options))

    yield Case(
        "accuracy, Banking77", partial(accuracy, banking, 154, options, at_least=71), 154, "picks"
    )
    yield Case("accuracy, Banking77", partial(accuracy, banking, 500, options), 500, "picks")
    for k in 100, 500:
        rows = partial(accuracy, fashion, k, options, lead=-1.5)
        yield Case("accuracy, Fashion-MNIST", rows, k, "picks")

    size = options.pick(20_000, tiny=200)

    def sorted_topics() -> np.ndarray:
        x, labels = topics(size, 384, 40)
        return x[np.argsort(labels, kind="stable")]

    pools = {
        "Banking77": lambda: banking(options).pool,
        "Fashion-MNIST": lambda: fashion(options).pool[:size],
        "unequal clusters, sorted": sorted_topics,
        "noise": lambda: np.random.default_rng(0).normal(size=(size, 32)),
    }
    for name, load in pools.items():
        yield Case(f"coverage, {name}", partial(gains, load, options))
