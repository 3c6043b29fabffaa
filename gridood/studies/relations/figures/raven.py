"""The figures of I-RAVEN-X: our model, its controls, and the noisy variant."""

from typing import Any

from gridood.report.claims import Claim, Lowest
from gridood.report.plans import FigurePlan, Line
from gridood.studies.relations.figures.recipes import SCOPES
from gridood.studies.relations.spec import RelationsSpec

OURS, NOISY = "DPP attention with voting", "10 confounders, and values as distributions"
_RAW: dict[str, Any] = {"code": "raw", "method": "none", "readout": "coordinates"}
_NOISE: dict[str, Any] = {"confounders": 1, "test_confounders": 10, "ranges": "50,1000"}
_SOURCE = "Our own claim"


def raven_plans(budget: str) -> dict[str, FigurePlan]:
    def line(label: str, **settings: Any) -> Line:
        return Line(label, (RelationsSpec(task="raven", budget=budget, **settings),))

    # It takes longer to tell a rule that moves values about from no rule at all.
    longer = 2 * RelationsSpec(task="raven", budget=budget).steps
    # The controls' losses, gain and band were chosen on validation at range 50, as ours were.
    seeds = SCOPES[budget].main_seeds
    return {
        "raven-ranges": FigurePlan(
            "I-RAVEN-X: trained at range 50, and tested at others",
            (line(OURS),),
            seeds,
            (_beats(0.95, OURS, "At every range it beats ARLC's 95.0% at its training range"),),
            "ranges and published",
            "A network learns puzzles whose values lie below 50, and is tested on puzzles with "
            "larger values. Arithmetic is the hardest rule, so it is also scored alone.",
        ),
        "raven-controls": FigurePlan(
            "I-RAVEN-X: simpler inputs to the same reasoner",
            (
                line(OURS),
                line("no reference band", reference_band=False),
                line("raw values", **_RAW, absolute_error=True),
                line(
                    "raw values, scaled by the largest", **_RAW, absolute_error=True, rescale=True
                ),
                line("all bands at once", method="none", voting=False, input_gain=16),
                line("one band, no voting", method="fixed-band", fixed_band=5, voting=False),
                line("a linear model", reasoner="linear", **_RAW),
                line("the choices alone", hide_context=True, readout="choice"),
            ),
            seeds,
            (),
            "ranges",
            "Each control takes away part of the method. All but the linear model have the same "
            "LSTM and the same number of training steps.",
        ),
        "raven-noisy": FigurePlan(
            "I-RAVEN-X with confounders and uncertain values",
            (line(NOISY, **_NOISE, peak_probability=0.51, steps=longer),),
            seeds,
            (_beats(0.88, NOISY, "With noise it beats ARLC's 88.0%"),),
            "noisy ranges and published",
            "Each test panel has ten more attributes that follow no rule, and each value is a "
            "distribution over three neighbours.",
        ),
    }


def _beats(published: float, line: str, what: str) -> Claim:
    return Claim(what, Lowest(line, ("range",)), published, source=_SOURCE)
