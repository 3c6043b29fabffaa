"""The lines that the figures of analogy and of arithmetic have in common, and their names."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gridood.report.plans import Line
from gridood.studies.relations.figures.recipes import Scope
from gridood.studies.relations.spec import RelationsSpec

DPP, NONE, TCN, DROPOUT, L1 = "DPP-A", "no attention", "TCN", "locked dropout", "L1"
GRID, ONE_HOT, SMOOTHED = "grid code", "one-hot", "smoothed"
ONE_HOT_ENCODED, SMOOTHED_ENCODED = "one-hot + encoder", "smoothed + encoder"
# Variants, which follow a line's name after a comma.
ARGMAX, DETACHED, TRAINED = "argmax", "V detached", "V trained"
TRANSLATION, SCALE, ADD, MULTIPLY = ("translation",), ("scale",), ("addition",), ("multiplication",)
ANALOGY, ARITHMETIC = TRANSLATION + SCALE, ADD + MULTIPLY


_SYMBOLS = {"penalty_weight": "λ", "smoothing": "σ"}


@dataclass(frozen=True)
class Lines:
    task: str
    budget: str
    scope: Scope
    # Settings that every line takes in place of its recipe's.
    changes: Mapping[str, Any] = field(default_factory=dict)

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
        return tuple(
            self.line(label, method, "lstm", **{field: [value]})
            for label, value in zip(_labels(symbol, values), values, strict=True)
        )

    def penalties(self, method: str, weights: Sequence[float]) -> tuple[Line, ...]:
        return self.line(DPP, "dpp"), *self._gated.sweep("λ", "penalty_weight", weights, method)

    @property
    def _gated(self) -> "Lines":
        return self.with_settings(**self.scope.grid_gates)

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

    def methods(self) -> tuple[Line, ...]:
        l1_weights = self.scope.main_l1_weights or self.scope.l1_weights
        return (
            self.line(DPP, "dpp"),
            self.argmax(),
            self.line(NONE, "none"),
            self.line(TCN, "tcn"),
            self.line(DROPOUT, "dropout"),
            self._gated.line(L1, "l1", penalty_weight=l1_weights),
        )

    def transformers(self) -> tuple[Line, ...]:
        return self.line(DPP, "dpp", "transformer"), self.line(NONE, "none", "transformer")

    def regressions(self) -> tuple[Line, ...]:
        return tuple(
            self.line(label, method, readout=["regression"])
            for label, method in ((DPP, "dpp"), (NONE, "none"))
        )

    def attended_codes(self) -> tuple[Line, ...]:
        """The paper's text lets the log-det train the encoder, and its scripts do not."""
        weights = {"penalty_weight": self.scope.encoder_weights or self.scope.dpp_weights}
        codes: dict[str, dict[str, Sequence[Any]]] = {
            ONE_HOT_ENCODED: {"code": ["one-hot-encoded"]},
            SMOOTHED_ENCODED: {"code": ["smoothed-encoded"], "smoothing": self.scope.deviations},
        }
        encoded = (
            self.line(
                f"{name}, {how}", "one-step", "lstm", detach_kernel=[detach], **code, **weights
            )
            for how, detach in ((DETACHED, True), (TRAINED, False))
            for name, code in codes.items()
        )
        return self.line(GRID, "dpp"), *encoded

    def codes(self) -> tuple[Line, ...]:
        deviations = self.scope.deviations
        return (
            self.line(GRID, "none"),
            self._without("hidden_size", "batch_size").line(ONE_HOT, "none", code=["one-hot"]),
            self.line(SMOOTHED, "none", code=["smoothed"], smoothing=deviations),
            self.line(ONE_HOT_ENCODED, "none", code=["one-hot-encoded"]),
            self.line(SMOOTHED_ENCODED, "none", code=["smoothed-encoded"], smoothing=deviations),
        )


def _labels(symbol: str, values: Sequence[float]) -> tuple[str, ...]:
    return tuple(f"{symbol} = {value:g}" for value in values)
