"""A : B :: C : D, where B is A turned and stretched about the origin, and D is C likewise."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gridood.tasks.analogy import Analogy
from gridood.tasks.foils import uniform_choices
from gridood.tasks.problems import TRAIN, VALIDATION, Problems, Split
from gridood.tasks.rng import random_words, stream_key
from gridood.tasks.task import Task

# Products of three coordinates must fit in int64.
MAX_SIDE = 2**20
_ATTEMPTS = 48


@dataclass(frozen=True)
class Rotation(Task):
    """D is C * B / A as complex numbers, rounded. Test region K has K + 1 times the side.

    C and D are uniform and independent, from pools that the splits do not share. A and B are
    sought among random pairs that fit. If none does, they are C and D themselves.
    """

    context_length = 3
    kinds = ("radius",)
    test_splits = tuple(Split("radius", k) for k in range(1, 10))

    def problems(self, split: Split, indices: Tensor) -> Problems:
        side, labels = self._side(split), (self.seed, split.kind, split.k)
        words = random_words(stream_key(*labels, "context"), indices, 4 + 4 * _ATTEMPTS)
        c, d = Analogy(self.seed, side).pair(split, words[:, :2], words[:, 2:4])
        c, d, end = c + (start := self._start(split)), d + start, side + start
        some_a, some_b = (words[:, 4:] % end).unflatten(1, (-1, 2)).chunk(2, dim=1)
        c_rows, d_rows = c[:, None], d[:, None]
        a = torch.cat((some_a, turned(d_rows, c_rows, some_b), c_rows), dim=1)
        b = torch.cat((turned(c_rows, d_rows, some_a), some_b, d_rows), dim=1)

        pairs = torch.stack((a, b), dim=2)  # (N, attempts, 2, 2)
        fits = (turned(a, b, c_rows) == d_rows).all(-1) & ((pairs >= 0) & (pairs < end)).all((2, 3))
        fits[:, -1] = True
        pair = pairs.take_along_dim(fits.int().argmax(1)[:, None, None, None], dim=1)[:, 0]
        choices, correct = uniform_choices(
            stream_key(*labels, "choices"), indices, d - start, side, self.choices
        )
        problems = Problems(torch.cat((pair, c_rows), dim=1), choices + start, correct)
        return self.with_foils(problems, split, indices)

    def wrong_answers(self, problems: Problems) -> Tensor:
        a, b, c = problems.context.unbind(1)
        return torch.stack((c + b - a, turned(b, a, c), turned(c, b, a), c, b, a), dim=1)

    def bounds(self, split: Split) -> tuple[int, int]:
        return 0, self._start(split) + self._side(split)

    def corners(self, split: Split) -> tuple[Sequence[float], Sequence[float]]:
        return [self._start(split)] * 2, [self.bounds(split)[1] - 1] * 2

    def can_make(self, split: Split) -> bool:
        return self.bounds(split)[1] <= MAX_SIDE and self.choices <= self._side(split) ** 2

    def doubts(self, sample: Problems) -> dict[str, str]:
        if sample.context.is_floating_point():
            return {"radius": "only whole numbers are generated, and the file has floats"}
        misses = (turned(*sample.context.unbind(1)) - sample.answers).abs().amax(1)
        if (misses <= 1).double().mean() < 0.5:
            return {"radius": "the file's answers are not the rotations that it would test"}
        return {}

    def _start(self, split: Split) -> int:
        """The least coordinate of C and D. In a run on a file, tests begin past its points."""
        return max(0, int(max(self.fitted.high)) + 1) if self.fitted and split.k else 0

    def _side(self, split: Split) -> int:
        if split in (TRAIN, VALIDATION):
            return self.region_size
        if split.kind != "radius" or not split.k:
            raise ValueError(f"split: expected train, validation, or radius with a k, got {split}")
        return self.region_size + self.regions.span_of(split.k, self.region_size)[0]


def turned(start: Tensor, end: Tensor, points: Tensor) -> Tensor:
    """points * end / start as complex numbers (..., 2), rounded. A start of 0 gives 0."""
    (sx, sy), (ex, ey), (x, y) = start.unbind(-1), end.unbind(-1), points.unbind(-1)
    real, imaginary = ex * sx + ey * sy, ey * sx - ex * sy
    product = torch.stack((x * real - y * imaginary, x * imaginary + y * real), dim=-1)
    norm = (sx * sx + sy * sy).clamp(min=1)[..., None]
    return (product + norm // 2) // norm
