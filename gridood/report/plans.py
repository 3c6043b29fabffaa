"""What a figure is made of, and which runs that comes to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure

from gridood.report.claims import Claim
from gridood.report.comparison import draw_comparison
from gridood.report.curves import Curve
from gridood.runs.spec import Spec
from gridood.sweeps.store import condition_of


@dataclass(frozen=True)
class Line:
    """One line of a plot. Of several candidates, the one that validates best is drawn."""

    label: str
    candidates: tuple[Spec[Any], ...]
    symbols: Mapping[str, str] = field(default_factory=dict, compare=False)  # for settings


@dataclass(frozen=True)
class Plot:
    """A way to draw the lines of a figure."""

    draw: Callable[[str, Sequence[Curve]], Figure]  # from the title, and a curve for each line
    how_to_read: str = ""  # ends the caption
    shows_diverged: bool = False  # If not, it is given only the lines that have scores.


COMPARISON = Plot(
    draw_comparison,
    "The shaded part of each panel is the training region. Lines are shifted a little sideways so "
    "that none hides another.",
)


@dataclass(frozen=True)
class FigurePlan:
    """All that defines a figure. `gridood.studies.catalogue` lists them."""

    title: str
    lines: tuple[Line, ...]
    seeds: int  # every candidate is run with the seeds from 0 up to this
    claims: tuple[Claim, ...] = ()
    caption: str = ""  # what the experiment is
    plot: Plot = field(default=COMPARISON, compare=False)


def conditions_in(plans: Iterable[FigurePlan]) -> set[str]:
    return {condition_of(spec) for plan in plans for line in plan.lines for spec in line.candidates}


def runs_needed(plans: Iterable[FigurePlan], seeds: int | None = None) -> list[Spec[Any]]:
    """Each run of the plans once. A study's own method comes first, and then the lower seeds."""
    specs = dict.fromkeys(
        candidate.replace(seed=seed)
        for plan in plans
        for line in plan.lines
        for candidate in line.candidates
        for seed in range(seeds or plan.seeds)
    )
    return sorted(specs, key=lambda spec: (spec.label_parts[-1] in spec.identity, spec.seed))
