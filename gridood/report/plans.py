"""What a figure is made of, and which runs that comes to."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gridood.experiments.kinds import Spec
from gridood.report.claims import Claim


@dataclass(frozen=True)
class Line:
    """One line of a plot. Of several candidates, the one that validates best is drawn."""

    label: str
    candidates: tuple[Spec, ...]


@dataclass(frozen=True)
class FigurePlan:
    title: str
    lines: tuple[Line, ...]
    seeds: int  # every candidate is run with the seeds from 0 up to this
    claims: tuple[Claim, ...] = ()
    picture: str = "regions"  # a name in `report.PICTURES`


def runs_needed(plans: Iterable[FigurePlan], seeds: int | None = None) -> list[Spec]:
    """Each run of the plans once. Two-step DPP-A comes first, and then the lower seeds."""
    specs = dict.fromkeys(
        replace(candidate, seed=seed)
        for plan in plans
        for line in plan.lines
        for candidate in line.candidates
        for seed in range(seeds or plan.seeds)
    )
    return sorted(specs, key=lambda spec: (getattr(spec, "method", None) != "dpp", spec.seed))
