"""The figures of the relational binding paper, and the ablations that test its explanation."""

from dataclasses import dataclass
from typing import Any

from gridood.report.claims import Claim, Lag, Mean, Times, about, ahead, cited, does_not_learn
from gridood.report.plans import FigurePlan, Line, Plot
from gridood.studies.binding.compared import SEARCHED, UNTUNED
from gridood.studies.binding.figures.plots import draw_bars, draw_training_sets, draw_units
from gridood.studies.binding.spec import BindingSpec

LEABRA, CHL, PINEDA, SYMMETRIC = "Leabra", "CHL", "Almeida-Pineda", "symmetric Almeida-Pineda"
BACKPROP, TUNED = "feedforward backprop", "tuned Leabra"
NO_HEBB, MEAN, FIXED = "no Hebbian term", "no kWTA: mean inhibition", "no kWTA: fixed inhibition"
FAMILIAR, NOVEL = ("familiar",), ("novel",)
_RESULTS = "Section 3.1"
_BARS = Plot(
    draw_bars,
    "Winner-take-k error counts an answer as right if the right units are the most active ones, "
    "however weak they are.",
    shows_diverged=True,
)
_RULES = {
    "leabra": LEABRA,
    "chl": CHL,
    "almeida-pineda": PINEDA,
    "almeida-pineda-symmetric": SYMMETRIC,
    "backprop": BACKPROP,
}
# A smoke run stays short, and the paper's budget learns after each trial.
_SET_BY_BUDGET = {"smoke": "trials", "paper": "batch_size"}


@dataclass(frozen=True)
class Scope:
    """The training sets, as counts of agent-locations and of patients."""

    seeds: int = 3
    agent_locations: tuple[int, ...] = (200, 300, 400)
    patients: tuple[int, ...] = (4, 10, 20, 40)
    compared: tuple[int, ...] = (10, 20)  # at the most agent-locations; the last is also ablated


SCOPES = {"smoke": Scope(1, (400,), (1, 2), (2,)), "quick": Scope(), "paper": Scope()}


def binding_plans(budget: str) -> dict[str, FigurePlan]:
    """Every figure that needs training, by the name that `gridood reproduce` takes."""
    lines = _Lines(budget, SCOPES[budget])
    return {
        "binding-3": _figure_3(lines),
        "binding-4": _figure_4(lines),
        "binding-5": _figure_5(lines),
        "binding-ablations": _ablations(lines),
        "binding-presets": _presets(lines),
    }


@dataclass(frozen=True)
class _Lines:
    budget: str
    scope: Scope

    def size(self, patients: int | None = None) -> str:
        return f"{self.scope.agent_locations[-1]} × {patients or self.scope.compared[-1]}"

    def line(self, label: str, **changes: Any) -> Line:
        """By default on the training set that is ablated."""
        scope = self.scope
        usual = {"agent_locations": scope.agent_locations[-1], "patients": scope.compared[-1]}
        return Line(label, (BindingSpec(task="binding", budget=self.budget, **usual | changes),))

    def compared(self, label: str, rule: str, **changes: Any) -> Line:
        """It starts from the rule's untuned settings, and not from its preset."""
        settings = UNTUNED[rule] | changes
        settings.pop(_SET_BY_BUDGET.get(self.budget, ""), None)
        return self.line(label, rule=rule, **settings)


def _figure_3(lines: _Lines) -> FigurePlan:
    return FigurePlan(
        "Binding, Figure 3. Hidden units",
        (
            lines.line(TUNED),
            lines.compared(f"{LEABRA} after the equal search", "leabra", **SEARCHED["leabra"]),
            lines.compared(f"untuned {LEABRA}", "leabra"),
        ),
        lines.scope.seeds,
        caption="The weights into four hidden units, and how many units of each kind three Leabra "
        "networks have. Each panel names its network: the object unit is the best of the "
        "three networks', and the others are tuned Leabra's. The last two rows tell units "
        "by their weights, as the paper does, and the others by their activity.",
        plot=Plot(draw_units, shows_diverged=True),
    )


