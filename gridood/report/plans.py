"""What a figure is made of, and which runs that comes to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gridood.report.claims import Claim
from gridood.runs.spec import Spec
from gridood.sweeps.store import condition_of


@dataclass(frozen=True)
class Line:
    """One line of a plot. Of several candidates, the one that validates best is drawn."""

    label: str
    candidates: tuple[Spec[Any], ...]
    symbols: Mapping[str, str] = field(default_factory=dict, compare=False)  # for settings


@dataclass(frozen=True)
class FigurePlan:
    title: str
    lines: tuple[Line, ...]
    seeds: int  # every candidate is run with the seeds from 0 up to this
    claims: tuple[Claim, ...] = ()
    picture: str = "regions"  # a name in `gridood.studies.report.PICTURES`
    caption: str = ""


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
    return sorted(specs, key=lambda spec: (spec.known_by[-1] in spec.identity, spec.seed))
