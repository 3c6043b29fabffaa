"""The settings that smoke, quick and paper stand for in the binding task."""

from dataclasses import replace
from typing import Any

from gridood.binding import BindingSpec
from gridood.binding.rules import RULES
from gridood.training.spec import SpecError

# Chosen on the validation sets of seeds that no figure uses. Leabra's are BindingSpec's defaults.
_TUNED: dict[str, dict[str, Any]] = {
    "chl": {"learning_rate": 0.05},
    "almeida-pineda": {"learning_rate": 0.05},
    "almeida-pineda-symmetric": {"learning_rate": 0.05},
    "backprop": {"learning_rate": 0.05},
}
_BUDGETS: dict[str, dict[str, Any]] = {
    "smoke": {"epochs": 1, "patients": 2, "test_items": 64},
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
