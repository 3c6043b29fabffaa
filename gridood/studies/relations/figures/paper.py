"""The figures of the DPP attention paper, and the checks on them."""

from dataclasses import replace

from gridood.report.plans import FigurePlan
from gridood.studies.relations.figures.claims import claims_of
from gridood.studies.relations.figures.controls import check_plans
from gridood.studies.relations.figures.labels import (
    top_bands_label,
)
from gridood.studies.relations.figures.lines import Lines
from gridood.studies.relations.figures.recipes import STANDARD, scope_of


def figure_plans(budget: str, *, recipe: str = STANDARD) -> dict[str, FigurePlan]:
    """Every figure that needs training, by the name that `gridood reproduce` takes."""
    scope = scope_of(budget, recipe)
    analogy, arithmetic = Lines("analogy", budget, scope), Lines("arithmetic", budget, scope)
    main, other = scope.main_seeds, scope.other_seeds
    plans = {
        "3": FigurePlan("Analogy, LSTM", analogy.methods(), main),
        "4": FigurePlan("Analogy, transformer", analogy.transformers(), main),
        "5": FigurePlan("Arithmetic, LSTM", arithmetic.methods(), main),
        "6": FigurePlan("Arithmetic, transformer", arithmetic.transformers(), main),
        "7": FigurePlan("Analogy: codes with DPP-A", analogy.attended_codes(), other),
        "8": FigurePlan("Analogy: codes without attention", analogy.codes(), other),
        "9": FigurePlan(
            "Analogy: the number of bands that are kept",
            tuple(analogy.line(top_bands_label(n), "dpp", top_bands=[n]) for n in scope.top_bands),
            other,
            caption="DPP attention passes on several of its best bands, and not only the best. "
            "Compare each line with its validation score: a shortfall that is already there "
            "arises in the training region, and only a further drop is a failure to generalise.",
        ),
        "10": FigurePlan(
            "Analogy: learned attention across bands, transformer",
            (
                *analogy.transformers(),
                analogy.line("attention across bands", "band-attention", "transformer"),
            ),
            other,
        ),
        "11": FigurePlan("Arithmetic: codes with DPP-A", arithmetic.attended_codes(), other),
        "12": FigurePlan("Arithmetic: codes without attention", arithmetic.codes(), other),
        "13": FigurePlan(
            "Arithmetic: the number of bands",
            arithmetic.sweep("bands", "band_count", scope.band_counts),
            other,
        ),
        "14": FigurePlan("Analogy as regression", analogy.regressions(), other),
        "15": FigurePlan("Arithmetic as regression", arithmetic.regressions(), other),
        "16": FigurePlan(
            "Analogy: L1 across λ",
            analogy.penalties("l1", scope.l1_weights),
            other,
        ),
        "17": FigurePlan(
            "Arithmetic: L1 across λ",
            arithmetic.penalties("l1", scope.l1_weights),
            other,
        ),
        "18": FigurePlan(
            "Analogy: one-step DPP-A on the whole code",
            analogy.penalties("one-step", scope.dpp_weights),
            other,
        ),
        "19": FigurePlan(
            "Analogy: one-step DPP-A within bands",
            analogy.penalties("one-step-bands", scope.dpp_weights),
            other,
        ),
    }
    return {
        name: replace(plan, claims=plan.claims + claims_of(name, plan))
        for name, plan in (plans | check_plans(analogy, arithmetic)).items()
    }
