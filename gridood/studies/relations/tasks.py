"""Tasks: the problems that a run learns, and the space that they lie in."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, ClassVar

from pydantic import Field

from gridood.errors import SpecError
from gridood.ops.reach import MAX_COORDINATE
from gridood.runs.registry import register
from gridood.runs.settings import (
    HIDDEN,
    TAKES_MEMORY,
    CommaList,
    Paths,
    hidden_settings,
    whole_number,
)
from gridood.runs.spec import AnyTask
from gridood.studies.relations.readouts.attributes import EXACT
from gridood.tasks import analogy, arithmetic, rotation
from gridood.tasks.blind import nearest_accuracy
from gridood.tasks.foils import MAX_REGION_POINTS, NEAR
from gridood.tasks.problems import TRAIN, UNIFORM, VALIDATION, StoredProblems
from gridood.tasks.raven import puzzles
from gridood.tasks.raven.task import Raven as RavenTask
from gridood.tasks.regions import Box, Regions
from gridood.tasks.task import UNSUITED, Task

# Half the range of coordinates, which leaves room for a test region.
MAX_REGION_SIZE = 2**30
_MOST_RANGES, _MOST_CONFOUNDERS = 100, 300
_NEAREST_PROBLEMS = 2000


@dataclass(frozen=True)
class TaskPart(AnyTask, ABC):
    """The base class of tasks, which make a run's problems. A subclass defines `build`."""

    region_size: Annotated[int, Field(ge=3, le=MAX_REGION_SIZE)] = 100
    """The side of the training region. A side of 100 gives points from 0 to 99 on each axis.
    With --data, the region is fitted to the file."""
    dimensions: Annotated[int, Field(ge=1, le=8)] = 2
    """The number of axes that a point has."""
    choices: Annotated[int, Field(ge=2, le=256), TAKES_MEMORY] = 7
    """The number of choices in each problem, including the right one."""
    kernel_locations: Annotated[int, Field(ge=100, le=2**24)] = 65_536
    """Select bands and standardise cells on at most this many points of the training region. A
    region with more points is sampled."""
    data: str = ""
    """A CSV or .npz file of problems to train on. A fifth of them are the validation set."""
    test_data: Paths = ()
    """CSV or .npz files of problems to test on. Each gets a score that is named after the file."""

    # These are filled in when the files are read.
    data_sha256: Annotated[str, HIDDEN] = ""
    """The digest of the training file's problems."""
    test_data_sha256: Annotated[tuple[str, ...], HIDDEN] = ()
    """The digest of each test file's problems."""
    region_low: Annotated[tuple[float, ...], HIDDEN] = ()
    """The least coordinate on each axis of a training region that was fitted to a file."""
    region_high: Annotated[tuple[float, ...], HIDDEN] = ()
    """The greatest coordinate on each axis of that region."""
    float_points: Annotated[bool, HIDDEN] = False
    """Whether the training file has floats. `region_size` then counts the region's locations."""
    unsuited_tests: Annotated[tuple[str, ...], HIDDEN] = ()
    """The kinds of test region that do not suit the training file's problems."""
    decided_by_files: Annotated[tuple[str, ...], HIDDEN] = ()
    """The other settings whose values came from the files."""

    # Whether a file's points decide the training region, and the region the default ladder.
    fits_region: ClassVar[bool] = True
    # Whether flags such as --shift place its test regions. If not, the `Task` lists its own.
    takes_test_regions: ClassVar[bool] = True
    # By kind of test region: how far its coordinates may go, and that limit in words.
    reach: ClassVar[Mapping[str, tuple[int, str]]] = {}
    # The kinds of test region that `shift` moves. `scale` moves the others.
    shifted_kinds: ClassVar[tuple[str, ...]] = ("translation",)
    # By kind of test region: the warp that `--warp auto` is expected to choose for it.
    expected_warps: ClassVar[Mapping[str, str]] = {}
    # The kinds of test region whose points are never warped.
    unwarped_kinds: ClassVar[tuple[str, ...]] = ()
    # The settings that its `check` allows only one value of. Its help leaves them out.
    fixed_settings: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def build(self) -> Task:
        """Return the `Task` that makes the problems. Construct it with `**self.task_arguments`."""

    def settings_from(self, stored: StoredProblems) -> Mapping[str, Any]:
        """Return any settings of this task that the problems of a training file decide."""
        return {}

    def details(self) -> Mapping[str, Any]:
        """Return facts for the plots, which the result keeps in its `details`.

        "k_is" labels the axis if a region's number K is a size. "chances" gives the chance level
        of each further measure by name.
        """
        return {}

    def notes(self) -> Iterable[str]:
        """Return any notes that a reader of this task's scores needs. The result keeps them."""
        return ()

    @property
    def fitted(self) -> Box | None:
        """The training region, if it was fitted to a file."""
        if not self.region_low:
            return None
        number = float if self.float_points else int
        low, high = (tuple(map(number, ends)) for ends in (self.region_low, self.region_high))
        return Box(low, high, self.region_size, self.float_points)

    @property
    def region_side(self) -> float:
        """The length of the training region's longest side, in the points' own units."""
        return box.side if (box := self.fitted) else self.region_size

    @property
    def region_origin(self) -> tuple[float, ...]:
        """The training region's low corner, or nothing if that is the origin."""
        return self.region_low if any(self.region_low) else ()

    @property
    def test_names(self) -> list[str]:
        """The name of each test file's split."""
        if not self.test_data:
            return []
        task = self.build()
        splits = (TRAIN, VALIDATION, *task.test_splits, *task.left_out)
        return split_names(self.test_data, {*task.kinds, *(split.kind for split in splits)})

    @property
    def task_arguments(self) -> dict[str, Any]:
        """The arguments of a `Task` that this run's settings decide."""
        on_file = {"fitted": self.fitted, "unsuited": self.unsuited_tests} if self.fitted else {}
        return {
            "seed": self.spec.seed,
            "region_size": self.region_size,
            "choices": self.choices,
            "dimensions": self.dimensions,
            "regions": self.spec.parts.testing.test_regions(),
            "most_locations": self.kernel_locations,
            **on_file,
        }

    @classmethod
    def ruled_out_by(cls, task: type[Any]) -> Iterable[str]:
        return (*task.fixed_settings, *(("dimensions",) if task.only_dimensions else ()))

    def unused(self) -> Iterable[str]:
        # A run without files does not record the settings that only files bring.
        filled_in = [name for name in hidden_settings(TaskPart) if name != "data_sha256"]
        return self.left_alone("test_data", *filled_in)

    def derived(self) -> Iterable[str]:
        return (*super().derived(), *self.decided_by_files)

    def parsed(self) -> Mapping[str, Any]:
        # Once a file has been read, its problems name it, and its path does not.
        forms: dict[str, Any] = dict.fromkeys(
            ("float_points", "unsuited_tests", "decided_by_files")
        )
        forms["data"] = os.path.realpath(self.data) if self.data and not self.data_sha256 else None
        paths = [os.path.realpath(path) for path in self.test_data]
        forms["test_data"] = self.test_names if self.test_data_sha256 else paths
        if not self.region_origin and set(self.region_high) == {self.region_size - 1}:
            forms |= dict.fromkeys(("region_low", "region_high"))
        return forms

    def check(self) -> None:
        if len({os.path.normpath(path) for path in self.test_data}) < len(self.test_data):
            raise SpecError("test_data", "each file once", list(self.test_data))
        if self.region_low or self.region_high:
            self._check_fitted()
        elif self.choices > (points := self.region_size**self.dimensions):
            raise SpecError("choices", f"at most the {points} points", self.choices)
        for name, side in (("region_size", self.spec.region_size), ("spread", self.spec.spread)):
            if not self.fitted and side**self.dimensions > MAX_REGION_POINTS:
                raise SpecError(name, f"at most 2^62 points in {self.dimensions} dimensions", side)
        task, regions = self.build(), self.task_arguments["regions"]
        if self.takes_test_regions and regions not in (Regions(), task.kinds and task.regions):
            expected = "a task that is built from `task_arguments` and names its `kinds` of region"
            raise SpecError("task", f"{expected}, to take settings of test regions", self.spec.task)
        if self.spec.spread and (
            "spread" not in task.kinds or self.data or self.spec.spread < self.region_size
        ):
            expected = "0, or for generated analogies at least the region's size"
            raise SpecError("spread", expected, self.spec.spread)
        for split in task.test_splits:
            limit, words = self.reach.get(split.kind, (MAX_COORDINATE, "coordinates within ±2^31"))
            if (reach := max(map(abs, task.bounds(split)))) > limit:
                own = "shift" if split.kind in self.shifted_kinds else "scale"
                cause = next(n for n in (own, "space_size", "region_size") if getattr(self.spec, n))
                found = f"{split.kind} {split.k} reaches {reach:,}"
                expected = f"test regions with {words}, but {found}"
                raise SpecError(cause, expected, getattr(self.spec, cause))

    def _check_fitted(self) -> None:
        spec, box = self.spec, self.fitted
        if not box or {len(box.low), len(box.high)} != {self.dimensions} or max(box.spans) <= 0:
            raise SpecError("region_high", "a corner above region_low", self.region_high)
        if box.floats and spec.space_size:
            raise SpecError("space_size", "0 with a file of floats, or --shift", spec.space_size)
        if box.floats and not set(spec.parts.testing.test_regions().foils) <= {UNIFORM, NEAR}:
            raise SpecError("foils", "uniform or near with a file of floats", spec.foils)
        task = self.build()
        tested = {split.kind for split in task.test_splits}
        for split, reason in task.left_out.items():
            own = "shift" if split.kind in self.shifted_kinds else "scale"
            if split.kind not in tested and getattr(spec, own) and reason != UNSUITED:
                expected = f"some test region that can be used beside the training data in {box}"
                found = f"{split.kind} {split.k} is left out as {reason}"
                raise SpecError(own, f"{expected}, but {found}", getattr(spec, own))

    @property
    def largest_scaled_side(self) -> float:
        return min((limit for limit, _ in self.reach.values()), default=math.inf)


