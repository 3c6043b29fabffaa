"""A : B :: C : D, where D = C + B - A."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gridood.tasks.foils import MAX_REGION_POINTS, uniform_choices
from gridood.tasks.problems import TRAIN, UNIFORM, VALIDATION, Problems, Split
from gridood.tasks.regions import Box
from gridood.tasks.rng import hash_rows, random_words, stream_key
from gridood.tasks.task import UNSCALED, Task

# A fit explains the answers if it misses by less than this part of their distance from C.
_GOOD_FIT = 0.1
_ROWS_PER_WEIGHT = 4
# Each of the pools needs a place for a pair, however long its vector.
POOLS = 3


@dataclass(frozen=True)
class Analogy(Task):
    """Analogies in the training region, and held-out ones translated or scaled out of it.

    Each of A, B, C and D is uniform over the region. The pairs (A, B) are dealt into three
    disjoint pools, for training (80%), validation (10%) and the bases of test problems (10%).
    """

    # If not 0, B - A is at most this long on each axis, and only C and D are exactly uniform.
    max_vector_length: int = field(default=0, kw_only=True)

    context_length = 3
    moves_held_out = True
    kinds = ("translation", "scale", "spread")
    test_splits = tuple(Split(name, k) for name in ("translation", "scale") for k in range(1, 10))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fitted:  # It generates nothing.
            return
        points = self.region_size**self.dimensions
        if self.region_size < 3 or points > MAX_REGION_POINTS:
            raise ValueError(
                f"region_size: expected at least 3, and at most 2^62 points, got {self.region_size}"
            )
        if not 2 <= self.choices <= points:
            raise ValueError(
                f"choices: expected 2 to {points}, the points in the region, got {self.choices}"
            )
        longest = self.region_size - POOLS
        if not 0 <= self.max_vector_length <= longest:
            raise ValueError(
                f"max_vector_length: expected 0 to {longest}, got {self.max_vector_length}"
            )

    def problems(self, split: Split, indices: Tensor) -> Problems:
        side, labels = self._side(split), (self.seed, split.kind, split.k)
        words = random_words(stream_key(*labels, "context"), indices, 3 * self.dimensions)
        a_words, b_words, c_words = words.chunk(3, dim=1)
        if self.max_vector_length:
            c = c_words % side
            relation = self._short_vector(c, b_words, side)
            a = self._start_of(relation, split, a_words)
            b = a + relation
        else:
            a, b = self.pair(split, a_words, b_words)
            relation = b - a
            # C is uniform over the places that keep D in the region.
            c = c_words % (side - relation.abs()) - relation.clamp(max=0)
        choices, correct = uniform_choices(
            stream_key(*labels, "choices"), indices, c + relation, side, self.choices
        )
        return self.carry(Problems(torch.stack((a, b, c), dim=1), choices, correct), split, indices)

    def pair(self, split: Split, a_words: Tensor, b_words: Tensor) -> tuple[Tensor, Tensor]:
        """Two points (N, D) from the split's pool of pairs, given random words (N, D)."""
        side = self._side(split)
        a, b_rest = a_words % side, b_words[:, 1:] % side
        # The rest of the pair decides which values of B's first coordinate each pool owns.
        turn = hash_rows(stream_key(self.seed, "pools"), torch.cat((a, b_rest), dim=1)) % side
        held_out = max(1, side // 10)
        pools = {TRAIN: range(2 * held_out, side), VALIDATION: range(held_out, 2 * held_out)}
        pool = pools.get(split, range(held_out))
        b_first = (turn + pool.start + b_words[:, 0] % len(pool)) % side
        return a, torch.cat((b_first[:, None], b_rest), dim=1)

    def _short_vector(self, c: Tensor, words: Tensor, side: int) -> Tensor:
        """D - C (N, D). D bounces off the edges, so it is uniform, as the foils are."""
        d = c + words % (2 * self.max_vector_length + 1) - self.max_vector_length
        d = torch.where(d < 0, -1 - d, d)
        return torch.minimum(d, 2 * side - 1 - d) - c

    def _start_of(self, relation: Tensor, split: Split, words: Tensor) -> Tensor:
        """A (N, D), from the split's pool of the places that keep B in the region."""
        places = self._side(split) - relation.abs()
        count, rest = places[:, 0], words[:, 1:] % places[:, 1:]
        turn = hash_rows(stream_key(self.seed, "pools"), torch.cat((relation, rest), dim=1)) % count
        held_out = (count // 10).clamp(min=1)
        pools = {TRAIN: (2 * held_out, count - 2 * held_out), VALIDATION: (held_out, held_out)}
        start, size = pools.get(split, (0, held_out))
        first = (turn + start + words[:, 0] % size) % count
        return torch.cat((first[:, None], rest), dim=1) - relation.clamp(max=0)

    def carry(self, held_out: Problems, split: Split, indices: Tensor) -> Problems:
        if split in (TRAIN, VALIDATION):
            return held_out
        factor, shift = (held_out.context.new_tensor(part) for part in self._placement(split))
        if split.foils != UNIFORM and not factor.is_floating_point():
            # Or else the answer would be the only choice that is a multiple of the factor.
            key = stream_key(self.seed, split.kind, split.k, "offset")
            shift = (shift + random_words(key, indices, self.dimensions) % factor)[:, None]
        context, choices = (p * factor + shift for p in (held_out.context, held_out.choices))
        return self.with_foils(Problems(context, choices, held_out.correct), split, indices)

    def wrong_answers(self, problems: Problems) -> Tensor:
        a, b, c = problems.context.unbind(1)
        step = b - a
        first_axis = step * (torch.arange(self.dimensions, device=step.device) == 0)
        moves = (step, -step, step.roll(1, dims=1), first_axis, 2 * step, 0 * step)
        return torch.stack((*(c + move for move in moves), a + b - c, b, a), dim=1)

    def bounds(self, split: Split) -> tuple[int, int]:
        if self.fitted:
            low, high = self.corners(split)
            return math.floor(min(low)), math.floor(max(high)) + 1
        factors, shifts = self._placement(split)
        spans = [self._side(split) * factor for factor in factors]
        return int(min(shifts) + min(0, *spans)), int(max(shifts) + max(1, *spans))

    def corners(self, split: Split) -> tuple[Sequence[float], Sequence[float]]:
        if not (box := self.fitted):
            return super().corners(split)
        factors, shifts = (self._on_each_axis(part) for part in self._placement(split))
        axes = zip(box.low, box.high, factors, shifts, strict=True)
        ends = [(low * factor + shift, high * factor + shift) for low, high, factor, shift in axes]
        return [min(pair) for pair in ends], [max(pair) for pair in ends]

    def doubts(self, sample: Problems) -> dict[str, str]:
        return _doubts_about_moving(sample)

    def _fault(self, split: Split, box: Box) -> str:
        """Every test moves the same held-out problems, so two with one placement are one test."""
        if fault := super()._fault(split, box):
            return fault
        factors, _ = placement = self._placement(split)
        if split.kind == "scale" and set(factors) == {1}:
            return UNSCALED
        alike = (s for s in self.test_splits if s.name == split.name)
        first = next(other for other in alike if self._placement(other) == placement)
        return "" if first == split else f"it is the same test as {first.name} {first.k}"

    def _side(self, split: Split) -> int:
        if split.kind == "spread" and split.k:
            return self.regions.spread_of(split.k, self.region_size)
        return self.region_size

    def _placement(self, split: Split) -> tuple[Sequence[int], Sequence[float]]:
        """The factors and the shifts that carry the training region onto the split's."""
        if split in (TRAIN, VALIDATION) or split.kind == "spread":
            return (1,), (0,)
        if split.kind == "translation" and split.k is not None:
            box, regions = self.fitted, self.regions
            if box and box.floats:
                farthest = regions.shift or (regions.count * box.side,)
                return (1,), [far * split.k / regions.count for far in farthest]
            return (1,), regions.shift_of(split.k, int(box.side) if box else self.region_size)
        if split.kind == "scale" and split.k:
            factors = self.regions.scale_of(split.k)
            return factors, self._clear_of(self.fitted, factors) if self.fitted else (0,)
        raise ValueError(
            f"split: expected train, validation, or translation or scale with a k, got {split}"
        )

    def _clear_of(self, box: Box, factors: Sequence[int]) -> list[float]:
        """The shifts that put the scaled box's first corner one side away from the box's own."""
        axes = zip(box.low, self._on_each_axis(factors), strict=True)
        return [
            low * (1 - factor) + (box.side if factor > 0 else -box.side) for low, factor in axes
        ]

    def _on_each_axis(self, numbers: Sequence[float]) -> list[float]:
        return list(numbers) * (self.dimensions // len(numbers))


def _doubts_about_moving(sample: Problems) -> dict[str, str]:
    """Whether the answers of a file's problems would still be right if the problems were moved.

    The answer is fitted as an affine function of the context, three ways. Translation keeps a
    relation that needs only the differences between the points. Scaling keeps one that also needs
    no constant.
    """
    context, last = sample.context.double(), sample.context[:, -1].double()
    moves, differences = sample.answers - last, (context[:, :-1] - last[:, None]).flatten(1)
    size = moves.norm().clamp(min=torch.finfo(torch.float64).tiny)
    if (moves - (context[:, 1] - context[:, 0])).norm() / size < _GOOD_FIT:
        return {}

    def miss(*columns: Tensor) -> float:
        inputs = torch.cat(columns, dim=1)
        inputs = inputs / inputs.norm(dim=0).clamp(min=torch.finfo(torch.float64).tiny)
        return float((inputs @ (torch.linalg.pinv(inputs) @ moves) - moves).norm() / size)

    ones = torch.ones_like(last[:, :1])
    best = miss(differences, ones, last - last.mean(0))
    if best >= _GOOD_FIT or len(context) < _ROWS_PER_WEIGHT * (context[0].numel() + 1):
        return {
            "": "its relation is not D = C + B - A. The translated and scaled tests assume that "
            "an answer moves with its problem, which could not be confirmed"
        }
    worst_allowed = 2 * best + _GOOD_FIT / 5
    if miss(differences, ones) > worst_allowed:
        reason = "the file's answers depend on where a problem lies, so moving it would spoil them"
        return {"translation": reason, "scale": reason}
    if miss(differences) > worst_allowed:
        return {"scale": "the file's relation has a fixed offset, which scaling would change"}
    return {}
