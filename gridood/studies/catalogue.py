"""Everything that `gridood reproduce` can make: both papers, and what goes past them."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gridood.report.plans import FigurePlan, conditions_in
from gridood.runs.spec import Spec
from gridood.studies.binding.figures import scene_table
from gridood.studies.binding.figures.paper import binding_plans
from gridood.studies.relations.figures.code_statistics import SURVEY_PLANS
from gridood.studies.relations.figures.controls import control_plans, headline_plan
from gridood.studies.relations.figures.extensions import extension_plans, raven_plans
from gridood.studies.relations.figures.lines import RECIPES, STANDARD
from gridood.studies.relations.figures.paper import figure_plans
from gridood.sweeps.store import condition_of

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
