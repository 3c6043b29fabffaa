"""Learn a grid code from radio signals and odometry alone, and measure distances with it.

A robot in a hall hears the strengths of 24 beacons, whose places it does not know. It also knows
roughly how far it has moved. Coordinates serve only to simulate those, and to mark the answers.
"""

import math

import torch
from torch import Tensor, nn

from gridood.nn import GridEncoder

HALL, BEACONS = 20.0, 24  # its side in metres
PERIODS = (48.0, 24.0, 12.0, 6.0)


def hear(places: Tensor, beacons: Tensor) -> Tensor:
    """(..., 2) -> noisy signal strengths (..., beacons), which fade with distance."""
    distances = (places[..., None, :] - beacons).norm(dim=-1)
    return 4 * (-distances / 5).exp() - 1 + 0.02 * torch.randn_like(distances)


def displacement(encoder: GridEncoder, start: Tensor, end: Tensor) -> Tensor:
    """The step (N, 2) between two observations. Each module refines the coarser ones' estimate."""
    turns, step = encoder.phases(end) - encoder.phases(start), torch.zeros(len(start), 2)
    for turn, waves in zip(turns.unbind(1), encoder.wavevectors, strict=True):
        left = (turn - step @ waves.T + math.pi) % math.tau - math.pi
        step += left @ waves.inverse().T
    return step


def main(steps: int = 400) -> dict[str, float]:
    torch.manual_seed(0)
    beacons = HALL * torch.rand(BEACONS, 2)
    backbone = nn.Sequential(nn.Linear(BEACONS, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU())
    encoder = GridEncoder(backbone, 64, PERIODS)

    @torch.no_grad()
    def error() -> float:
        start, end = HALL * torch.rand(2, 1000, 2)
        found = displacement(encoder, hear(start, beacons), hear(end, beacons))
        return (found - (end - start)).norm(dim=1).median().item()

    before, optimizer = error(), torch.optim.Adam(encoder.parameters())
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / steps)
        walks = HALL * torch.rand(16, 1, 2) + 2 * torch.randn(16, 16, 2).cumsum(1)
        places = HALL - (walks % (2 * HALL) - HALL).abs()  # It bounces off the walls.
        odometry = places.diff(dim=1) * (1 + 0.05 * torch.randn(16, 15, 2))
        optimizer.zero_grad()
        encoder.loss(hear(places, beacons), odometry).backward()
        optimizer.step()
    return {"before": before, "after": error()}


if __name__ == "__main__":
    for when, metres in main().items():
        print(f"{when} learning, the step between two places is off by a median of {metres:.2f} m")
