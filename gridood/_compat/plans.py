"""The released functions that plan figures and find their runs. Their specs are released ones."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from gridood._compat.budgets import budget_spec
from gridood._compat.conversion import released_if_possible, to_core
from gridood._compat.specs import RunSpec
from gridood.report import findings
from gridood.report import plans as core_plans
from gridood.report.curves import Curve
from gridood.report.plans import FigurePlan
from gridood.runs.results import Result
from gridood.studies.binding.figures import paper as binding_paper
from gridood.studies.relations.figures import beyond, paper, scopes

FULLER_SCOPES = scopes.RECIPES[scopes.FULL]
_SYMBOLS = {"penalty_weight": "λ", "smoothing": "σ"}


def _converted(plan: FigurePlan, convert: Callable[[Any], Any]) -> FigurePlan:
    lines = (
        replace(line, candidates=tuple(map(convert, line.candidates)), symbols=_SYMBOLS)
        for line in plan.lines
    )
    return replace(plan, lines=tuple(lines))


def _released(named: Mapping[str, FigurePlan]) -> dict[str, FigurePlan]:
    return {name: _converted(plan, released_if_possible) for name, plan in named.items()}


def figure_plans(budget: str, finished: Collection[Any] = ()) -> dict[str, FigurePlan]:
    """A figure takes the full recipe if more of that one's runs are `finished`."""
    found, done = paper.figure_plans(budget), set(map(to_core, finished))

    def progress(plan: FigurePlan) -> int:
        return len(done.intersection(core_plans.runs_needed([plan])))

    if done and budget in FULLER_SCOPES:
        for name, fuller in paper.figure_plans(budget, recipe=scopes.FULL).items():
            found[name] = max(found[name], fuller, key=progress)
    return _released(found)


def binding_plans(budget: str) -> dict[str, FigurePlan]:
    return _released(binding_paper.binding_plans(budget))


def beyond_plans(budget: str) -> dict[str, FigurePlan]:
    return _released(beyond.beyond_plans(budget))


def all_plans(budget: str, finished: Collection[Any] = ()) -> dict[str, FigurePlan]:
    return {**figure_plans(budget, finished), **binding_plans(budget), **beyond_plans(budget)}


def runs_needed(plans: Iterable[FigurePlan], seeds: int | None = None) -> list[Any]:
    needed = core_plans.runs_needed([_converted(plan, to_core) for plan in plans], seeds)
    return list(map(released_if_possible, needed))


def find_curves(plan: FigurePlan, runs: Mapping[Any, Result]) -> list[Curve]:
    by_core = {to_core(spec): result for spec, result in runs.items()}
    return findings.find_curves(_converted(plan, to_core), by_core)


def survey_spec(budget: str) -> RunSpec:
    return budget_spec("arithmetic", budget)
