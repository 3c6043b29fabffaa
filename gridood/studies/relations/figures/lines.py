"""The lines that the figures of analogy and arithmetic share, and each budget's recipe for them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gridood.errors import SpecError
from gridood.report.plans import Line
from gridood.runs.spec import check_budget
from gridood.studies.relations.spec import RelationsSpec

DPP, NONE, TCN, DROPOUT, L1 = "DPP-A", "no attention", "TCN", "locked dropout", "L1"
GRID, ONE_HOT, SMOOTHED = "grid code", "one-hot", "smoothed"
ONE_HOT_ENCODED, SMOOTHED_ENCODED = "one-hot + encoder", "smoothed + encoder"
# Variants, which follow a line's name after a comma.
ARGMAX, DETACHED, TRAINED = "argmax", "V detached", "V trained"
_SYMBOLS = {"penalty_weight": "λ", "smoothing": "σ"}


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
    vector_lengths: tuple[int, ...] = (10, 20)
    # L1's λ in Figures 3 and 5, if not every one of `l1_weights` is run with every seed.
    main_l1_weights: tuple[float, ...] = ()
    # By reasoner: the settings that every line takes in place of the budget's.
    recipes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # Likewise, but only for the figures that ask for `Lines.light`.
    light: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The bands of the figures of accuracy by band.
    bands: tuple[int, ...] = tuple(range(9))
    # The λ of Figures 7 and 11, if not every one of `dpp_weights`.
    encoder_weights: tuple[float, ...] = ()
    # Settings of their smoothed code with V detached.
    detached: Mapping[str, Any] = field(default_factory=dict)
    # Settings of the lines of Figures 14 and 15, apart from DPP-A on analogies.
    regression: Mapping[str, Any] = field(default_factory=dict)


_DECADES = tuple(10.0**power for power in range(-3, 5))
_QUICK_WEIGHTS = (0.0001, 0.001, 0.01), (0.001, 0.1, 10.0)
_BEST_L1 = (0.001,)  # by the mean validation score of Figures 16 and 17
_BEST_ENCODER = (0.0001,)  # by validation
# The log-det shuts the gates of an encoder whose first outputs hardly vary, before it can learn.
_DETACHED = {"encoder_gain": 20_000.0, "steps": 9000, "batch_size": 256}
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
# A regression is slow to learn products, and without attention, the finest of its many cells.
_REGRESSION = {"steps": 21_000, "validate_every": 1500}
SCOPES = {
    "smoke": Scope(1, 1, (0.001, 0.1), (0.1,), (10.0,), (1, 2), (5, 9), (2,), (10,), bands=(2,)),
    "quick": Scope(
        3,
        1,
        *_QUICK_WEIGHTS,
        (10.0,),
        fixed_bands=(0, 4),
        main_l1_weights=_BEST_L1,
        light={"lstm": _LIGHT_LSTM, "transformer": _LIGHT_TRANSFORMER},
        encoder_weights=_BEST_ENCODER,
        detached=_DETACHED,
        regression=_REGRESSION,
    ),
    "paper": Scope(3, 3, (0.0001, *_DECADES[:-1]), _DECADES),
}
STANDARD, FULL, LONG = "standard", "full", "long"
# The full recipe trains every line as `gridood run` does at that budget, and tries more values.
_FULL = Scope(3, 1, *_QUICK_WEIGHTS, detached=_DETACHED, regression=_REGRESSION)
# The long recipe has one seed. Its transformer is that of `gridood run`, because the light one
# is too small to gain from more steps.
_LONG = replace(
    SCOPES["quick"],
    main_seeds=1,
    recipes={
        "lstm": {**_LIGHT_LSTM, "steps": 18_000, "validate_every": 2000},
        "transformer": {**_LIGHT_TESTS, "steps": 21_000, "validate_every": 3000},
    },
    light={},
    detached={**_DETACHED, "steps": 18_000},
    regression={},
)
RECIPES = {STANDARD: SCOPES, FULL: {"quick": _FULL}, LONG: {"quick": _LONG}}


def scope_of(budget: str, recipe: str) -> Scope:
    check_budget(budget)
    if budget not in RECIPES.get(recipe, {}):
        offered = " or ".join(name for name, scopes in RECIPES.items() if budget in scopes)
        raise SpecError("recipe", f"{offered} at the {budget} budget", recipe)
    return RECIPES[recipe][budget]


@dataclass(frozen=True)
class Lines:
    task: str
    budget: str
    scope: Scope
    # Settings that every line takes in place of its recipe's.
    changes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def light(self) -> "Lines":
        """For a figure whose lines would take too long at the sizes of `gridood run`."""
        recipes = {**self.scope.recipes, **self.scope.light}
        return replace(self, scope=replace(self.scope, recipes=recipes))

    def with_settings(self, **changes: Any) -> "Lines":
        return replace(self, changes={**self.changes, **changes})

    def line(
        self, label: str, method: str, reasoner: str = "lstm", **options: Sequence[Any]
    ) -> Line:
        """A line whose candidates are every combination of the options."""
        fixed = {"task": self.task, "budget": self.budget, "reasoner": reasoner, "method": method}
        fixed |= {**self.scope.recipes.get(reasoner, {}), **self.changes}
        choices = (dict(zip(options, v, strict=True)) for v in itertools.product(*options.values()))
        return Line(label, tuple(RelationsSpec(**fixed | choice) for choice in choices), _SYMBOLS)

    def sweep(
        self, symbol: str, field: str, values: Sequence[float], method: str = "dpp"
    ) -> tuple[Line, ...]:
        return tuple(self.line(f"{symbol} = {v:g}", method, "lstm", **{field: [v]}) for v in values)

    def penalties(self, method: str, weights: Sequence[float]) -> tuple[Line, ...]:
        return self.line(DPP, "dpp"), *self.sweep("λ", "penalty_weight", weights, method)

    def _without(self, *names: str) -> "Lines":
        """Lines that take these settings from their own presets, and not from the recipe."""
        recipes = {
            reasoner: {name: value for name, value in recipe.items() if name not in names}
            for reasoner, recipe in self.scope.recipes.items()
        }
        return replace(self, scope=replace(self.scope, recipes=recipes))

    def argmax(self) -> Line:
        """DPP attention with the paper's rule for choosing the band, and not our tie rule."""
        (spec,) = self.line(DPP, "dpp").candidates
        return Line(f"{DPP}, {ARGMAX}", (spec.replace(band_tolerance=0.0),))

    def ungated_baselines(self) -> tuple[Line, ...]:
        return self.line(NONE, "none"), self.line(TCN, "tcn"), self.line(DROPOUT, "dropout")

    def l1(self) -> Line:
        weights = self.scope.main_l1_weights or self.scope.l1_weights
        return self.line(L1, "l1", penalty_weight=weights)

    def transformers(self) -> tuple[Line, ...]:
        return self.line(DPP, "dpp", "transformer"), self.line(NONE, "none", "transformer")

    def regressions(self, **of_baseline: Any) -> tuple[Line, ...]:
        lines = self.with_settings(readout="regression")
        return lines.line(DPP, "dpp"), lines.with_settings(**of_baseline).line(NONE, "none")

    def attended_codes(self) -> tuple[Line, ...]:
        """The paper's text lets the log-det train the encoder, and its scripts do not."""
        weights = self.scope.encoder_weights or self.scope.dpp_weights
        lines = [self.line(GRID, "dpp")]
        for how in DETACHED, TRAINED:
            plain = self.with_settings(code="one-hot-encoded", detach_kernel=how == DETACHED)
            smoothed = plain.with_settings(code="smoothed-encoded")
            if how == DETACHED:
                smoothed = smoothed.with_settings(**self.scope.detached)
            lines += [
                plain.line(f"{ONE_HOT_ENCODED}, {how}", "one-step", penalty_weight=weights),
                smoothed.line(
                    f"{SMOOTHED_ENCODED}, {how}",
                    "one-step",
                    smoothing=self.scope.deviations,
                    penalty_weight=weights,
                ),
            ]
        return tuple(lines)

    def codes(self) -> tuple[Line, ...]:
        deviations = self.scope.deviations
        return (
            self.line(GRID, "none"),
            self._without("hidden_size", "batch_size").line(ONE_HOT, "none", code=["one-hot"]),
            self.line(SMOOTHED, "none", code=["smoothed"], smoothing=deviations),
            self.line(ONE_HOT_ENCODED, "none", code=["one-hot-encoded"]),
            self.line(SMOOTHED_ENCODED, "none", code=["smoothed-encoded"], smoothing=deviations),
        )