@register("task", "analogy")
class Analogy(TaskPart):
    """A is to B as C is to D, where D = C + B - A."""

    max_vector_length: Annotated[int, Field(ge=0, le=MAX_REGION_SIZE)] = 0
    """The most that B differs from A on each axis, before a test scales the problem. With 0, they
    are drawn independently. Short vectors make an easier test, since D then lies near C."""

    def build(self) -> Task:
        return analogy.Analogy(**self.task_arguments, max_vector_length=self.max_vector_length)

    def unused(self) -> Iterable[str]:
        yield from super().unused()
        # A file's problems have their own vectors, and its tests move those problems.
        yield from ["max_vector_length"] if self.data else self.left_alone("max_vector_length")

    def notes(self) -> Iterable[str]:
        if self.max_vector_length:
            share = nearest_accuracy(self.build(), VALIDATION, _NEAREST_PROBLEMS)
            yield f"taking the choice nearest to C scores {share:.0%} on validation problems"

    def check(self) -> None:
        if self.max_vector_length > (longest := self.region_size - analogy.POOLS):
            expected = f"at most {longest} in a region of side {self.region_size}, or 0 for any"
            raise SpecError("max_vector_length", expected, self.max_vector_length)
        super().check()


@register("task", "arithmetic")
class Arithmetic(TaskPart):
    """Add and multiply points, with one network for both operations."""

    reach: ClassVar = {"multiplication": (arithmetic.MAX_PRODUCT, "products up to 10^8")}
    shifted_kinds = unwarped_kinds = ("addition",)
    expected_warps: ClassVar = {"multiplication": "log"}
    fixed_settings = ("spread",)

    def build(self) -> Task:
        return arithmetic.Arithmetic(**self.task_arguments)


