"""The figures of the DPP attention paper: their runs, and what its text claims of them.

"Near 100%" is read as 98% in every region, and "about" allows 5 points.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gridood.report.claims import Claim, Highest, Lag, Lead, Lowest, Mean
from gridood.report.plans import FigurePlan, Line
from gridood.studies.relations.figures.scopes import STANDARD, Scope, scope_of
from gridood.studies.relations.spec import RelationsSpec

DPP, NONE, TCN, DROPOUT, L1 = "DPP-A", "no attention", "TCN", "locked dropout", "L1"
GRID, ONE_HOT, SMOOTHED = "grid code", "one-hot", "smoothed"
ONE_HOT_ENCODED, SMOOTHED_ENCODED = "one-hot + encoder", "smoothed + encoder"
TRANSLATION, SCALE, ADD, MULTIPLY = ("translation",), ("scale",), ("addition",), ("multiplication",)
ANALOGY, ARITHMETIC = TRANSLATION + SCALE, ADD + MULTIPLY
_BASELINES = (NONE, TCN, DROPOUT, L1)
_ONE_HOTS = (ONE_HOT, SMOOTHED, ONE_HOT_ENCODED, SMOOTHED_ENCODED)
# A difference below one point is within the noise of a few seeds.
_CLEAR = 0.01
_SYMBOLS = {"penalty_weight": "λ", "smoothing": "σ"}


def figure_plans(budget: str, *, recipe: str = STANDARD) -> dict[str, FigurePlan]:
    """Every figure that needs training, by the name that `gridood reproduce` takes."""
    scope = scope_of(budget, recipe)
    analogy, arithmetic = _Lines("analogy", budget, scope), _Lines("arithmetic", budget, scope)
    main, other = scope.main_seeds, scope.other_seeds
    l1_labels = _labels("λ", scope.l1_weights)
    return {
        "3": FigurePlan("Analogy, LSTM", analogy.methods(), main, _FIGURE_3),
        "4": FigurePlan("Analogy, transformer", analogy.transformers(), main, _FIGURE_4),
        "5": FigurePlan("Arithmetic, LSTM", arithmetic.methods(), main, _FIGURE_5),
        "6": FigurePlan("Arithmetic, transformer", arithmetic.transformers(), main, _FIGURE_6),
        "7": FigurePlan("Analogy: codes with DPP-A", analogy.attended_codes(), other, _FIGURE_7),
        "8": FigurePlan("Analogy: codes without attention", analogy.codes(), other, _FIGURE_8),
        "9": FigurePlan(
            "Analogy: the top K bands", analogy.sweep("K", "top_bands", scope.top_bands), other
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
        "14": FigurePlan("Analogy as regression", analogy.regressions(), other, _FIGURE_14),
        "15": FigurePlan("Arithmetic as regression", arithmetic.regressions(), other, _FIGURE_15),
        "16": FigurePlan(
            "Analogy: L1 across λ",
            analogy.penalties("l1", scope.l1_weights),
            other,
            _behind_dpp("L1", l1_labels, ANALOGY),
        ),
        "17": FigurePlan(
            "Arithmetic: L1 across λ",
            arithmetic.penalties("l1", scope.l1_weights),
            other,
            _behind_dpp("L1", l1_labels, ARITHMETIC),
        ),
        "18": FigurePlan(
            "Analogy: one-step DPP-A on the whole code",
            analogy.penalties("one-step", scope.dpp_weights),
            other,
            _one_step_claims(_labels("λ", scope.dpp_weights)),
        ),
        "19": FigurePlan(
            "Analogy: one-step DPP-A within bands",
            analogy.penalties("one-step-bands", scope.dpp_weights),
            other,
            _one_step_claims(_labels("λ", scope.dpp_weights)),
        ),
        "controls": FigurePlan(
            "Analogy: a fixed band and a random band (not in the paper)",
            (
                analogy.line(DPP, "dpp"),
                *analogy.sweep("band", "fixed_band", scope.fixed_bands, "fixed-band"),
                analogy.line("random band", "random-band"),
            ),
            main,
        ),
    }


@dataclass(frozen=True)
class _Lines:
    """The lines that the two tasks' figures have in common."""

    task: str
    budget: str
    scope: Scope

    def line(
        self, label: str, method: str, reasoner: str = "lstm", **options: Sequence[Any]
    ) -> Line:
        """A line whose candidates are every combination of the options."""
        fixed = {"task": self.task, "budget": self.budget, "reasoner": reasoner, "method": method}
        fixed |= self.scope.recipes.get(reasoner, {})
        choices = (dict(zip(options, v, strict=True)) for v in itertools.product(*options.values()))
        return Line(label, tuple(RelationsSpec(**fixed, **choice) for choice in choices), _SYMBOLS)

    def sweep(
        self, symbol: str, field: str, values: Sequence[float], method: str = "dpp"
    ) -> tuple[Line, ...]:
        return tuple(
            self.line(label, method, "lstm", **{field: [value]})
            for label, value in zip(_labels(symbol, values), values, strict=True)
        )

    def penalties(self, method: str, weights: Sequence[float]) -> tuple[Line, ...]:
        return (self.line(DPP, "dpp"), *self.sweep("λ", "penalty_weight", weights, method))

    def methods(self) -> tuple[Line, ...]:
        return (
            self.line(DPP, "dpp"),
            self.line(NONE, "none"),
            self.line(TCN, "tcn"),
            self.line(DROPOUT, "dropout"),
            self.line(L1, "l1", penalty_weight=self.scope.main_l1_weights or self.scope.l1_weights),
        )

    def transformers(self) -> tuple[Line, ...]:
        return self.line(DPP, "dpp", "transformer"), self.line(NONE, "none", "transformer")

    def regressions(self) -> tuple[Line, ...]:
        return tuple(
            self.line(label, method, readout=["regression"])
            for label, method in ((DPP, "dpp"), (NONE, "none"))
        )

    def attended_codes(self) -> tuple[Line, ...]:
        weights, deviations = self.scope.dpp_weights, self.scope.deviations
        return (
            self.line(GRID, "dpp"),
            self.line(
                ONE_HOT_ENCODED, "one-step", code=["one-hot-encoded"], penalty_weight=weights
            ),
            self.line(
                SMOOTHED_ENCODED,
                "one-step",
                code=["smoothed-encoded"],
                penalty_weight=weights,
                smoothing=deviations,
            ),
        )

    def codes(self) -> tuple[Line, ...]:
        deviations = self.scope.deviations
        return (
            self.line(GRID, "none"),
            self.line(ONE_HOT, "none", code=["one-hot"]),
            self.line(SMOOTHED, "none", code=["smoothed"], smoothing=deviations),
            self.line(ONE_HOT_ENCODED, "none", code=["one-hot-encoded"]),
            self.line(SMOOTHED_ENCODED, "none", code=["smoothed-encoded"], smoothing=deviations),
        )


