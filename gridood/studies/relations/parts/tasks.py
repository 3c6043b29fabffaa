"""Tasks: the problems that a run learns, and the space that they lie in."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field

from gridood.errors import SpecError
from gridood.runs.registry import register
from gridood.runs.settings import TAKES_MEMORY
from gridood.runs.spec import AnyTask
from gridood.tasks import analogy, arithmetic, rotation
from gridood.tasks.foils import MAX_REGION_POINTS
from gridood.tasks.regions import Regions
from gridood.tasks.task import MAX_COORDINATE, Task

# Half the range of coordinates, which leaves room for a test region.
MAX_REGION_SIZE = 2**30


@dataclass(frozen=True)
class TaskPart(AnyTask, ABC):
    """The base of tasks. A new one defines `build`."""

    region_size: Annotated[int, Field(ge=3, le=MAX_REGION_SIZE)] = 100
    """The side of the training region. Training points lie from 0 to this less 1 on each axis."""
    dimensions: Annotated[int, Field(ge=1, le=8)] = 2
    """The number of axes that a point has."""
    choices: Annotated[int, Field(ge=2, le=256), TAKES_MEMORY] = 7
    """The number of choices in each problem, the right one included."""
    kernel_locations: Annotated[int, Field(ge=100, le=2**24)] = 65_536
    """A training region with more points than this is sampled to select bands and standardise."""
    data: str = ""
    """An .npz file of problems to train on. Its last fifth is the validation set."""
    data_sha256: Annotated[str, Field(json_schema_extra={"hidden": True})] = ""
    """The digest of those problems. It is filled in when the file is read."""

    # Whether the settings of testing place its test regions. If not, it lists its own.
    takes_test_regions: ClassVar[bool] = True
    # By kind of test region: how far its coordinates may go, and that limit in words.
    reach: ClassVar[Mapping[str, tuple[int, str]]] = {}
    # The kinds of test region that `shift` moves. `scale` moves the others.
    shifted_kinds: ClassVar[tuple[str, ...]] = ("translation",)
    # By kind of test region: the warp that `--warp auto` is expected to choose for it.
    expected_warps: ClassVar[Mapping[str, str]] = {}
    # The kinds of test region whose points are never warped.
    unwarped_kinds: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def build(self) -> Task:
        """The generator of problems. `self.task_arguments` are the fields of a `Task`."""

    @property
    def task_arguments(self) -> dict[str, Any]:
        return {
            "seed": self.spec.seed,
            "region_size": self.region_size,
            "choices": self.choices,
            "dimensions": self.dimensions,
            "regions": self.spec.parts.testing.test_regions(),
            "most_locations": self.kernel_locations,
        }

    def parsed(self) -> Mapping[str, Any]:
        # Once the file has been read, its problems name it, and its path does not.
        return {"data": os.path.realpath(self.data) if self.data and not self.data_sha256 else None}

    def check(self) -> None:
        if self.choices > (points := self.region_size**self.dimensions):
            raise SpecError("choices", f"at most the {points} points", self.choices)
        for name in ("region_size", "spread"):
            if (side := getattr(self.spec, name)) ** self.dimensions > MAX_REGION_POINTS:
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

    @property
    def largest_scaled_side(self) -> float:
        return min((limit for limit, _ in self.reach.values()), default=math.inf)


@register("task", "analogy")
@dataclass(frozen=True)
class Analogy(TaskPart):
    """A is to B as C is to D, where D = C + B - A."""

    def build(self) -> Task:
        return analogy.Analogy(**self.task_arguments)


@register("task", "arithmetic")
@dataclass(frozen=True)
class Arithmetic(TaskPart):
    """Sums and products, learned by one network."""

    reach: ClassVar = {"multiplication": (arithmetic.MAX_PRODUCT, "products up to 10^8")}
    shifted_kinds = unwarped_kinds = ("addition",)
    expected_warps: ClassVar = {"multiplication": "log"}

    def build(self) -> Task:
        return arithmetic.Arithmetic(**self.task_arguments)


@register("task", "rotation")
@dataclass(frozen=True)
class Rotation(TaskPart):
    """Analogies in which the relation is a turn and a stretch about the origin."""

    reach: ClassVar = {"radius": (rotation.MAX_SIDE, "coordinates up to 2^20 for rotation")}
    shifted_kinds = ()
    expected_warps: ClassVar = {"radius": "log-polar"}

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
