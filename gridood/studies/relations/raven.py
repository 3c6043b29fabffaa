"""The task of the I-RAVEN-X benchmark."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from gridood.errors import SpecError
from gridood.ops.reach import MAX_COORDINATE
from gridood.runs.registry import register
from gridood.runs.settings import TAKES_MEMORY, CommaList, whole_number
from gridood.studies.relations.readouts.attributes import EXACT
from gridood.studies.relations.tasks import TaskPart
from gridood.tasks.problems import StoredProblems
from gridood.tasks.raven import puzzles, task
from gridood.tasks.task import Task

_MOST_RANGES, _MOST_CONFOUNDERS = 100, 300


@register("task", "raven")
@dataclass(frozen=True)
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
        return task.Raven(
            **self.task_arguments,
            ranges=self._ranges,
            confounders=self.confounders,
            test_confounders=self.confounders
            if self.test_confounders < 0
            else self.test_confounders,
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
        return {"k_is": "range of values", "chances": {task.Raven.marked_as: guessed, EXACT: 0}}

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
