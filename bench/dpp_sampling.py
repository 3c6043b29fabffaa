"""256 samples of a k-DPP with N = 1,000 and k = 20, beside DPPy. Needs the `oracles` extra.

Each side starts from the kernel or the features, so each pays for its own factorisation.
"""

import argparse
import contextlib
import io
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from dppy.finite_dpps import FiniteDPP

from gridood._runtime.devices import describe_hardware
from gridood.dpp import DPP

ITEMS, SIZE, SAMPLES = 1000, 20, 256
CPU = torch.device("cpu")


def peer_of(form: str, data: np.ndarray) -> FiniteDPP:
    with contextlib.redirect_stdout(io.StringIO()):  # It announces the dual kernel.
        return FiniteDPP(
            "likelihood", **({"L": data} if form == "kernel" else {"L_gram_factor": data.T})
        )


def peer_samples(peer: FiniteDPP) -> list[list[int]]:
    state = np.random.RandomState(0)
    return [peer.sample_exact_k_dpp(SIZE, random_state=state) for _ in range(SAMPLES)]


def median_seconds(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(0.2)  # NumPy's and torch's idle threads spin a while, and slow each other.
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def compare(form: str, data: torch.Tensor, rounds: int) -> dict[str, dict[str, float]]:
    single, array = data.float(), data.numpy()
    ours, peer = DPP(**{form: data}), peer_of(form, array)
    theirs = torch.zeros(SAMPLES, ITEMS, dtype=torch.bool)
    theirs.scatter_(1, torch.tensor(np.array(peer_samples(peer))), True)
    # Samples of one distribution have the same mean log-probability, within its error.
    expected = ours.log_prob(theirs, SIZE)
    for given in (single, data):
        found = ours.log_prob(DPP(**{form: given}).sample(SAMPLES, SIZE), SIZE)
        if (found.mean() - expected.mean()).abs() > 4 * expected.std() * (2 / SAMPLES) ** 0.5:
            raise SystemExit(f"From {form} in {given.dtype}, the samples differ from DPPy's.")
    contenders = {
        "DPPy": lambda: peer_samples(peer_of(form, array)),
        "float32": lambda: DPP(**{form: single}).sample(SAMPLES, SIZE),
        "float64": lambda: DPP(**{form: data}).sample(SAMPLES, SIZE),
        "DPPy, later calls": lambda: peer_samples(peer),
        "float64, later calls": lambda: ours.sample(SAMPLES, SIZE),
    }
    seconds = median_seconds(contenders, rounds)
    return {
        name: {
            "ms": round(1e3 * taken, 1),
            "times DPPy's speed": round(
                seconds["DPPy, later calls" if "later" in name else "DPPy"] / taken, 1
            ),
        }
        for name, taken in seconds.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("reports/dpp_sampling.json"))
    args = parser.parse_args()
    torch.manual_seed(0)
    features = torch.nn.functional.normalize(torch.randn(ITEMS, 384, dtype=torch.float64), dim=-1)
    points = torch.rand(ITEMS, 8, dtype=torch.float64)
    kernel = (-(torch.cdist(points, points) ** 2)).exp()
    record = {
        "hardware": describe_hardware(CPU),
        "torch": torch.__version__,
        "RBF kernel, 1,000 x 1,000": compare("kernel", kernel, args.rounds),
        "features, 1,000 x 384": compare("features", features, args.rounds),
    }
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(json.dumps(record, indent=1) + "\n")
    print(args.out.read_text())


if __name__ == "__main__":
    main()
