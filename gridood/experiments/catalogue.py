"""Everything that `gridood reproduce` can make, from both papers."""

from gridood.experiments import binding_table
from gridood.experiments.binding_paper import binding_plans
from gridood.experiments.dpp_paper import figure_plans
from gridood.experiments.plans import FigurePlan
from gridood.experiments.survey import SURVEY_PLANS

WITHOUT_RUNS = (*SURVEY_PLANS, binding_table.NAME)


def all_plans(budget: str) -> dict[str, FigurePlan]:
    return {**figure_plans(budget), **binding_plans(budget)}
