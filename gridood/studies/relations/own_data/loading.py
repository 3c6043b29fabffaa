"""Reads a run's files into a task, and gives the run the settings that they decide."""

import dataclasses
import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gridood.errors import DataError, UnusedSettingWarning
from gridood.runs.settings import hidden_settings
from gridood.studies.relations.own_data.file_foils import FileRows, box_of, fingerprints, sample_of
from gridood.studies.relations.spec import RelationsSpec
from gridood.studies.relations.tasks import MAX_REGION_SIZE
from gridood.tasks.files import digest
from gridood.tasks.problems import TRAIN, UNIFORM, VALIDATION, Problems, Split, StoredProblems
from gridood.tasks.regions import Box
from gridood.tasks.task import Task

_EXACT_IN_FLOAT64 = 2**53
# Points match a region from the origin if they span this much of it on every axis.
_FILLED = 0.75
_LEAST_SIZE = 3
_FEWEST_PROBLEMS = 5


def with_data(spec: RelationsSpec, may_lose: Collection[str] = ()) -> tuple[RelationsSpec, Task]:
    """The spec with the settings that its files decide, if it names any, and its task.

    `may_lose` has paths of a trained run. If one has moved or changed, that is no error, and the
    splits that need it are in the task's `lost`.
    """
    part = spec.parts.task
    if not part.data and not part.test_data:
        return spec, part.build()
    # Until the files have given the axes and the region, other settings may not suit those.
    plain: dict[str, Any] = {"shift": "", "scale": "", "space_size": 0}
    if part.fits_region and not part.fitted:
        plain |= {"region_size": 3, "choices": 2}
    reader = spec.replace(**plain).parts.task.build()

    def read(path: str, known_digest: str) -> tuple[StoredProblems | str, str]:
        try:
            return _read(reader, path, known_digest, path == part.data)
        except DataError as error:
            if known_digest and path in may_lose:
                return str(error), known_digest
            raise

    trained: StoredProblems | str | None = None
    tested: tuple[StoredProblems | str, ...] = ()
    if part.data:
        trained, found = read(part.data, part.data_sha256)
        if not isinstance(trained, str):
            spec = _with_training_file(spec, trained, found)
    if part.test_data:
        known = part.test_data_sha256 + ("",) * len(part.test_data)
        tested, digests = zip(*map(read, part.test_data, known), strict=True)
        if not part.data and "dimensions" not in spec.given and not isinstance(tested[0], str):
            spec = _decided(spec, {"dimensions": tested[0].dimensions})
        spec = spec.replace(test_data_sha256=digests)
    spec.check()

    task = spec.parts.task.build()
    if isinstance(trained, str):
        task = WithoutItsFile(task, trained)
    elif trained is not None:
        task = FileTask(task, trained)
        _check_reach(spec, task.kind, task.box)
        for rows in (task.train, task.validation):
            _check_points(spec, part.data, rows, spec.region_size)
    if tested:
        files = [
            stored if isinstance(stored, str) else _test_rows(spec, path, stored)
            for path, stored in zip(part.test_data, tested, strict=True)
        ]
        task = TestedOnFiles(task, dict(zip(spec.parts.task.test_names, files, strict=True)))
    return spec, task


def _read(task: Task, path: str, known_digest: str, trains: bool) -> tuple[StoredProblems, str]:
    """A file's problems, and their digest."""
    file, flag = Path(path).expanduser(), "--data" if trains else "--test-data"
    if known_digest and not file.exists():
        raise DataError(
            f"the run's {flag} file is not at {file.absolute()}; "
            "go to the folder where the run was started, or put the file back"
        )
    stored = task.read_file(file)
    if known_digest not in ("", found := digest(stored)):
        hint = "" if trains else "; name it as test data again to score the new ones"
        raise DataError(f"{path} no longer holds the problems whose digest the run names{hint}")
    return stored, found


def _with_training_file(spec: RelationsSpec, stored: StoredProblems, found: str) -> RelationsSpec:
    if len(stored) < _FEWEST_PROBLEMS:
        raise DataError(
            f"{spec.data}: expected at least {_FEWEST_PROBLEMS} problems, so that a fifth can be "
            f"held out, got {len(stored)}"
        )
    if spec.given.get("dimensions", axes := stored.dimensions) != axes:
        raise DataError(
            f"{spec.data} has {axes} dimensions, but the run was given {spec.dimensions}"
        )
    train, validation = split_sizes(stored)
    sizes = {"train_problems": train, "validation_problems": validation}
    if stored.choices is not None:
        sizes["choices"] = stored.choices.shape[1]
    sizes |= spec.parts.task.settings_from(stored)
    for name, size in sizes.items():
        if spec.given.get(name, size) != size:
            message = f"{name} has no effect in this run, since {spec.data} makes it {size}"
            warnings.warn(message, UnusedSettingWarning, stacklevel=3)

    # A run that was stored before its region could be fitted keeps the region that it had.
    fits = not spec.data_sha256 and spec.parts.task.fits_region
    spec = _decided(spec, {"dimensions": axes, **sizes}).replace(data_sha256=found)
    if not fits:
        return spec
    points = _box(spec.data, stored)
    _refuse_floats(spec, spec.data, points)
    spec = _decided(spec, _region_settings(spec, points))
    spec.parts.task.check()
    doubts = spec.parts.task.build().doubts(sample_of(stored))
    return spec.replace(unsuited_tests=[kind for kind in doubts if kind])