def _labels(symbol: str, values: Sequence[float]) -> tuple[str, ...]:
    return tuple(f"{symbol} = {value:g}" for value in values)


def _behind_dpp(name: str, labels: tuple[str, ...], splits: tuple[str, ...]) -> tuple[Claim, ...]:
    return tuple(
        Claim(f"On {split}, {name} trails DPP-A at every λ", Lead(DPP, (split,), labels), _CLEAR)
        for split in splits
    )


def _one_step_claims(labels: tuple[str, ...]) -> tuple[Claim, ...]:
    ranges = (
        (TRANSLATION, "Translation scores about 30–60%", 0.25, 0.65),
        (SCALE, "Scale scores about 20–40%", 0.15, 0.45),
    )
    return _behind_dpp("one step", labels, ANALOGY) + tuple(
        Claim(statement, Mean(label, split), low, high)
        for split, statement, low, high in ranges
        for label in labels
    )


_ANALOGY_SOLVED = Claim("DPP-A is near 100% in every region", Lowest(DPP, ANALOGY), 0.98)
_ADDITION_SOLVED = Claim("DPP-A is near 100% on addition", Lowest(DPP, ADD), 0.98)
_FIGURE_3 = (
    _ANALOGY_SOLVED,
    Claim("On scale, DPP-A leads by about 70 points", Lead(DPP, SCALE, _BASELINES), 0.65),
    Claim("On translation, no attention does worst", Lag(NONE, TRANSLATION, _BASELINES[1:]), 0),
)
_FIGURE_4 = (
    _ANALOGY_SOLVED,
    Claim("Without DPP-A the transformer does poorly", Mean(NONE, ANALOGY), high=0.5),
)
_FIGURE_5 = (
    _ADDITION_SOLVED,
    Claim("DPP-A reaches 65% on multiplication", Mean(DPP, MULTIPLY), 0.65),
    *(
        Claim("The baseline is under 20% on multiplication", Mean(line, MULTIPLY), high=0.2)
        for line in _BASELINES
    ),
)
_FIGURE_6 = (
    _ADDITION_SOLVED,
    Claim("Without DPP-A it scores about 20–30%", Mean(NONE, ARITHMETIC), 0.15, 0.35),
    Claim("On multiplication, DPP-A adds about 40 points", Lead(DPP, MULTIPLY, (NONE,)), 0.35),
)
_FIGURE_7 = (
    Claim(
        "Smoothing adds about 30 points to one-hots",
        Lead(SMOOTHED_ENCODED, ANALOGY, (ONE_HOT_ENCODED,)),
        0.25,
    ),
    Claim(
        "Both stay well below the grid code",
        Lead(GRID, ANALOGY, (ONE_HOT_ENCODED, SMOOTHED_ENCODED)),
        0.1,
    ),
)
_FIGURE_8 = (
    Claim(
        "On translation, the grid code leads by about 25 points",
        Lead(GRID, TRANSLATION, _ONE_HOTS),
        0.2,
    ),
    *(
        Claim("The code is near chance on translation", Mean(line, TRANSLATION), high=0.2)
        for line in _ONE_HOTS
    ),
    Claim("On scale, the grid code is ahead too", Lead(GRID, SCALE, _ONE_HOTS), _CLEAR),
)
_FIGURE_14 = (
    Claim("DPP-A's error is near 0 in every region", Highest(DPP, ANALOGY), high=0.01, style=".4f"),
    Claim("Without it the error is far higher", Lag(DPP, ANALOGY, (NONE,)), 0.05, style=".4f"),
)
_FIGURE_15 = (
    Claim("DPP-A's error is near 0 on addition", Highest(DPP, ADD), high=0.01, style=".4f"),
    Claim("DPP-A's error is 0.11 on multiplication", Mean(DPP, MULTIPLY), high=0.115, style=".4f"),
    Claim("Without it that error is about 0.17", Mean(NONE, MULTIPLY), 0.15, 0.19, ".4f"),
)
