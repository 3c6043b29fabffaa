"""Tasks that train on a file of the user's own problems, or are tested on some."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor

from gridood.errors import DataError
from gridood.studies.relations.own_data.file_foils import FileRows, box_of, fingerprints
from gridood.tasks.problems import TRAIN, UNIFORM, VALIDATION, Problems, Split, StoredProblems
from gridood.tasks.task import Task

_FEWEST_PROBLEMS = 5


class _StandIn(Task):
    """A task that differs from `kind` only in where some of its problems come from."""

    def __init__(self, kind: Task) -> None:
        super().__init__(**{f.name: getattr(kind, f.name) for f in dataclasses.fields(Task)})
        self.kind = kind
        # Tasks state these for their class, and this one takes them from the task it stands for.
        traits = "context_length", "test_splits", "operations", "has_attributes", "takes_negatives"
        for name in traits:
            setattr(self, name, getattr(kind, name))

    def __post_init__(self) -> None:
        pass

    def as_shown(self, problems: Problems, split: Split, indices: Tensor) -> Problems:
        return self.kind.as_shown(problems, split, indices)

    def bounds(self, split: Split) -> tuple[int, int]:
        return self.kind.bounds(split)

    def extent(self, split: Split) -> int:
        return self.kind.extent(split)

    @property
    def location_count(self) -> int:
        return self.kind.location_count

    def training_locations(self, device: torch.device, chunk: int = 2048) -> Iterator[Tensor]:
        return self.kind.training_locations(device, chunk)


class FileTask(_StandIn):
    """Trains on four fifths of a file's problems, and validates on the rest.

    Those are the last fifth of a file with choices, as in the paper's authors' files. A file
    without choices is shuffled first, in an order that keeps equal contexts together.
    """

    def __init__(self, kind: Task, stored: StoredProblems) -> None:
        super().__init__(kind)
        self.stored = stored
        self.box, order = box_of(stored), torch.arange(len(stored))
        if stored.choices is None:
            order = fingerprints(stored.context, self.box, stored.operation).argsort(stable=True)
        self.train, self.validation = (
            FileRows(stored, rows, kind.choices, self.box)
            for rows in order.split(list(split_sizes(stored)))
        )

    def problems(self, split: Split, indices: Tensor) -> Problems:
        if split == TRAIN:
            return self.as_shown(self.train.take(indices), split, indices)
        held_out = self.validation.take(indices % len(self.validation))
        if split == VALIDATION:
            return self.as_shown(held_out, split, indices)
        return self.kind.carry(held_out, split, indices)

    def problem_count(self, split: Split, wanted: int) -> int:
        # More would only repeat the held-out problems, and some more often than others.
        if self.fitted and self.kind.moves_held_out and split.k and split.foils == UNIFORM:
            return min(wanted, len(self.validation))
        return self.kind.problem_count(split, wanted)


class WithoutItsFile(_StandIn):
    """Stands for a `FileTask` whose file cannot be had. It has the region, but no problems."""

    def __init__(self, kind: Task, why: str) -> None:
        super().__init__(kind)
        self.why = why
        object.__setattr__(self, "test_splits", ())

    @property
    def lost(self) -> Mapping[str, str]:
        return {split.name: self.why for split in (TRAIN, VALIDATION, *self.kind.test_splits)}

    def problems(self, split: Split, indices: Tensor) -> Problems:
        raise DataError(self.why)


class TestedOnFiles(_StandIn):
    """A task with one more test split for each file. In place of a lost file is a message."""

    __test__ = False  # for pytest, in a module that imports it

    def __init__(self, kind: Task, named: Mapping[str, FileRows | str]) -> None:
        super().__init__(kind)
        self.files = {Split(n): rows for n, rows in named.items() if isinstance(rows, FileRows)}
        self._lost = {name: why for name, why in named.items() if isinstance(why, str)}
        object.__setattr__(self, "test_splits", (*kind.test_splits, *self.files))

    @property
    def lost(self) -> Mapping[str, str]:
        return {**self.kind.lost, **self._lost}

    def problems(self, split: Split, indices: Tensor) -> Problems:
        if split in self.files:
            return self.as_shown(self.files[split].take(indices), split, indices)
        return self.kind.problems(split, indices)

    def problem_count(self, split: Split, wanted: int) -> int:
        if split in self.files:
            return len(self.files[split])
        return self.kind.problem_count(split, wanted)

    def bounds(self, split: Split) -> tuple[int, int]:
        if split in self.files:
            box = self.files[split].box
            return int(min(box.low) // 1), int(max(box.high) // 1) + 1
        return super().bounds(split)

    def extent(self, split: Split) -> int:
        return self.bounds(split)[1] if split in self.files else super().extent(split)


def split_sizes(problems: StoredProblems) -> tuple[int, int]:
    """How many of a file's problems are for training, and how many for validation."""
    count = len(problems.context)
    return count - count // 5, count // 5


def refuse_too_few(path: Path | str, stored: StoredProblems) -> None:
    if len(stored) < _FEWEST_PROBLEMS:
        raise DataError(
            f"{path}: expected at least {_FEWEST_PROBLEMS} problems, so that a fifth can be "
            f"held out, got {len(stored)}"
        )
