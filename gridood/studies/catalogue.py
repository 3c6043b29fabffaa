"""Everything that `gridood reproduce` can make: both papers, and what goes past them."""

from collections.abc import Collection

from gridood.experiments.kinds import Spec
from gridood.report.plans import FigurePlan
from gridood.studies.binding.figures import table as binding_table
from gridood.studies.binding.figures.paper import binding_plans
from gridood.studies.relations.figures.beyond import beyond_plans
from gridood.studies.relations.figures.paper import figure_plans
from gridood.studies.relations.figures.survey import SURVEY_PLANS

WITHOUT_RUNS = (*SURVEY_PLANS, binding_table.NAME)


def all_plans(budget: str, finished: Collection[Spec] = ()) -> dict[str, FigurePlan]:
    return {**figure_plans(budget, finished), **binding_plans(budget), **beyond_plans(budget)}
