"""256 samples of a k-DPP with N = 1,000 and k = 20, beside DPPy. Needs the `oracles` extra.

Each side starts from the kernel or the features, so each pays for its own factorisation.
"""

import contextlib
import functools
import io
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from dppy.finite_dpps import FiniteDPP
from harness import CannotRunError, Case, Options, Row

from gridood.dpp import DPP

SAMPLES = 256


def peer_of(form: str, data: np.ndarray) -> FiniteDPP:
    with contextlib.redirect_stdout(io.StringIO()):  # It announces the dual kernel.
        return FiniteDPP(
            "likelihood", **({"L": data} if form == "kernel" else {"L_gram_factor": data.T})
        )


def peer_samples(peer: FiniteDPP, size: int) -> list[list[int]]:
    state = np.random.RandomState(0)
    return [peer.sample_exact_k_dpp(size, random_state=state) for _ in range(SAMPLES)]


def median_seconds(
    contenders: dict[str, Callable[[], object]], options: Options
) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(options.rounds(5)):
        for name, call in contenders.items():
            # NumPy's and torch's idle threads spin a while, and slow each other.
            time.sleep(options.pick(0.2, tiny=0))
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def compare(form: str, options: Options) -> Iterator[Row]:
    items, size = options.pick((1000, 20), tiny=(20, 2))
    if form == "kernel":
        points = torch.rand(items, 8, dtype=torch.float64)
        data = (-(torch.cdist(points, points) ** 2)).exp()
    else:
        features = torch.randn(items, options.pick(384, tiny=8), dtype=torch.float64)
        data = torch.nn.functional.normalize(features, dim=-1)
    single, array = data.float(), data.numpy()
    ours, peer = DPP(**{form: data}), peer_of(form, array)
    theirs = torch.zeros(SAMPLES, items, dtype=torch.bool)
    theirs.scatter_(1, torch.tensor(np.array(peer_samples(peer, size))), True)
    # Samples of one distribution have the same mean log-probability, within its error.
    expected = ours.log_prob(theirs, size)
    for given in (single, data):
        found = ours.log_prob(DPP(**{form: given}).sample(SAMPLES, size), size)
        if (found.mean() - expected.mean()).abs() > 4 * expected.std() * (2 / SAMPLES) ** 0.5:
            raise AssertionError(f"From {form} in {given.dtype}, the samples differ from DPPy's.")
    contenders = {
        "DPPy": lambda: peer_samples(peer_of(form, array), size),
        "float32": lambda: DPP(**{form: single}).sample(SAMPLES, size),
        "float64": lambda: DPP(**{form: data}).sample(SAMPLES, size),
        "DPPy, later calls": lambda: peer_samples(peer, size),
        "float64, later calls": lambda: ours.sample(SAMPLES, size),
    }
    seconds = median_seconds(contenders, options)
    for name, taken in seconds.items():
        yield Row(name, "ms", 1e3 * taken)
        if not name.startswith("DPPy"):
            peer_seconds = seconds["DPPy, later calls" if "later" in name else "DPPy"]
            yield Row(name, "times DPPy's speed", peer_seconds / taken)


def cases(options: Options) -> Iterator[Case]:
    if options.device.type != "cpu":
        raise CannotRunError("its peer runs only on the CPU")
    yield Case("from an RBF kernel", functools.partial(compare, "kernel", options))
    yield Case("from features", functools.partial(compare, "features", options))
