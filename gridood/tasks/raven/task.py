"""I-RAVEN-X as a task: trained at one range of values, and tested at others."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gridood.errors import DataError
from gridood.tasks.problems import Problems, Split, StoredProblems
from gridood.tasks.raven import puzzles
from gridood.tasks.raven.puzzles import Puzzles, draw_puzzles
from gridood.tasks.rng import random_words, stream_key
from gridood.tasks.task import Task

if TYPE_CHECKING:
    from gridood._runtime.progress import Progress

RANGE = "range"


@dataclass(frozen=True)
class Raven(Task):
    """`region_size` is the training range. A test split's `k` is its own range."""

    ranges: tuple[int, ...] = ()
    confounders: int = 0
    test_confounders: int = 0
    peak_probability: float = 1.0
    hides_context: bool = False

    context_length = puzzles.CONTEXT_LENGTH
    row_length = puzzles.SIDE
    has_attributes = True
    takes_negatives = False
    marked_as = "arithmetic"
    file_suffixes = (".json",)

    def __post_init__(self) -> None:
        object.__setattr__(self, "test_splits", tuple(Split(RANGE, size) for size in self.ranges))

    def puzzles(self, split: Split, indices: Tensor) -> Puzzles:
        confounders = self.test_confounders if split.k else self.confounders
        key = stream_key(self.seed, "raven", split.name, split.k)
        return draw_puzzles(key, indices, split.k or self.region_size, confounders)

    def problems(self, split: Split, indices: Tensor) -> Problems:
        drawn = self.puzzles(split, indices)
        problems = Problems(drawn.context, drawn.choices, drawn.correct, marks=drawn.marks)
        return self.as_shown(problems, split, indices)

    def as_shown(self, problems: Problems, split: Split, indices: Tensor) -> Problems:
        if self.hides_context:
            problems = replace(problems, context=torch.zeros_like(problems.context))
        if self.peak_probability == 1:
            return problems
        context, choices = (
            self._spread(stream_key(self.seed, name, split.name, split.k), indices, values)
            for name, values in (("context", problems.context), ("choices", problems.choices))
        )
        return replace(problems, context_spread=context, choice_spread=choices)

    def _spread(self, key: int, indices: Tensor, values: Tensor) -> Tensor:
        """Probabilities (N, T, A, 3). The peak's is uniform, and the rest is cut at random."""
        words = random_words(key, indices, 2 * values[0].numel()).view(*values.shape, 2)
        height, cut = (words.double() / 2**63).float().unbind(-1)
        rest = (1 - self.peak_probability) * height
        return torch.stack((rest * cut, 1 - rest, rest * (1 - cut)), dim=-1)

    def bounds(self, split: Split) -> tuple[int, int]:
        return 0, (split.k or self.region_size) + 1

    def read_file(self, path: Path) -> StoredProblems:
        from gridood.tasks.raven.json_files import read_puzzles

        return read_puzzles(path)

    def write_file(
        self, path: Path, split: Split, count: int, with_choices: bool, progress: "Progress"
    ) -> None:
        from gridood.tasks.raven.json_files import check_count, write_puzzles

        if not with_choices or self.hides_context or self.peak_probability < 1:
            raise DataError("the benchmark's files hold whole puzzles, with choices and no spread")
        check_count(path.name, count)
        blocks = torch.arange(count).split(1024)
        write_puzzles(path, (self.puzzles(split, indices) for indices in blocks))
