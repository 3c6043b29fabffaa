"""How often `codes.decode` finds a noisy point, how far its confidence holds, and its time."""

import functools
import time
from collections.abc import Iterator

import torch
from harness import OURS, Case, Options, Row

from gridood import GridCode
from gridood.codes import decode

# Each is a code and the side of the range.
CASES = {
    "GridCode()": (GridCode(), 1000),
    "spanning(1, 1000, 64)": (GridCode.spanning(1, 1000, 64), 800),
    "the same, rectified": (GridCode.spanning(1, 1000, 64, rectify=True), 800),
    "spanning(4, 2e9, 64, 1)": (GridCode.spanning(4, 2e9, 64, 1), 1e9),
    "spanning(1, 1000, 128, 3)": (GridCode.spanning(1, 1000, 128, 3), 700),
}


def measure(code: GridCode, side: float, noise: float, count: int) -> Iterator[Row]:
    torch.set_num_threads(1)

    def noisy_rates(points: torch.Tensor) -> torch.Tensor:
        return code(points).float() + noise * torch.randn(count, code.out_features)

    points = side * torch.rand(count, code.wavevectors.shape[-1], dtype=torch.float64)
    rates, start = noisy_rates(points), time.process_time()
    found = decode(code, rates, 0, side)
    yield Row(OURS, "CPU ms a point", 1e3 * (time.process_time() - start) / count)
    errors = (found.points - points).norm(dim=-1)
    right, sure = errors < code.periods.min() / 2, found.confidence > 0.9
    yield Row(OURS, "median error", float(errors.median()))
    yield Row(OURS, "share found", float(right.double().mean()))
    yield Row(OURS, "share confident", float(sure.double().mean()))
    yield Row(OURS, "confident and wrong", int((sure & ~right).sum()))
    outside = decode(code, noisy_rates(side * (1 + 15 * torch.rand_like(points))), 0, side)
    sure = outside.confidence > 0.9
    yield Row(OURS, "share confident outside the range", float(sure.double().mean()))


def cases(options: Options) -> Iterator[Case]:
    count = options.pick(200, tiny=2)
    for name, (code, side) in CASES.items():
        for noise in options.pick((0, 0.05, 0.2), tiny=(0.05,)):
            rows = functools.partial(measure, code, side, noise, count)
            yield Case(f"{name}, noise {noise}", rows)
