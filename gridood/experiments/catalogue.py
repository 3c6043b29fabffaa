"""Everything that `gridood reproduce` can make: both papers, and what goes past them."""

from collections.abc import Collection

from gridood.experiments import binding_table
from gridood.experiments.beyond import beyond_plans
from gridood.experiments.binding_paper import binding_plans
from gridood.experiments.dpp_paper import figure_plans
from gridood.experiments.kinds import Spec
from gridood.experiments.plans import FigurePlan
from gridood.experiments.survey import SURVEY_PLANS

WITHOUT_RUNS = (*SURVEY_PLANS, binding_table.NAME)


def all_plans(budget: str, finished: Collection[Spec] = ()) -> dict[str, FigurePlan]:
    return {**figure_plans(budget, finished), **binding_plans(budget), **beyond_plans(budget)}