@register("task", "rotation")
class Rotation(TaskPart):
    """Analogies in which the relation is a turn and a stretch about the origin."""

    reach: ClassVar = {"radius": (rotation.MAX_SIDE, "coordinates up to 2^20 for rotation")}
    shifted_kinds = ()
    expected_warps: ClassVar = {"radius": "log-polar"}
    only_dimensions, fixed_settings = 2, ("shift", "spread")

    def build(self) -> Task:
        return rotation.Rotation(**self.task_arguments)

    def check(self) -> None:
        if self.dimensions != 2:
            raise SpecError("dimensions", "2 for rotation", self.dimensions)
        if self.spec.shift:
            raise SpecError(
                "shift", "none for rotation, which is about the origin", self.spec.shift
            )
        scale = self.spec.parts.testing.test_regions().scale
        if len(scale) > 1 or min(scale, default=1) < 0:
            raise SpecError("scale", "one positive number for rotation", self.spec.scale)
        super().check()


def split_names(paths: Sequence[str], reserved: Collection[str]) -> list[str]:
    """The names under which test files are scored.

    That is a file's stem. Where that is taken or shared, it is the whole name, then the folder too.
    """
    files = [PurePath(path.encode(errors="backslashreplace").decode()) for path in paths]
    # No name has a slash, which sets a split's foils apart from its kind.
    forms = [
        [file.stem for file in files],
        [file.name for file in files],
        [f"{file.parent.name or '.'}:{file.name}" for file in files],
    ]
    names: list[str] = []
    for place, file in enumerate(files):
        taken = {name.lower() for name in (*reserved, *names)}
        offered = [form[place] for form in forms if form.count(form[place]) == 1]
        offered += [f"{file.name}:{number}" for number in range(place + 1, place + 2 + len(taken))]
        names.append(next(name for name in offered if name.lower() not in taken))
    return names


