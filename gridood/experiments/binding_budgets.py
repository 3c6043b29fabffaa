"""The settings that smoke, quick and paper stand for in the binding task."""

from dataclasses import replace
from typing import Any

from gridood.binding import BindingSpec
from gridood.binding.rules import RULES
from gridood.training.spec import SpecError

# Chosen on the validation sets of seeds that no figure uses. Leabra's are BindingSpec's defaults.
_TUNED: dict[str, dict[str, Any]] = {
    "chl": {"learning_rate": 0.05, "weight_range": 0.5, "cycles": 6},
    "almeida-pineda": {"learning_rate": 0.05, "cycles": 4},
    "almeida-pineda-symmetric": {"learning_rate": 0.01, "cycles": 4},
    "backprop": {"learning_rate": 0.1, "weight_range": 0.6},
}
_BUDGETS: dict[str, dict[str, Any]] = {
    "smoke": {"trials": 1, "patients": 2, "test_items": 64},
    "quick": {},
    # The paper gives no settings, but its simulator settled in full and learned after each trial.
    "paper": {"settling": "full", "cycles": 30, "batch_size": 1},
}


def binding_spec(budget: str = "quick", rule: str = "leabra") -> BindingSpec:
    """The spec that a budget stands for under a rule. Vary it with `dataclasses.replace`."""
    for field, wanted, names in (("budget", budget, _BUDGETS), ("rule", rule, RULES)):
        if wanted not in names:
            raise SpecError(field, " or ".join(names), wanted)
    return replace(
        BindingSpec(budget=budget, rule=rule, **_TUNED.get(rule, {})), **_BUDGETS[budget]
    )