def _region_settings(spec: RelationsSpec, points: Box) -> dict[str, Any]:
    """The fitted region, and the ladder that suits it unless the run names one."""
    asked = spec.region_size
    if (extent := spec.parts.code.on_meta_device.extent) is not None:
        box = _from_origin(spec, points, extent)
    elif _fills(points, asked):
        box = _cube(points, asked)
    else:
        size = min(max(points.size, _LEAST_SIZE), MAX_REGION_SIZE)
        box = (
            _cube(points, size)
            if _fills(points, size)
            else Box(points.low, points.high, size, points.floats)
        )

    is_as_asked = _FILLED * asked <= box.side <= asked * (1.02 if box.floats else 1)
    if "region_size" in spec.given and not is_as_asked:
        message = (
            f"region_size {asked} does not match {spec.data}, whose points lie in {points}, "
            "so the training region is fitted to those"
        )
        warnings.warn(message, UnusedSettingWarning, stacklevel=3)
    changes: dict[str, Any] = {"region_low": box.low, "region_high": box.high}
    changes |= {"region_size": box.size, "float_points": box.floats}
    # A region that is just as it was asked for has the ladder that generated problems would.
    is_plain = (
        not box.floats
        and box.side == asked
        and (asked == spec.declared_defaults()["region_size"] or _fills(points, asked))
    )
    if "ladder" in spec.settings and "ladder" not in spec.given and not is_plain:
        changes["ladder"] = "fit"
    return changes


def _fills(points: Box, size: int) -> bool:
    inside = not points.floats and min(points.low) >= 0 and max(points.high) < size
    return inside and min(points.spans) + 1 >= _FILLED * size


def _cube(points: Box, size: int) -> Box:
    return Box((0,) * len(points.low), (size - 1,) * len(points.low), size)


def _from_origin(spec: RelationsSpec, points: Box, extent: int) -> Box:
    """A bounded code is a table that begins at the origin, so the region must too."""
    low, high, size = int(min(points.low)), int(max(points.high)), spec.region_size
    if low < 0 or high >= size:
        raise DataError(
            f"{spec.data}: code {spec.code} ends at {extent - 1}, so it needs training points "
            f"from 0 to {size - 1}, got {low} to {high}"
        )
    return _cube(points, size if high + 1 >= _FILLED * size else max(high + 1, _LEAST_SIZE))


def _decided(spec: RelationsSpec, values: dict[str, Any]) -> RelationsSpec:
    """The spec with these values, and a record of those that nobody asked for."""
    flags = [name for name in values if name not in hidden_settings(type(spec.parts.task))]
    unasked = [name for name in flags if spec.given.get(name) != values[name]]
    names = dict.fromkeys([*spec.parts.task.decided_by_files, *unasked])
    return spec.replace(**values, decided_by_files=list(names))


def _test_rows(spec: RelationsSpec, path: str, stored: StoredProblems) -> FileRows:
    if (axes := stored.dimensions) != spec.dimensions:
        source = spec.data or "the run"
        raise DataError(f"{path} has {axes} dimensions, but {source} has {spec.dimensions}")
    rows = FileRows(stored, torch.arange(len(stored)), spec.choices, _box(path, stored))
    _check_points(spec, path, rows)
    return rows


def _box(path: str, stored: StoredProblems) -> Box:
    if not len(stored):
        raise DataError(f"{path} has no problems")
    if not max((box := box_of(stored)).spans):
        raise DataError(f"{path}: expected points that differ, but all are {list(box.low)}")
    return box


def _refuse_floats(spec: RelationsSpec, path: str, box: Box) -> None:
    parts = spec.parts
    able = {"code": parts.code.on_meta_device.takes_floats, "readout": parts.readout.takes_floats}
    for kind, takes_floats in able.items():
        if box.floats and not takes_floats:
            name = spec.settings[kind]
            raise DataError(f"{path} has floats, but {kind} {name} takes only whole numbers")


def _check_points(spec: RelationsSpec, path: str, rows: FileRows, side: int = 0) -> None:
    """Refuse points that the model could not take. A bounded code trains only within a `side`."""
    stored, box = rows.stored, rows.reach
    _refuse_floats(spec, path, box)
    extent, low, high = spec.parts.code.on_meta_device.extent, min(box.low), max(box.high)
    if extent is not None and (low < 0 or high >= (side or extent)):
        raise DataError(
            f"{path}: code {spec.code} ends at {extent - 1}, so it needs points and foils "
            f"from 0 to {(side or extent) - 1}, got {low} to {high}"
        )
    if spec.warp == "log" and low < 0:
        offered = stored.answers[:, None] if stored.choices is None else stored.choices
        negative = (stored.context < 0).any((1, 2)) | (offered < 0).any((1, 2))
        operations = spec.parts.task.build().operations
        if stored.operation is not None and "add" in operations:  # which is never warped
            negative &= stored.operation != operations.index("add")
        if negative.any():
            place = stored.place(int(negative.nonzero()[0]))
            raise DataError(f"{path}: warp log takes no negative points, got one in {place}")


def _check_reach(spec: RelationsSpec, kind: Task, box: Box) -> None:
    reach = max(map(abs, box.low + box.high)) * max(map(abs, kind.regions.scale), default=1)
    if not kind.fitted and "scale" in kind.kinds and reach > _EXACT_IN_FLOAT64:
        raise DataError(f"{spec.data}: scaled by {spec.scale}, its points would pass ±2^53")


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