def _figure_4(lines: _Lines) -> FigurePlan:
    return FigurePlan(
        "Binding, Figure 4. Tuned Leabra by training set",
        tuple(
            lines.line(f"{places} × {patients}", agent_locations=places, patients=patients)
            for places in lines.scope.agent_locations
            for patients in lines.scope.patients
        ),
        lines.scope.seeds,
        cited(
            _RESULTS,
            about(
                "Trained on a quarter of the inputs, tuned Leabra makes about 5% errors",
                Mean("400 × 40", FAMILIAR),
                0.05,
            ),
            about(
                "Trained on a tenth of them, it makes about 20% errors",
                Mean("300 × 20", FAMILIAR),
                0.2,
            ),
            about(
                "On novel objects, its error levels off at about 15%", Mean("400 × 40", NOVEL), 0.15
            ),
        ),
        caption="Tuned Leabra's error on displays that it never saw, as its training set grows.",
        plot=Plot(draw_training_sets, shows_diverged=True),
    )


def _figure_5(lines: _Lines) -> FigurePlan:
    sizes = {patients: lines.size(patients) for patients in lines.scope.compared}
    searched = (
        lines.compared(f"{_RULES[rule]}, {size}", rule, patients=patients, **settings)
        for patients, size in sizes.items()
        for rule, settings in SEARCHED.items()
    )
    untuned = (lines.compared(f"untuned {_RULES[rule]}, {lines.size()}", rule) for rule in SEARCHED)
    claims: list[Claim] = []
    for size in sizes.values():
        ratio = Times(f"{CHL}, {size}", FAMILIAR, (f"{LEABRA}, {size}",))
        claims.append(
            about(f"At {size}, CHL's error is about twice Leabra's", ratio, 2, style=".2f")
        )
        claims += [
            does_not_learn(f"At {size}, {rule} does not learn the task", f"{rule}, {size}")
            for rule in (PINEDA, SYMMETRIC)
        ]
    return FigurePlan(
        "Binding, Figure 5. The rules after equal searches, and untuned",
        (*searched, *untuned),
        lines.scope.seeds,
        cited(_RESULTS, *claims),
        caption="Each rule had the same search of eight settings, which began at its untuned ones. "
        "The training sets have 400 agent-locations, each with the number of patients that "
        "the label gives.",
        plot=_BARS,
    )


def _ablations(lines: _Lines) -> FigurePlan:
    claims = (
        ahead(
            f"On {split} objects, tuned Leabra is ahead of {variant}", Lag(TUNED, (split,), (line,))
        )
        for line, variant in (
            (NO_HEBB, "itself without the Hebbian term"),
            (MEAN, "itself with mean inhibition in place of kWTA"),
            (FIXED, "itself with fixed inhibition in place of kWTA"),
        )
        for split in FAMILIAR + NOVEL
    )
    return FigurePlan(
        f"Binding, ablations of tuned Leabra at {lines.size()}",
        (
            lines.line(TUNED),
            lines.line(NO_HEBB, hebbian_share=0.0),
            lines.line(MEAN, inhibition="mean"),
            lines.line(FIXED, inhibition="fixed"),
        ),
        lines.scope.seeds,
        cited("Section 3, which credits Hebbian learning and inhibitory competition", *claims),
        caption="Parts of tuned Leabra are taken away, to see which of them it needs. The other "
        "settings are not tuned again.",
        plot=_BARS,
    )


def _presets(lines: _Lines) -> FigurePlan:
    labels = _RULES | {"leabra": TUNED}
    return FigurePlan(
        f"Binding, the unequally tuned presets at {lines.size()}",
        tuple(lines.line(label, rule=rule) for rule, label in labels.items()),
        lines.scope.seeds,
        caption="These are the settings that gridood run binding uses. Leabra's had much more "
        "tuning than the others', so Figure 5 is the fair comparison.",
        plot=_BARS,
    )
