"""The settings that smoke, quick and paper stand for in the binding task."""

from typing import Any

from gridood.binding import BindingSpec
from gridood.binding.rules import RULES
from gridood.training.spec import SpecError

# The better of each search's start and end (results/binding-search).
# Leabra's are BindingSpec's defaults.
_SETTINGS = (
    "learning_rate",
    "decay_fraction",
    "weight_range",
    "weight_decay",
    "batch_size",
    "cycles",
)
_TUNED = {
    "chl": (0.14, 0.24, 0.5, 0.0, 8, 8),
    "almeida-pineda": (0.15, 0.066, 0.26, 1.6e-6, 32, 20),
    "almeida-pineda-symmetric": (0.22, 0.18, 0.65, 1.6e-5, 32, 20),
    "backprop": (0.54, 0.13, 1.3, 3.3e-5, 16, 1),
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
    tuned: dict[str, Any] = dict(zip(_SETTINGS, _TUNED.get(rule, ()), strict=False))
    return BindingSpec(budget=budget, rule=rule, **(tuned | _BUDGETS[budget]))