@register("task", "raven")
class Raven(TaskPart):
    """I-RAVEN-X: infer each attribute's rule from three rows of ten panels, and find the last."""

    ranges: CommaList = "50,100,1000,1e6,1e9"
    """The ranges to test at, separated by commas, or none. A puzzle's values lie below its range.
    --region-size sets the range to train at."""
    confounders: Annotated[int, Field(ge=0, le=_MOST_CONFOUNDERS), TAKES_MEMORY] = 0
    """The number of confounders, which are attributes with no rule, in each generated panel."""
    test_confounders: Annotated[int, Field(ge=-1, le=_MOST_CONFOUNDERS), TAKES_MEMORY] = -1
    """The number of confounders in test puzzles. The default of -1 means as many as in
    training."""
    peak_probability: Annotated[float, Field(ge=0.34, le=1)] = 1.0
    """Give each value x as a distribution over x - 1, x and x + 1, in which x has at least this
    probability. At 1 the values are certain."""
    hide_context: bool = False
    """Show the choices alone, to see how much they give away."""

    fits_region = takes_test_regions = False
    only_dimensions, fixed_settings = 1, ("choices", "warp")

    def build(self) -> Task:
        tested = self.confounders if self.test_confounders < 0 else self.test_confounders
        return RavenTask(
            **self.task_arguments,
            ranges=self._ranges,
            confounders=self.confounders,
            test_confounders=tested,
            peak_probability=self.peak_probability,
            hides_context=self.hide_context,
        )

    @property
    def _ranges(self) -> tuple[int, ...]:
        texts = [] if self.ranges == "none" else self.ranges.split(",")
        ranges = sorted({whole_number("ranges", text) for text in texts})
        if len(ranges) > _MOST_RANGES or not all(
            puzzles.LEAST_RANGE <= size < MAX_COORDINATE for size in ranges
        ):
            expected = f"none, or up to {_MOST_RANGES} from {puzzles.LEAST_RANGE} to below 2^31"
            raise SpecError("ranges", expected, self.ranges)
        return tuple(ranges)

    def parsed(self) -> Mapping[str, Any]:
        form = ",".join(map(str, self._ranges)) or "none"
        return {**super().parsed(), "ranges": None if form == _DEFAULT_RANGES else form}

    def unused(self) -> Iterable[str]:
        yield from super().unused()
        if self.data:  # Its puzzles have the confounders that it gives them.
            yield "confounders"
        if not self._ranges:
            yield "test_confounders"

    def settings_from(self, stored: StoredProblems) -> Mapping[str, Any]:
        # The largest value of a file is its range, or one less, or a little less by chance.
        largest = max(int(max(stored.ends[1])), puzzles.LEAST_RANGE)
        fits = 0.9 * self.region_size <= largest <= self.region_size
        return {} if fits else {"region_size": largest}

    def details(self) -> Mapping[str, Any]:
        # Among the choices, each attribute has one right value and one wrong one.
        guessed = 0.5 if self.spec.parts.readout.can_guess else 0
        return {"k_is": "range of values", "chances": {RavenTask.marked_as: guessed, EXACT: 0}}

    def notes(self) -> Iterable[str]:
        for size in self._ranges:
            if size <= self.region_size:
                yield f"range {size:,} has new puzzles, but no values beyond the training range"

    def check(self) -> None:
        spec = self.spec
        spec.require_value("dimensions", 1, "task")
        spec.require_value("choices", puzzles.CHOICES, "task")
        spec.require_value("warp", "none", "task")
        if self.region_size < puzzles.LEAST_RANGE:
            expected = f"at least {puzzles.LEAST_RANGE}, so that a progression fits"
            raise SpecError("region_size", expected, self.region_size)
        if self.peak_probability < 1:
            spec.require("readout", lambda readout: readout.takes_spread, "peak_probability")
        super().check()


_DEFAULT_RANGES = ",".join(str(whole_number("ranges", text)) for text in Raven.ranges.split(","))
