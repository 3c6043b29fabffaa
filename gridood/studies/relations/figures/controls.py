"""Figures that the paper lacks, which show what its results and ours rest on."""

from dataclasses import replace
from typing import Any

from gridood.report.plans import FigurePlan
from gridood.studies.relations.figures.labels import DPP, GRID, NONE
from gridood.studies.relations.figures.lines import Lines
from gridood.studies.relations.figures.recipes import LONG, scope_of

_SMALL_SIDE = 6
# Chosen on the validation score of encoded one-hots, which are the slowest to learn.
_SMALL = {
    "region_size": _SMALL_SIDE,
    "hidden_size": 64,
    "lstm_init": True,
    "input_gain": 4.0,
    "forget_bias": 0.0,
    "encoder_gain": 200.0,
    "steps": 2500,
    "batch_size": 128,
    "learning_rate": 2e-3,
    "validation_problems": 2000,
    "test_problems": 2000,
}
_PAPERS_OPTIMISER = {
    "standardize": False,
    "weight_decay": 0.0,
    "input_gain": 1.0,
    "learning_rate": 1e-3,
    "decay_fraction": 0.0,
}


def check_plans(analogy: Lines, arithmetic: Lines) -> dict[str, FigurePlan]:
    plans = {
        "controls": _controls(analogy),
        "bands-analogy": _bands("Analogy", analogy),
        "bands-arithmetic": _bands("Arithmetic", arithmetic),
    }
    if analogy.scope.checks_recipe:
        long = replace(analogy, scope=scope_of(analogy.budget, LONG))
        plans |= {
            "baselines": _baselines(analogy, long),
            "long-transformer": _long_transformer(analogy, long),
            "small-region": _small_region(analogy),
        }
    return plans


def _controls(lines: Lines) -> FigurePlan:
    return FigurePlan(
        "Analogy: a fixed band and a random band (not in the paper)",
        (
            lines.line(DPP, "dpp"),
            *lines.sweep("band", "fixed_band", lines.scope.fixed_bands, "fixed-band"),
            lines.line("random band", "random-band"),
        ),
        lines.scope.main_seeds,
    )


def _bands(task: str, lines: Lines) -> FigurePlan:
    fixed = lines.sweep("band", "fixed_band", lines.scope.bands, "fixed-band")
    return FigurePlan(
        f"{task}: accuracy by band (not in the paper)",
        (*fixed, lines.line(DPP, "dpp")),
        lines.scope.other_seeds,
        picture="bands",
    )


def _baselines(lines: Lines, long: Lines) -> FigurePlan:
    """Each way in which our all-band baselines differ from the paper's, undone in turn."""
    variants: dict[str, dict[str, Any]] = {
        "not standardised": {"standardize": False},
        "no weight decay": {"weight_decay": 0.0},
        "the paper's optimiser": _PAPERS_OPTIMISER,
        "Bicanski and Burgess's ladder": {"ladder": "bicanski-burgess"},
    }
    gated = lines.with_settings(penalty_weight=lines.scope.dpp_weights[0])
    return FigurePlan(
        "Analogy: variants of the all-band baselines (not in the paper)",
        (
            lines.line(NONE, "none"),
            *(
                lines.with_settings(**settings).line(f"{NONE}, {name}", "none")
                for name, settings in variants.items()
            ),
            long.line(f"{NONE}, long", "none"),
            long.with_settings(standardize=False).line(f"{NONE}, long, not standardised", "none"),
            gated.line("one step, gates decay", "one-step-bands", decay_gates=[True]),
            gated.line("one step, gates spared", "one-step-bands", decay_gates=[False]),
        ),
        lines.scope.other_seeds,
        caption="The paper's baseline without attention scores about 40% on translation. These "
        "lines are variants of ours. The paper's optimiser is Adam at a constant rate of 0.001, "
        "with no standardising, weight decay or input gain. A long line trains for six times the "
        "steps. One step is Figure 19's method.",
    )


def _long_transformer(lines: Lines, long: Lines) -> FigurePlan:
    longer = (replace(line, label=f"{line.label}, long") for line in long.transformers())
    return FigurePlan(
        "Analogy: a larger transformer, trained for longer",
        (*lines.transformers(), *longer),
        lines.scope.other_seeds,
        caption="The experiment of Figure 4. The long lines have twice the width, and train on "
        "ten times as many problems.",
    )


def _small_region(lines: Lines) -> FigurePlan:
    small = replace(lines, scope=replace(lines.scope, deviations=(1.0,))).with_settings(**_SMALL)
    return FigurePlan(
        f"Analogy on {_SMALL_SIDE} × {_SMALL_SIDE} points: all the codes (not in the paper)",
        (*small.codes(), small.line(f"{GRID} with {DPP}", "dpp")),
        lines.scope.other_seeds,
        caption="The experiment of Figure 8, on a training region so small that every code learns "
        "it in a short run. The smoothing and the grid's frequencies are scaled to the region.",
    )
