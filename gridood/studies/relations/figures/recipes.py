"""How widely each budget sweeps, and with what recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gridood.errors import SpecError


@dataclass(frozen=True)
class Scope:
    main_seeds: int  # for Figures 3 to 6
    other_seeds: int
    l1_weights: tuple[float, ...]
    dpp_weights: tuple[float, ...]
    deviations: tuple[float, ...] = (1.0, 10.0, 100.0)
    top_bands: tuple[int, ...] = (1, 2, 3, 5)
    band_counts: tuple[int, ...] = (3, 5, 7, 9, 11)
    fixed_bands: tuple[int, ...] = (0, 2, 4, 6)
    # L1's λ in Figures 3 and 5, if not every one of `l1_weights` is run with every seed.
    main_l1_weights: tuple[float, ...] = ()
    # By reasoner: the settings that every line takes in place of the budget's.
    recipes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The bands of the figures of accuracy by band.
    bands: tuple[int, ...] = tuple(range(9))
    # The λ of Figures 7 and 11, if not every one of `dpp_weights`.
    encoder_weights: tuple[float, ...] = ()
    # Settings of the lines that gate the grid code: L1 and one-step DPP attention.
    grid_gates: Mapping[str, Any] = field(default_factory=dict)
    # Whether it has the figures that show what a short recipe costs.
    checks_recipe: bool = False


_DECADES = tuple(10.0**power for power in range(-3, 5))
_QUICK_WEIGHTS = (0.0001, 0.001, 0.01), (0.001, 0.1, 10.0)
_BEST_L1 = (0.001,)  # by the mean validation score of Figures 16 and 17
# A baseline sees nine times the cells of DPP-A, so a figure costs far more than one run suggests.
_LIGHT_TESTS = {"validate_every": 500, "validation_problems": 4000, "test_problems": 5000}
_LIGHT_LSTM = {
    "hidden_size": 96,
    "batch_size": 64,
    "encoder_size": 64,
    **_LIGHT_TESTS,
}
_LIGHT_TRANSFORMER = {
    "hidden_size": 32,
    "heads": 4,
    "head_size": 4,
    "mlp_size": 64,
    "steps": 4000,
    "batch_size": 64,
    "learning_rate": 6e-3,
    **_LIGHT_TESTS,
}
_LIGHT: dict[str, Mapping[str, Any]] = {"lstm": _LIGHT_LSTM, "transformer": _LIGHT_TRANSFORMER}
SCOPES = {
    "smoke": Scope(1, 1, (0.001, 0.1), (0.1,), (10.0,), (1, 2), (5, 9), (2,), bands=(2,)),
    "quick": Scope(
        3,
        1,
        *_QUICK_WEIGHTS,
        (10.0,),
        fixed_bands=(0, 4),
        main_l1_weights=_BEST_L1,
        recipes=_LIGHT,
        encoder_weights=(0.001,),
        # The published runs let these gates decay. The figure "baselines" shows the effect.
        grid_gates={"decay_gates": True},
        checks_recipe=True,
    ),
    "paper": Scope(3, 3, (0.0001, *_DECADES[:-1]), _DECADES),
}
STANDARD, FULL, LONG = "standard", "full", "long"
# The full recipe trains each line as `gridood run` does at that budget, and tries more values.
_FULL = Scope(3, 1, *_QUICK_WEIGHTS)
# The long recipe has one seed. Its transformer is that of `gridood run`, because the light one
# is too small to gain from more steps.
_LONG = replace(
    SCOPES["quick"],
    main_seeds=1,
    recipes={
        "lstm": {**_LIGHT_LSTM, "steps": 18_000, "validate_every": 2000},
        "transformer": {**_LIGHT_TESTS, "steps": 21_000, "validate_every": 3000},
    },
    grid_gates={},
    checks_recipe=False,
)
RECIPES = {STANDARD: SCOPES, FULL: {"quick": _FULL}, LONG: {"quick": _LONG}}


def scope_of(budget: str, recipe: str) -> Scope:
    if budget not in SCOPES:
        raise SpecError("budget", " or ".join(SCOPES), budget)
    if budget not in RECIPES.get(recipe, {}):
        offered = " or ".join(name for name, scopes in RECIPES.items() if budget in scopes)
        raise SpecError("recipe", f"{offered} at the {budget} budget", recipe)
    return RECIPES[recipe][budget]
