"""`GridCode.spanning` against random Fourier features of the same width, as modules."""

import argparse
import json
import math
import platform
from pathlib import Path

import torch
from timing import Contender, race
from torch import Tensor, nn

from gridood import ops
from gridood._runtime.devices import describe_hardware, resolve_device
from gridood.codes import GridCode

WIDTH = 288
SIDES = (128, 32)  # Of the image whose pixels are the batch. The targets are for the first.
PERIODS = (1 / 32, 2.0)  # The image is the unit square.
# name: (cells to a band, whether frequencies are learned, target)
JOBS = {"forward, 72 x 4": (4, False, 3.0), "forward and backward, 32 x 9": (9, True, 2.0)}
OURS = "GridCode"


class FourierFeatures(nn.Module):
    """The subclasses are the plain ways to write them. The fastest is the peer."""

    def __init__(self, count: int, learn: bool) -> None:
        super().__init__()
        # A spread of 10 cycles across the image is usual for photographs.
        self.frequencies = nn.Parameter(10 * math.tau * torch.randn(2, count), learn)
        self.shifts = nn.Buffer(math.tau * torch.rand(count))


class ShiftedCosines(FourierFeatures):
    def forward(self, points: Tensor) -> Tensor:
        angles = torch.addmm(self.shifts, points, self.frequencies)
        return angles.cos() if angles.requires_grad else angles.cos_()


class SinesAndCosines(FourierFeatures):
    def forward(self, points: Tensor) -> Tensor:
        angles = points @ self.frequencies
        return torch.cat((angles.sin(), angles.cos()), dim=-1)


class OneProduct(FourierFeatures):
    """The shifts ride in the product, which saves a pass over the angles."""

    def forward(self, points: Tensor) -> Tensor:
        weights = torch.cat((self.frequencies, self.shifts[None]))
        angles = nn.functional.pad(points, (0, 1), value=1.0) @ weights
        return angles.cos() if angles.requires_grad else angles.cos_()


def modules(cells: int, learn: bool) -> dict[str, nn.Module]:
    learned = ("frequencies",) if learn else ()
    return {
        OURS: GridCode.spanning(*PERIODS, WIDTH, phase_count=cells, learn=learned),
        "shifted cosines": ShiftedCosines(WIDTH, learn),
        "sines and cosines": SinesAndCosines(WIDTH // 2, learn),
        "one product": OneProduct(WIDTH, learn),
    }


def pixels(side: int) -> Tensor:
    centres = (torch.arange(side) + 0.5) / side
    return torch.cartesian_prod(centres, centres)


def step(module: nn.Module, points: Tensor, upstream: Tensor) -> Contender:
    learned = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not learned:
        return lambda: module(points)
    return lambda: torch.autograd.grad(module(points), learned, upstream)


def check(code: nn.Module, points: Tensor, upstream: Tensor) -> None:
    """The code and its gradients must be those of plain float64 cosines."""
    assert isinstance(code, GridCode)
    points, upstream = points[-1024:], upstream[-1024:]
    angles = torch.einsum("nd,fkd->nfk", points.double(), code.wavevectors)
    plain = (angles[:, :, None] + code.phases).cos().mean(-1).flatten(1).float()
    torch.testing.assert_close(code(points), plain, rtol=0, atol=1e-6)
    for parameter in code.parameters():
        found, wanted = (
            torch.autograd.grad(y, parameter, upstream)[0] for y in (code(points), plain)
        )
        torch.testing.assert_close(found, wanted, rtol=0, atol=1e-5 * float(wanted.abs().max()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, choices=range(2, 1001), metavar="N", default=15)
    parser.add_argument("--out", type=Path, help="a JSON file for the results")
    args = parser.parse_args()
    device = resolve_device(args.device)
    torch.manual_seed(0)

    rows, missed = [], []
    for job, (cells, learn, target) in JOBS.items():
        built = {name: module.to(device) for name, module in modules(cells, learn).items()}
        for side in SIDES:
            points, upstream = pixels(side).to(device), torch.randn(side**2, WIDTH, device=device)
            check(built[OURS], points, upstream)
            steps = {name: step(module, points, upstream) for name, module in built.items()}
            times = {name: 1e3 * t.wall for name, t in race(steps, device, args.rounds).items()}
            peer = min((name for name in times if name != OURS), key=times.__getitem__)
            ratio = times[peer] / times[OURS]
            shown = {name: round(time, 3) for name, time in times.items()}
            rows.append({"job": job, "points": side**2, "ms": shown, "ratio": round(ratio, 2)})
            print(f"{job}, {side**2} points: {ratio:.2f}× {peer}; ms: {shown}", flush=True)
            if side == SIDES[0] and ratio < target:
                missed.append(f"{job} must reach {target:g}×")
    if args.out:
        record = {
            "hardware": describe_hardware(device),
            "backend": ops.backend("grid_code", device).name,
            "versions": {"torch": torch.__version__, "python": platform.python_version()},
            "threads": torch.get_num_threads(),
            "rounds": args.rounds,
            "results": rows,
        }
        args.out.write_text(json.dumps(record, indent=1) + "\n")
    if missed:
        raise SystemExit(f"missed: {'; '.join(missed)}")
    print("the targets are met")


if __name__ == "__main__":
    main()
