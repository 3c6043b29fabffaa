"""A photograph as a world: seen through a small window, and crossed by walks."""

import functools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.codes.rate_table import point_text
from gridood.tasks.rng import hash_rows, scramble, stream_key

WINDOW = 24
VIEW_SHAPE = (WINDOW, WINDOW, 3)
RIM = 3  # Near foils lie this far outside their region.
BORDER = 2 * RIM + WINDOW - 1  # by which the picture's side exceeds the world's

PIXEL_NOISE = 0.03
_LOWEST_GAIN, _HIGHEST_GAIN = 0.7, 1.3
# A view's noise is a slice of one pool of normal draws, which costs a copy and no draws.
_SLICES = 2**17
# A walk is made of straight legs, each of which ends in a frame. A leg is a run of strides.
_SHORTEST_LEG, _LONGEST_LEG, _STRIDE, _STRIDE_NOISE = 2.0, 60.0, 5.0, 0.05
_PROBES, _PLACES_PER_CHUNK = 256, 4096


class World(nn.Module):
    """Turns places into views. It is the only part of a run on views that is given coordinates.

    The first axis runs to the right and the second upward. A view is upright, and its pixels run
    from about 0 to 1. Each has a random gain, and noise on every pixel.
    """

    picture: Tensor  # (side + BORDER, side + BORDER, 3) bytes, with the top row first
    noise: Tensor

    def __init__(self, picture: Tensor, seed: int = 0) -> None:
        super().__init__()
        self.side, self._key = len(picture) - BORDER, stream_key(seed, "views")
        self.register_buffer("picture", picture.clone())
        self.register_buffer("noise", _noise_pool(), persistent=False)

    def covers(self, points: Tensor) -> Tensor:
        return ((points >= -RIM) & (points < self.side + RIM)).all(-1)

    def gap_at(self, point: Tensor) -> str:
        last = self.side + RIM - 1
        return (
            f"{point_text(point.tolist())} is outside the world, which runs from -{RIM} to {last}"
        )

    def checked(self, points: Tensor) -> Tensor:
        """The points (..., 2) as int64 on the world's device, if it has a view of each."""
        points = torch.as_tensor(points)
        if points.is_floating_point() or points.shape[-1:] != (2,):
            found = f"{points.dtype} of shape {tuple(points.shape)}"
            raise ValueError(f"points: expected integers of shape (..., 2), got {found}")
        points = points.long()
        if not (covered := self.covers(points)).all():
            raise ValueError(f"points: {self.gap_at(points[~covered][0])}")
        return points.to(self.picture.device)

    def places(self, side: int | None = None) -> Tensor:
        """The points (X, Y, 2) from 0 to below `side`, which by default is the world's."""
        line = torch.arange(side or self.side, device=self.picture.device)
        return torch.stack(torch.meshgrid(line, line, indexing="ij"), dim=-1)

    def see(
        self, points: Tensor, look: Tensor | int = 0, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        """Whole-numbered points (..., 2) -> views (..., 24, 24, 3).

        The gain and the noise follow from the seed, the place and its `look`.
        """
        points = self.checked(points)
        flat = points.reshape(-1, 2)
        looks = (torch.zeros_like(points[..., 0]) + look).reshape(-1, 1)
        words = hash_rows(self._key, torch.cat((flat, looks), dim=1))
        gains = _LOWEST_GAIN + (_HIGHEST_GAIN - _LOWEST_GAIN) * (words.float() / 2**63)
        slices = self.noise.to(dtype).unfold(0, math.prod(VIEW_SHAPE), 1)
        views = slices.index_select(0, scramble(words) % _SLICES)
        views.addcmul_(self._windows(flat, dtype), (gains[:, None] / 255).to(dtype))
        return views.view(*points.shape[:-1], *VIEW_SHAPE)

    def walk(
        self, walks: int, frames: int, side: int, generator: torch.Generator, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Views (B, T, 24, 24, 3) and noisy actions (B, T - 1, 2), from unknown starts.

        The walks bounce about in the square from 0 to `side` and its rim. They are drawn on the
        CPU, so that a generator gives the same ones on every device.
        """
        uniform = functools.partial(torch.rand, generator=generator, device="cpu")
        width, shape = side + 2 * RIM, (walks, frames, 1)
        legs = _SHORTEST_LEG * (_LONGEST_LEG / _SHORTEST_LEG) ** uniform(shape)
        headings = math.tau * uniform(shape)
        moves = legs * torch.cat((headings.cos(), headings.sin()), dim=-1)
        unbounded = width * uniform(walks, 1, 2) + moves.cumsum(1)
        points = (width - (unbounded % (2 * width) - width).abs()).long().clamp(max=width - 1) - RIM

        steps = points.diff(dim=1).float()
        # Each stride has its own error, so those of a leg partly cancel.
        strides = (steps.norm(dim=-1, keepdim=True) / _STRIDE).ceil().clamp(min=1)
        errors = torch.randn(steps.shape, generator=generator, device="cpu")
        actions = steps * (1 + _STRIDE_NOISE / strides.sqrt() * errors)
        # From 2^32 up, so that no test shows a view that a walk has seen.
        looks = torch.randint(2**32, 2**62, shape[:2], generator=generator, device="cpu")
        device = self.picture.device
        return self.see(points, looks.to(device), dtype), actions.to(device)

    def nearest_places(self, views: Tensor) -> Tensor:
        """Template matching: the point (N, 2) whose noiseless window is most like each view."""
        points = self.places(self.side + 2 * RIM).flatten(0, 1) - RIM
        found = []
        for chunk in points.split(_PLACES_PER_CHUNK):
            templates = functional.normalize(self._windows(chunk, views.dtype), dim=1)
            found.append((views.flatten(1) @ templates.T).max(1))
        likeness, places = (torch.stack(part) for part in zip(*found, strict=True))
        best = likeness.argmax(0, keepdim=True)
        return points[(best * _PLACES_PER_CHUNK + places.gather(0, best))[0]]

    def lost_share(self, side: int) -> float:
        """The share of the square from 0 to `side` in which even template matching loses its way.

        That is, it misses by more than one pixel. No encoder can do much better there.
        """
        generator = torch.Generator().manual_seed(0)
        points = torch.randint(side, (_PROBES, 2), generator=generator, device="cpu")
        misses = (self.nearest_places(self.see(points)) - points).abs().amax(1)
        return (misses > 1).double().mean().item()

    def _windows(self, points: Tensor, dtype: torch.dtype) -> Tensor:
        """(N, 2) -> (N, 24 * 24 * 3), from 0 to 255."""
        length = len(self.picture)
        top_rows, left = length - WINDOW - RIM - points[:, 1], points[:, 0] + RIM
        rows = top_rows[:, None] + torch.arange(WINDOW, device=points.device)
        lines = self.picture.flatten().to(dtype).unfold(0, 3 * WINDOW, 3)
        return lines.index_select(0, (rows * length + left[:, None]).flatten()).view(
            len(points), math.prod(VIEW_SHAPE)
        )


@functools.cache
def _noise_pool() -> Tensor:
    generator, size = torch.Generator().manual_seed(0), _SLICES + math.prod(VIEW_SHAPE)
    with torch.device("cpu"), torch.inference_mode(False):
        return PIXEL_NOISE * torch.randn(size, generator=generator, dtype=torch.float32)
