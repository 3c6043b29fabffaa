"""Everything that `gridood reproduce` can make: both papers, and what goes past them."""

import shlex
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gridood.report.plans import FigurePlan, conditions_in
from gridood.runs.spec import BUDGETS, Spec
from gridood.studies.binding.figures import scene_table
from gridood.studies.binding.figures.paper import binding_plans
from gridood.studies.relations.figures.code_statistics import SURVEY_PLANS, survey_path
from gridood.studies.relations.figures.controls import control_plans
from gridood.studies.relations.figures.extensions import extension_plans
from gridood.studies.relations.figures.headline import headline_plan
from gridood.studies.relations.figures.paper import figure_plans
from gridood.studies.relations.figures.raven import raven_plans
from gridood.studies.relations.figures.recipes import RECIPES, STANDARD
from gridood.sweeps.store import Store, condition_of

WITHOUT_RUNS = (*SURVEY_PLANS, scene_table.NAME)


def all_plans(budget: str, *, recipe: str = STANDARD) -> dict[str, FigurePlan]:
    """Every figure that needs training, by the name that `gridood reproduce` takes."""
    return {
        **_plans_with_recipes(budget, recipe),
        **binding_plans(budget),
        **extension_plans(budget),
        **raven_plans(budget),
    }


def _plans_with_recipes(budget: str, recipe: str) -> dict[str, FigurePlan]:
    paper = figure_plans(budget, recipe=recipe)
    return {"headline": headline_plan(paper["3"]), **paper, **control_plans(budget, recipe)}


def reported_budgets(folder: Path, store: Store, asked: str | None = None) -> list[str]:
    """Those that a report could be made at. The last has the most runs, or is the larger of equals.

    A sweep is in every report, so its runs count only where there are no others.
    """
    budgets = [asked] if asked else BUDGETS
    runs = Counter(spec.budget for spec in store.outside_sweeps())
    found = [budget for budget in budgets if runs[budget] or survey_path(folder, budget).exists()]
    if not found:
        runs = Counter(spec.budget for spec in store.runs)
        found = [budget for budget in budgets if runs[budget]]
    return sorted(found, key=lambda budget: runs[budget])


def recipe_notes(folder: Path, specs: Iterable[Spec[Any]], budget: str, recipe: str) -> list[str]:
    """How to see the runs that are in the figures of another recipe, and not of this one."""
    notes, conditions = [], [condition_of(spec) for spec in specs]
    for other, scopes in RECIPES.items():
        if conditions and other != recipe and budget in scopes:
            theirs = conditions_in(_plans_with_recipes(budget, other).values())
            if not theirs.isdisjoint(conditions):
                theirs -= conditions_in(all_plans(budget, recipe=recipe).values())
            if count := sum(condition in theirs for condition in conditions):
                words = ["gridood", "report", str(folder.absolute()), "--budget", budget]
                notes.append(
                    f"{count} run(s) belong to the figures of the {other} recipe. "
                    f"To see them there: {shlex.join([*words, '--recipe', other])}"
                )
    return notes
