"""The figures of the relational binding paper, and the ablations that test its explanation."""

from dataclasses import dataclass
from typing import Any

from gridood.report.claims import Claim, Lag, Mean, Times
from gridood.report.plans import FigurePlan, Line
from gridood.studies.binding.spec import BindingSpec

LEABRA, CHL, PINEDA, SYMMETRIC = "Leabra", "CHL", "Almeida-Pineda", "symmetric Almeida-Pineda"
# The simulator's defaults. This line shows what tuning gave Leabra.
_UNTUNED = {
    "hidden_winners": 50,
    "learning_rate": 0.01,
    "hebbian_share": 0.001,
    "location_strength": 1.0,
    "object_strength": 1.0,
    "relation_strength": 1.0,
    "inhibition_share": 0.6,
    "answer_share": 0.25,
    "weight_offset": 1.25,
    "weight_range": 0.25,
    "decay_fraction": 0.5,
}
_RULES: dict[str, dict[str, Any]] = {
    LEABRA: {},
    "untuned Leabra": _UNTUNED,
    CHL: {"rule": "chl"},
    PINEDA: {"rule": "almeida-pineda"},
    SYMMETRIC: {"rule": "almeida-pineda-symmetric"},
}
NO_HEBB, MEAN, FIXED = "no Hebbian term", "no kWTA: mean inhibition", "no kWTA: fixed inhibition"
_ABLATIONS: dict[str, dict[str, Any]] = {
    LEABRA: {},
    NO_HEBB: {"hebbian_share": 0.0},
    MEAN: {"inhibition": "mean"},
    FIXED: {"inhibition": "fixed"},
    "feedforward backprop": {"rule": "backprop"},
}
FAMILIAR, NOVEL = ("familiar",), ("novel",)
# A difference below one point is within the noise of a few seeds.
_CLEAR = 0.01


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
    rules = tuple(
        line(f"{label}, {_size(most, patients)}", most, patients, **changes)
        for patients in scope.compared
        for label, changes in _RULES.items()
    )
    ablations = tuple(line(label, most, usual, **changes) for label, changes in _ABLATIONS.items())
    rule_claims = tuple(c for n in scope.compared for c in _figure_5_claims(_size(most, n)))
    plans = {
        "3": ("Figure 3. Hidden units", (line(LEABRA, most, usual),), (), "hidden units"),
        "4": ("Figure 4. Leabra by training set", sets, _FIGURE_4, "training sets"),
        "5": ("Figure 5. The rules compared", rules, rule_claims, "bars"),
        "ablations": (f"ablations at {_size(most, usual)}", ablations, _EXPLANATION, "bars"),
    }
    return {
        f"binding-{name}": FigurePlan(f"Binding, {title}", lines, scope.seeds, claims, picture)
        for name, (title, lines, claims, picture) in plans.items()
    }


def _size(agent_locations: int, patients: int) -> str:
    return f"{agent_locations} × {patients}"


def _figure_5_claims(size: str) -> tuple[Claim, ...]:
    ratio = Times(f"{CHL}, {size}", FAMILIAR, (f"{LEABRA}, {size}",))
    return (
        Claim("CHL's error is about twice Leabra's", ratio, 1.5, 3, ".2f"),
        *(
            Claim(f"{rule} does not learn the task", Mean(f"{rule}, {size}", ("train",)), 0.2)
            for rule in (PINEDA, SYMMETRIC)
        ),
    )


_FIGURE_4 = (
    Claim("About 5% error from a quarter of the inputs", Mean("400 × 40", FAMILIAR), high=0.05),
    Claim("About 20% error from a tenth of them", Mean("300 × 20", FAMILIAR), high=0.2),
    Claim("Novel objects come down to about 15% error", Mean("400 × 40", NOVEL), high=0.15),
)
_EXPLANATION = (
    Claim("Hebbian learning helps generalisation", Lag(LEABRA, FAMILIAR, (NO_HEBB,)), _CLEAR),
    Claim("kWTA's competition helps it", Lag(LEABRA, FAMILIAR, (MEAN, FIXED)), _CLEAR),
)
