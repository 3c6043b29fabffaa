"""The figures of the relational binding paper, and the ablations that test its explanation."""

from dataclasses import dataclass, replace
from typing import Any

from gridood.report.plans import FigurePlan, Line
from gridood.studies.binding.compared import SEARCHED, UNTUNED
from gridood.studies.binding.figures.claims import claims_of
from gridood.studies.binding.figures.labels import (
    BACKPROP,
    CHL,
    FIXED,
    LEABRA,
    MEAN,
    NO_HEBB,
    PINEDA,
    SYMMETRIC,
    TUNED,
)
from gridood.studies.binding.spec import BindingSpec

_RULES = {
    "leabra": LEABRA,
    "chl": CHL,
    "almeida-pineda": PINEDA,
    "almeida-pineda-symmetric": SYMMETRIC,
    "backprop": BACKPROP,
}
# A smoke run stays short, and the paper's budget learns after each trial.
_SET_BY_BUDGET = {"smoke": "trials", "paper": "batch_size"}
_ABLATIONS: dict[str, dict[str, Any]] = {
    TUNED: {},
    NO_HEBB: {"hebbian_share": 0.0},
    MEAN: {"inhibition": "mean"},
    FIXED: {"inhibition": "fixed"},
}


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
    scope = SCOPES[budget]
    most, usual = scope.agent_locations[-1], scope.compared[-1]

    def line(label: str, places: int, patients: int, **changes: Any) -> Line:
        sizes = {"agent_locations": places, "patients": patients}
        return Line(label, (BindingSpec(task="binding", budget=budget, **sizes, **changes),))

    sets = tuple(
        line(_size(places, patients), places, patients)
        for places in scope.agent_locations
        for patients in scope.patients
    )

    def compared(label: str, rule: str, patients: int, searched: dict[str, Any]) -> Line:
        settings = UNTUNED[rule] | searched
        settings.pop(_SET_BY_BUDGET.get(budget, ""), None)
        return line(label, most, patients, rule=rule, **settings)

    rules = tuple(
        compared(f"{_RULES[rule]}, {_size(most, patients)}", rule, patients, searched)
        for patients in scope.compared
        for rule, searched in SEARCHED.items()
    ) + tuple(
        compared(f"untuned {_RULES[rule]}, {_size(most, usual)}", rule, usual, {})
        for rule in SEARCHED
    )
    units = (
        line(TUNED, most, usual),
        compared(f"{LEABRA} after the equal search", "leabra", usual, SEARCHED["leabra"]),
        compared(f"untuned {LEABRA}", "leabra", usual, {}),
    )
    presets = tuple(
        line(TUNED if label == LEABRA else label, most, usual, rule=rule)
        for rule, label in _RULES.items()
    )
    ablations = tuple(line(label, most, usual, **changes) for label, changes in _ABLATIONS.items())
    size = _size(most, usual)
    plans = {
        "3": ("Figure 3. Hidden units", units, "hidden units"),
        "4": ("Figure 4. Tuned Leabra by training set", sets, "training sets"),
        "5": ("Figure 5. The rules after equal searches, and untuned", rules, "bars"),
        "ablations": (f"ablations of tuned Leabra at {size}", ablations, "bars"),
        "presets": (f"the unequally tuned presets at {size}", presets, "bars"),
    }
    figures = {
        f"binding-{name}": FigurePlan(f"Binding, {title}", lines, scope.seeds, picture=picture)
        for name, (title, lines, picture) in plans.items()
    }
    return {name: replace(plan, claims=claims_of(name, plan)) for name, plan in figures.items()}


def _size(agent_locations: int, patients: int) -> str:
    return f"{agent_locations} × {patients}"
