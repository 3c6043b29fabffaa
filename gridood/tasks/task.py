"""What every task gives the training loop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from gridood.ops.reach import MAX_COORDINATE
from gridood.tasks import foils
from gridood.tasks.problems import UNIFORM, Problems, Split, StoredProblems
from gridood.tasks.regions import Box, Regions
from gridood.tasks.rng import random_words, stream_key

if TYPE_CHECKING:
    from gridood._runtime.progress import Progress

UNSUITED = "it does not suit the file's problems"
UNSCALED = "a factor of 1 would only translate the problems"


@dataclass(frozen=True)
class Task(ABC):
    """A generator of problems. Each follows from the seed, its split and its index alone.

    A subclass sets `context_length` and `test_splits`, and defines `problems`. The coordinates of
    training problems run from 0 to `region_size` - 1.
    """

    seed: int
    region_size: int = 100
    choices: int = 7
    dimensions: int = 2
    regions: Regions = Regions()  # noqa: RUF009
    # A training region with more points than this is sampled.
    most_locations: int = 2**20
    # In a run on a file: the training region, and the kinds of test that its problems do not suit.
    fitted: Box | None = field(default=None, kw_only=True)
    unsuited: tuple[str, ...] = field(default=(), kw_only=True)

    # The number of points that a problem gives, such as 3 for A, B and C.
    context_length: ClassVar[int]
    # The splits that a trained model is tested on.
    test_splits: ClassVar[tuple[Split, ...]]
    # If the task names its kinds of test region, `regions` decides its test splits.
    kinds: ClassVar[tuple[str, ...]] = ()
    # Names of the operations that one network must tell apart; empty if there is only one.
    operations: ClassVar[tuple[str, ...]] = ()
    # The endings of the names that `write_file` takes.
    file_suffixes: ClassVar[tuple[str, ...]] = (".npz", ".csv", ".tsv", ".txt")
    # Whether `carry` moves a file's own problems, as against generating others.
    moves_held_out: ClassVar[bool] = False
    # If the context and the answer are rows of this many points, each token is told its place.
    row_length: ClassVar[int] = 0
    # Whether a point's coordinates are separate attributes, each under a rule of its own.
    has_attributes: ClassVar[bool] = False
    # Whether a model of this task can answer problems that have negative values.
    takes_negatives: ClassVar[bool] = True
    # The name of the score of those attributes that its problems mark.
    marked_as: ClassVar[str] = "marked"

    def __post_init__(self) -> None:
        if self.kinds and self.regions != Regions():
            splits = tuple(
                Split(kind if policy == UNIFORM else f"{kind}/{policy}", k)
                for kind in self.kinds
                if kind != "spread" or self.regions.spread
                for policy in self.regions.foils
                for k in range(1, self.regions.count + 1)
            )
            object.__setattr__(self, "test_splits", splits)
        if self.fitted:
            faults = {split: self._fault(split, self.fitted) for split in self.test_splits}
            object.__setattr__(self, "_left_out", {s: why for s, why in faults.items() if why})
            object.__setattr__(self, "test_splits", tuple(s for s in faults if not faults[s]))

    @property
    def left_out(self) -> dict[Split, str]:
        """The test splits that a run on a file goes without, each with its reason."""
        return vars(self).get("_left_out", {})

    @property
    def lost(self) -> Mapping[str, str]:
        """By the name of a split whose file has moved or changed: a message that says so."""
        return {}

    def _fault(self, split: Split, box: Box) -> str:
        if split.kind in self.unsuited:
            return UNSUITED
        if not self.can_make(split):
            return "it lies past the range in which problems can be made"
        return "it overlaps the training data" if box.meets(*self.corners(split)) else ""

    def can_make(self, split: Split) -> bool:
        return max(map(abs, self.bounds(split))) <= MAX_COORDINATE

    def corners(self, split: Split) -> tuple[Sequence[float], Sequence[float]]:
        """The least and the greatest coordinate that the split's answers have on each axis."""
        low, high = self.bounds(split)
        return [low] * self.dimensions, [high - 1] * self.dimensions

    def doubts(self, sample: Problems) -> dict[str, str]:
        """By kind of test: why it would say nothing true of a file with these problems.

        Under "" is a doubt about all kinds that is not reason enough to leave them out.
        """
        return {}

    def problem_count(self, split: Split, wanted: int) -> int:
        """How many problems a test split is scored on, where the run asks for `wanted`."""
        return wanted

    @abstractmethod
    def problems(self, split: Split, indices: Tensor) -> Problems:
        """The problems with these int64 indices (N,), made on the indices' device."""

    def carry(self, held_out: Problems, split: Split, indices: Tensor) -> Problems:
        """Test problems for a run on a file. A task that can, moves the file's held-out ones."""
        return self.problems(split, indices)

    def as_shown(self, problems: Problems, split: Split, indices: Tensor) -> Problems:
        """A file's problems, with whatever the task's settings hide or blur."""
        return problems

    def read_file(self, path: Path) -> StoredProblems:
        """The problems in a user's file. A task with a format of its own overrides this."""
        from gridood.tasks import files

        return files.read_file(path, self.context_length, self.operations)

    def write_file(
        self, path: Path, split: Split, count: int, with_choices: bool, progress: "Progress"
    ) -> None:
        """Write the split's first `count` problems, in a form that `read_file` takes."""
        from gridood.tasks import files

        stored = files.sample(self, split, count, with_choices, progress)
        files.write_file(path, stored, self.operations)

    def wrong_answers(self, problems: Problems) -> Tensor:
        """What other relations would answer (N, W, D), the likeliest mistakes first."""
        return problems.context

    def with_foils(self, problems: Problems, split: Split, indices: Tensor) -> Problems:
        """The problems with the split's foils in place of their uniform ones."""
        if split.foils == UNIFORM:
            return problems
        key = stream_key(self.seed, split.name, split.k, "foils") // 2
        answers, count = problems.answers, problems.choices.shape[1]
        if split.foils == foils.NEAR and self.fitted and self.fitted.floats:
            origin = torch.zeros_like(answers, dtype=torch.int64)
            steps, correct = foils.near_choices(key, indices, origin, count)
            choices = answers[:, None] + steps.double() * self.fitted.step
        elif split.foils == foils.NEAR:
            choices, correct = foils.near_choices(key, indices, answers, count)
        elif split.foils == foils.LATTICE:
            periods = indices.new_tensor(self.regions.periods, dtype=torch.float64)
            choices, correct = foils.lattice_choices(key, indices, answers, count, periods)
        else:
            wrong = self.wrong_answers(problems)
            choices, correct = foils.relation_choices(key, indices, answers, count, wrong)
        return replace(problems, choices=choices, correct=correct)

    def bounds(self, split: Split) -> tuple[int, int]:
        """With uniform foils, every coordinate of the split is in this half-open range."""
        return 0, ((split.k or 0) + 1) * self.region_size

    def extent(self, split: Split) -> int:
        """A bound that every coordinate of the split is below."""
        return self.bounds(split)[1]

    @property
    def location_count(self) -> int:
        """How many points `training_locations` yields."""
        return min(math.prod(self._location_counts), self.most_locations)

    @property
    def _location_counts(self) -> list[int]:
        return self.fitted.counts if self.fitted else [self.region_size] * self.dimensions

    def training_locations(self, device: torch.device, chunk: int = 2048) -> Iterator[Tensor]:
        """Every point of the training region, or a uniform sample, in chunks (n, D)."""
        sides, count = self._location_counts, self.location_count
        for start in range(0, count, chunk):
            numbers = torch.arange(start, min(start + chunk, count), device=device)
            if count == math.prod(sides):
                columns = [numbers // math.prod(sides[:axis]) for axis in range(len(sides))]
            else:
                key = stream_key(self.seed, "locations")
                columns = list(random_words(key, numbers, self.dimensions).unbind(1))
            steps = torch.stack([c % side for c, side in zip(columns, sides, strict=True)], dim=1)
            yield self.fitted.locations(steps) if self.fitted else steps
