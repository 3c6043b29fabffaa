"""The settings that smoke, quick and paper stand for in the binding task."""

from typing import Any

from gridood.binding import BindingSpec
from gridood.binding.rules import RULES
from gridood.training.spec import SpecError

# Chosen on the validation sets of seeds that no figure uses. Leabra's are BindingSpec's defaults.
_SEARCHED = ("learning_rate", "batch_size", "cycles", "weight_range", "weight_decay")
_TUNED = {
    "chl": (0.14, 8, 8, 0.5, 0.0),
    "almeida-pineda": (0.03, 32, 20, 0.5, 3e-5),
    "almeida-pineda-symmetric": (0.04, 32, 20, 1.2, 1e-4),
    "backprop": (0.3, 16, 1, 1.0, 2e-5),
}
_BUDGETS: dict[str, dict[str, Any]] = {
    "smoke": {"trials": 1, "patients": 2, "test_items": 64},
    "quick": {},
    # The paper gives no settings, but its simulator learned after each trial.
    "paper": {"batch_size": 1},
}


def binding_spec(budget: str = "quick", rule: str = "leabra") -> BindingSpec:
    """The spec that a budget stands for under a rule. Vary it with `dataclasses.replace`."""
    for field, wanted, names in (("budget", budget, _BUDGETS), ("rule", rule, RULES)):
        if wanted not in names:
            raise SpecError(field, " or ".join(names), wanted)
    tuned: dict[str, Any] = dict(zip(_SEARCHED, _TUNED.get(rule, ()), strict=False))
    return BindingSpec(budget=budget, rule=rule, **(tuned | _BUDGETS[budget]))
