"""C = A + B or C = A * B, element by element."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gridood.tasks.foils import MAX_REGION_POINTS, uniform_choices
from gridood.tasks.problems import TRAIN, VALIDATION, Problems, Split
from gridood.tasks.rng import hash_rows, random_words, stream_key
from gridood.tasks.task import Task

_OPERATION_OF_SPLIT = {"addition": 0, "multiplication": 1}
# Products are factored by trial division, whose cost grows as the root of this.
MAX_PRODUCT = 10**8
_MOST_WAYS_OF_A_WORD = 2**48


@dataclass(frozen=True)
class Arithmetic(Task):
    """Sums (even indices) and products (odd ones) whose answer lies in the split's region.

    The answer is uniform over its region, as the foils are, and the operands are uniform over
    the ways to make it. Validation owns a fifth of the ways to make each training answer.
    """

    context_length = 2
    kinds = tuple(_OPERATION_OF_SPLIT)
    operations = ("add", "multiply")
    test_splits = tuple(Split(name, k) for name in _OPERATION_OF_SPLIT for k in range(1, 10))

    def problems(self, split: Split, indices: Tensor) -> Problems:
        operation = self._operation(split, indices)
        side, labels = self.region_size, (self.seed, split.kind, split.k)
        corner, multiply = self._corner(split), operation[:, None] == 1
        limit = max(map(abs, corner)) + side
        shift = indices.new_tensor(corner).abs() if split.k else 0
        key = stream_key(*labels, "context")
        words = random_words(key, indices, 2 * self.dimensions + 1)
        answer = words[:, 1 : self.dimensions + 1] % side + shift
        if split == VALIDATION:
            # 0 + 0 and 1 * 1 are the only ways to their answers, and training owns them.
            answer[:, 0] ^= (answer == operation[:, None]).all(1)

        factors = None if split.kind == "addition" else _Factors(answer, limit)
        ways = torch.where(multiply, factors.ways, answer + 1) if factors else answer + 1  # (N, D)
        if split.k and limit**self.dimensions > _MOST_WAYS_OF_A_WORD:
            way = words[:, self.dimensions + 1 :] % ways
        else:
            way = self._pick(split, answer, ways.prod(1), words[:, 0])
            way = way[:, None] // (ways.cumprod(1) // ways) % ways  # one digit per axis
        context = torch.stack((way, answer - way), dim=1)
        if factors:
            context = torch.where(multiply[..., None], factors.pair(way), context)

        choices, correct = uniform_choices(
            stream_key(*labels, "choices"), indices, answer - shift, side, self.choices
        )
        choices = choices + shift
        if min(corner) < 0:
            sign = torch.where(indices.new_tensor(corner) < 0, -1, 1)
            choices = choices * sign
            context[:, : 1 if factors else 2] *= sign
        return self.with_foils(Problems(context, choices, correct, operation), split, indices)

    def wrong_answers(self, problems: Problems) -> Tensor:
        a, b = problems.context.unbind(1)
        crossed = b.roll(1, dims=1)
        wrong = (a + b, a * b, a + crossed, a * crossed, (a - b).abs(), a.maximum(b), a, b)
        return torch.stack(wrong, dim=1)

    def bounds(self, split: Split) -> tuple[int, int]:
        corner = self._corner(split)
        low = min(corner) - self.region_size if min(corner) < 0 else 0
        return low, max(map(abs, corner)) + self.region_size

    def _corner(self, split: Split) -> tuple[int, ...]:
        """The corner of the answers' region that is nearest the origin."""
        place = self.regions.shift_of if split.kind == "addition" else self.regions.span_of
        corner = place(split.k or 0, self.region_size)
        if not (self.fitted and split.k) or (split.kind == "addition" and self.regions.shift):
            return corner
        # Distances count from a file's region, as if that began at the origin.
        above = max(0, int(max(self.fitted.high)) + 1 - self.region_size)
        below = max(0, -int(min(self.fitted.low)) + 1 - self.region_size)
        return tuple(far - below if far < 0 else far + above for far in corner)

    def corners(self, split: Split) -> tuple[Sequence[float], Sequence[float]]:
        corner, span = self._corner(split), self.region_size - 1
        low = [at - span if at < 0 else at for at in corner] * (self.dimensions // len(corner))
        return low, [at + span for at in low]

    def can_make(self, split: Split) -> bool:
        too_far = split.kind == "multiplication" and max(map(abs, self.bounds(split))) > MAX_PRODUCT
        fits = self.choices <= self.region_size**self.dimensions <= MAX_REGION_POINTS
        return fits and not too_far and super().can_make(split)

    def doubts(self, sample: Problems) -> dict[str, str]:
        if sample.context.is_floating_point():
            return dict.fromkeys(
                self.kinds, "only whole numbers are generated, and the file has floats"
            )
        (a, b), found = sample.context.unbind(1), {}
        for kind, noun, wanted in (
            ("addition", "sums", a + b),
            ("multiplication", "products", a * b),
        ):
            right = (wanted == sample.answers).all(1)[sample.operation == _OPERATION_OF_SPLIT[kind]]
            if not len(right):
                found[kind] = f"the file has no {noun}"
            elif right.double().mean() < 0.5:
                found[kind] = f"the file's answers for {kind} are not the {noun} that it would test"
        return found

    def _operation(self, split: Split, indices: Tensor) -> Tensor:
        if split in (TRAIN, VALIDATION):
            return indices % 2
        if split.kind in _OPERATION_OF_SPLIT and split.k:
            return torch.full_like(indices, _OPERATION_OF_SPLIT[split.kind])
        raise ValueError(
            f"split: expected train, validation, or addition or multiplication with a k, "
            f"got {split}"
        )

    def _pick(self, split: Split, answer: Tensor, ways: Tensor, words: Tensor) -> Tensor:
        """One of the ways (N,) to each answer, among those that the split owns."""
        if split.k:
            return words % ways
        held_out = ((ways + 2) // 5).clamp(min=1) * (ways > 1)
        place = words % held_out if split == VALIDATION else held_out + words % (ways - held_out)
        turn = hash_rows(stream_key(self.seed, "pools"), answer) % ways
        return (turn + place) % ways


class _Factors:
    """The ordered pairs of integers in [0, limit) that have the given products (N, D)."""

    def __init__(self, products: Tensor, limit: int) -> None:
        trials = torch.arange(1, math.isqrt(limit - 1) + 1, device=products.device)
        wide = products[..., None]
        self._products = products
        self._lesser_so_far = ((wide % trials == 0) & (trials * trials <= wide)).cumsum(-1)
        orders = 2 * self._lesser_so_far[..., -1] - (trials * trials == wide).sum(-1)
        self.ways = torch.where(products == 0, 2 * limit - 1, orders)

    def pair(self, way: Tensor) -> Tensor:
        """The pair (N, 2, D) numbered `way` (N, D). Odd numbers put the greater factor first."""
        lesser = (self._lesser_so_far <= way[..., None] // 2).sum(-1) + 1
        pair = torch.stack((lesser, self._products // lesser), dim=1)
        with_zero = torch.stack((torch.zeros_like(way), (way + 1) // 2), dim=1)
        pair = torch.where(self._products[:, None] == 0, with_zero, pair)
        return torch.where(way[:, None] % 2 == 1, pair.flip(1), pair)
