"""Experiments that go past the paper. All train on [0, 99] in each axis."""

from dataclasses import dataclass
from typing import Any

from gridood.report.claims import Claim, Lowest
from gridood.report.plans import FigurePlan, Line
from gridood.studies.relations.figures.labels import DPP
from gridood.studies.relations.figures.recipes import SCOPES
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.foils import FOILS
from gridood.tasks.problems import UNIFORM

VOTE, EXACT = "band voting", "exact read-out"
_ANALOGY = ("translation", "scale")
_FAR: dict[str, Any] = {"regions": 1, "shift": "1e9", "scale": "1000", "spread": 10**9}
# Every band is a further pass over each problem.
_OVERRIDES: dict[str, dict[str, Any]] = {
    "smoke": {"regions": 1, "test_problems": 20, "validation_problems": 20, "gate_steps": 20},
    "quick": {"test_problems": 10_000, "validation_problems": 2000, "validate_every": 1000},
    "paper": {},
}


@dataclass(frozen=True)
class _Lines:
    budget: str

    def __call__(self, label: str, task: str = "analogy", **settings: Any) -> Line:
        """A line with the sizes of the LSTM's recipe, whatever its reasoner."""
        recipe = SCOPES[self.budget].recipes.get("lstm", {})
        return self.plain(label, task, **{**recipe, **_OVERRIDES[self.budget], **settings})

    def plain(self, label: str, task: str = "analogy", **settings: Any) -> Line:
        settings = {**_OVERRIDES[self.budget], **settings}
        return Line(label, (RelationsSpec(task=task, budget=self.budget, **settings),))


def beyond_plans(budget: str) -> dict[str, FigurePlan]:
    line, main, other = _Lines(budget), SCOPES[budget].main_seeds, SCOPES[budget].other_seeds
    far, near = {**_FAR, "foils": "all"}, {"foils": "uniform,near"}
    raw: dict[str, Any] = {"code": "raw", "method": "none", "readout": "coordinates"}
    # The light recipe leaves some seeds under 98% on validation in three dimensions.
    wider: dict[str, Any] = {"hidden_size": 160, "batch_size": 128} if budget == "quick" else {}
    return {
        "beyond-far": FigurePlan(
            "Analogies up to a billion away, trained on [0, 99]²",
            (
                line(DPP, **far),
                line(VOTE, readout="vote", **far),
                line(EXACT, readout="exact", **far),
                line("raw, MLP", reasoner="mlp", **raw, **far),
                line.plain("raw, linear", reasoner="linear", **raw, **far),
            ),
            main,
            (
                _at_least(
                    0.999,
                    VOTE,
                    _with_foils(*_ANALOGY),
                    "Band voting is right a billion away, whatever the foils",
                ),
                _at_least(
                    0.999,
                    EXACT,
                    (*_ANALOGY, "spread"),
                    "The exact read-out is right for points up to 10⁹",
                ),
            ),
            "tests",
        ),
        "beyond-multiplication": FigurePlan(
            "Multiplication through a warp",
            (
                line(DPP, "arithmetic", **near),
                line(VOTE, "arithmetic", warp="auto", readout="vote", **near),
            ),
            main,
            (
                _at_least(
                    0.99,
                    VOTE,
                    ("multiplication", "multiplication/near"),
                    "With a log warp, band voting multiplies, against near foils too",
                ),
            ),
        ),
        "beyond-arithmetic": FigurePlan(
            "Exact sums up to 10⁹ and products up to 10⁶",
            (line(EXACT, "arithmetic", warp="auto", readout="exact", shift="1e9", scale="9999"),),
            main,
            (
                _at_least(0.999, EXACT, ("addition",), "Sums up to 10⁹ are exact"),
                _at_least(
                    0.99,
                    EXACT,
                    ("multiplication",),
                    "With a log warp, products up to 10⁶ are exact",
                ),
            ),
        ),
        "beyond-rotation": FigurePlan(
            "Rotation with scaling, out to 10 times the radii",
            (
                line(DPP, "rotation", **near),
                line(VOTE, "rotation", warp="auto", readout="vote", **near),
            ),
            main,
            (
                _at_least(
                    0.95,
                    VOTE,
                    ("radius",),
                    "With a log-polar warp, band voting solves rotation against uniform foils",
                ),
            ),
        ),
        "beyond-3d": FigurePlan(
            "Analogy in 3 dimensions",
            (line(VOTE, dimensions=3, readout="vote", finer_bands=2, **wider),),
            main,
            (_at_least(0.98, VOTE, _ANALOGY, "Band voting solves analogies in three dimensions"),),
        ),
        "beyond-dimensions": FigurePlan(
            "DPP-A in other dimensions",
            tuple(line(f"{count}-D", dimensions=count) for count in (1, 3, 4)),
            other,
        ),
        "beyond-learned": FigurePlan(
            "Learned codes with DPP attention",
            (line("by gradient", code="learned"), line("from place cells", code="place-learned")),
            main,
            tuple(
                _at_least(0.95, label, _ANALOGY, f"A code learned {label} generalises")
                for label in ("by gradient", "from place cells")
            ),
        ),
        "beyond-codes": FigurePlan(
            "Other codes, and baselines from outside the paper",
            (
                line("greedy MAP's band", method="greedy"),
                line("greedy MAP's cells", method="greedy-cells"),
                line("band cells", code="band"),
                line("place cells", code="place"),
                line("sinusoids", code="sinusoid"),
                line("Fourier features", code="fourier"),
                line("raw, MLP", reasoner="mlp", **raw),
                line.plain("raw, linear", reasoner="linear", **raw),
            ),
            other,
        ),
    }


def _with_foils(*kinds: str) -> tuple[str, ...]:
    return tuple(
        kind if foils == UNIFORM else f"{kind}/{foils}" for kind in kinds for foils in FOILS
    )


def _at_least(target: float, line: str, splits: tuple[str, ...], what: str) -> Claim:
    return Claim(what, Lowest(line, splits), target, style=".2%", source="Our own claim")
