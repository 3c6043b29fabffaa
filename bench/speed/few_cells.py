"""`GridCode.spanning` against random Fourier features of the same width, as modules."""

import functools
import math
from collections.abc import Iterator

import torch
from harness import OURS, Case, Options, Row, Target, timed
from timing import Contender
from torch import Tensor, nn

from gridood.codes import GridCode

WIDTH = 288
SIDES = (128, 32)  # Of the image whose pixels are the batch. The targets are for the first.
PERIODS = (1 / 32, 2.0)  # The image is the unit square.
# name: (cells to a band, whether frequencies are learned, target)
JOBS = {"forward, 72 x 4": (4, False, 3.0), "forward and backward, 32 x 9": (9, True, 2.0)}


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


def compare(
    cells: int, learn: bool, side: int, options: Options, *targets: Target
) -> Iterator[Row]:
    built = {name: module.to(options.device) for name, module in modules(cells, learn).items()}
    points = pixels(side).to(options.device)
    upstream = torch.randn(side**2, WIDTH, device=options.device)
    check(built[OURS], points, upstream)
    steps = {name: step(module, points, upstream) for name, module in built.items()}
    yield from timed(steps, options, *targets, rounds=21)


def cases(options: Options) -> Iterator[Case]:
    for job, (cells, learn, ratio) in JOBS.items():
        for side in options.pick(SIDES, tiny=(4,)):
            targets = [Target(ratio, wall=True)] if side == SIDES[0] else []
            rows = functools.partial(compare, cells, learn, side, options, *targets)
            yield Case(job, rows, side**2, "points")
