"""How often `codes.decode` finds a noisy point, how far its confidence holds, and its time."""

import argparse
import time

import torch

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=200)
    count = parser.parse_args().points
    torch.manual_seed(1)
    for name, (code, side) in CASES.items():
        for noise in (0, 0.05, 0.2):
            points = side * torch.rand(count, code.wavevectors.shape[-1], dtype=torch.float64)
            rates = code(points).float() + noise * torch.randn(count, code.out_features)
            start = time.process_time()
            found = decode(code, rates, 0, side)
            seconds = time.process_time() - start
            errors = (found.points - points).norm(dim=-1)
            right, sure = errors < code.periods.min() / 2, found.confidence > 0.9
            print(
                f"{name}, noise {noise}: {right.float().mean():.1%} found, median error "
                f"{errors.median():.1e}, {sure.float().mean():.1%} confident, of which "
                f"{(sure & ~right).sum()} wrong, {1e3 * seconds / count:.1f} ms of CPU a point"
            )
    for name, (code, side) in CASES.items():
        for noise in (0, 0.05, 0.2):
            shape = count, code.wavevectors.shape[-1]
            points = side * (1 + 15 * torch.rand(shape, dtype=torch.float64))
            rates = code(points).float() + noise * torch.randn(count, code.out_features)
            sure = decode(code, rates, 0, side).confidence > 0.9
            print(f"{name}, noise {noise}, outside the range: {sure.float().mean():.1%} confident")


if __name__ == "__main__":
    main()
