"""Figures that the paper lacks: its main result in one picture, and what that rests on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gridood.report import drawing
from gridood.report.claims import UNDER_TRAINED
from gridood.report.curves import Curve, Summary, shared_regions
from gridood.report.plans import FigurePlan, Plot
from gridood.studies.relations.figures.lines import (
    DPP,
    DROPOUT,
    GRID,
    LONG,
    NONE,
    STANDARD,
    TCN,
    Lines,
    scope_of,
)
from gridood.studies.relations.figures.paper import (
    ANALOGY_TASK,
    on_length,
    paper_plan,
    transformer_claims,
    unattended_grid,
)
from gridood.studies.relations.figures.vector_length import length_plan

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
_RULES: dict[str, dict[str, Any]] = {
    "argmax's band": {"marker": "v", "mfc": "white"},
    "our tie rule's band": {"marker": "v"},
}
_PLAIN_NAMES = {
    DPP: "DPP attention",
    NONE: "no attention",
    TCN: "temporal context normalisation",
    DROPOUT: "dropout",
}


def control_plans(budget: str, recipe: str = STANDARD) -> dict[str, FigurePlan]:
    scope = scope_of(budget, recipe)
    analogy, arithmetic = Lines("analogy", budget, scope), Lines("arithmetic", budget, scope)
    plans = {
        "controls": _controls(analogy.light),
        "bands-analogy": _bands("Analogy", analogy.light),
        "bands-arithmetic": _bands("Arithmetic", arithmetic.light),
        "vector-length": length_plan(analogy.light),
    }
    # These show what the light networks' short training costs.
    if scope.light:
        long = replace(analogy, scope=scope_of(budget, LONG))
        plans["baselines"] = _baselines(analogy.light, long)
        plans["long-transformer"] = _long_transformer(analogy.light, long)
        plans["small-region"] = _small_region(analogy.light)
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
        caption="A band that is fixed by hand, or drawn at random, takes the place of selection.",
    )


def _bands(task: str, lines: Lines) -> FigurePlan:
    fixed = lines.sweep("band", "fixed_band", lines.scope.bands, "fixed-band")
    return FigurePlan(
        f"{task}: accuracy by band (not in the paper)",
        (*fixed, lines.line(DPP, "dpp")),
        lines.scope.other_seeds,
        plot=Plot(
            draw_bands,
            "Each point is a network that sees one band, and is the mean over the test regions "
            "outside the training range. The marks above the plot show the band that selection "
            "chooses with each seed. The paper takes the best score (argmax), and our tie rule "
            "takes the finest of the bands that score alike.",
        ),
    )


def _baselines(lines: Lines, long: Lines) -> FigurePlan:
    """The ways in which our baselines' training differs from the paper's, undone."""
    variants: dict[str, dict[str, Any]] = {
        "not standardised": {"standardize": False},
        "no weight decay": {"weight_decay": 0.0},
        "the paper's optimiser": _PAPERS_OPTIMISER,
        "Bicanski and Burgess's ladder": {"ladder": "bicanski-burgess"},
    }
    return paper_plan(
        "Analogy: variants of the baseline without attention (not in the paper)",
        (
            lines.line(NONE, "none"),
            *(
                lines.with_settings(**settings).line(f"{NONE}, {name}", "none")
                for name, settings in variants.items()
            ),
            long.line(f"{NONE}, long", "none"),
            long.with_settings(standardize=False).line(f"{NONE}, long, not standardised", "none"),
        ),
        lines.scope.other_seeds,
        claims=on_length(unattended_grid(NONE)),
        caption="The paper's baseline without attention scores about 40% on translation. These "
        "lines are variants of ours. The paper's optimiser is Adam at a constant rate of 0.001, "
        "with no standardising, weight decay or input gain. A long line trains for six times the "
        "steps.",
    )


def _long_transformer(lines: Lines, long: Lines) -> FigurePlan:
    longer = (replace(line, label=f"{line.label}, long") for line in long.transformers())
    return paper_plan(
        "Analogy: a larger transformer, trained for longer",
        (*lines.transformers(), *longer),
        lines.scope.other_seeds,
        claims=transformer_claims(),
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


def draw_bands(title: str, curves: Sequence[Curve]) -> Figure:
    """Each fixed-band line gives a point. Lines that select a band give the marks above them."""
    fixed = {c.runs[0].bands[0]: c for c in curves if c.runs[0].config["method"] == "fixed-band"}
    fixed = dict(sorted(fixed.items()))
    figure = drawing.new_figure(7.5, 4.2)
    panel, series = figure.subplots(), _series(list(fixed.values()))
    entries: list[drawing.LegendEntry] = []
    for place, (label, points) in enumerate(series.items()):
        hollow: dict[str, Any] = {"mfc": "white"} if label.startswith("validation") else {}
        style = drawing.line_style(place) | hollow
        at = [band + drawing.dodge(place, len(series), 0.3) for band in fixed]
        drawing.draw_means(panel, at, points, **style)
        entries.append((Line2D([], [], **style), label))
    drawing.draw_metric_axis(panel, curves[0].runs[0])
    entries += drawing.baseline_entries(figure) + _draw_choices(panel, curves)
    if flagged := [band for band, curve in fixed.items() if curve.under_trained]:
        marks = panel.plot(flagged, [0.04] * len(flagged), "kx")
        entries.append((marks[0], UNDER_TRAINED))
    bands = max([0, *fixed, *(len(run.band_scores) - 1 for c in curves for run in c.runs)]) + 1
    panel.set(xticks=range(bands), xlim=(-0.5, bands - 0.5), xlabel="band, from coarse to fine")
    drawing.legend_below(figure, entries, drawing.seeds_in_words(list(fixed.values()) or curves))
    figure.suptitle(title)
    return figure


def _series(curves: Sequence[Curve]) -> dict[str, list[Summary]]:
    """Each kind of test, and then validation, with a point for each curve."""
    tests, validations = {}, {}
    for split in shared_regions(curves):
        tests[split] = [c.outside_training(split) or c.summary(split) for c in curves]
        if not curves[0].asks_one_operation(split):
            validations["validation"] = [c.summary("validation") for c in curves]
        elif any(curve.is_pooled(split) for curve in curves):
            validations["validation, pooled"] = [c.summary("validation") for c in curves]
        else:
            own = [c.before_test("validation", split) for c in curves]
            validations[f"validation of {split}"] = own
    return tests | validations


def _draw_choices(panel: Axes, curves: Sequence[Curve]) -> list[drawing.LegendEntry]:
    """A mark for each seed. Selection does not depend on the rule, so any run gives the argmax."""
    runs = [run for curve in curves for run in curve.runs if run.band_scores]
    by_argmax = {run.seed: run.band_scores.index(max(run.band_scores)) for run in runs}
    by_ties = {run.seed: run.bands[0] for run in runs if run.config["band_tolerance"]}
    picks = [
        (band, rule)
        for rule, seeds in zip(_RULES, (by_argmax, by_ties), strict=True)
        for band in seeds.values()
    ]
    entries = {}
    for band in sorted({band for band, _ in picks}):
        rules = [rule for picked, rule in picks if picked == band]
        panel.axvline(band, color="black", alpha=0.06, linewidth=30, zorder=0)
        for place, rule in enumerate(rules):
            style = {"color": "black", "markersize": 7, "linestyle": "none", **_RULES[rule]}
            at = band + drawing.dodge(place, len(rules))
            panel.plot(at, 1.03, transform=panel.get_xaxis_transform(), clip_on=False, **style)
            entries[rule] = (Line2D([], [], **style), f"{rule}, by seed")
    return [entries[rule] for rule in _RULES if rule in entries]


def headline_plan(figure_3: FigurePlan) -> FigurePlan:
    """Some lines of Figure 3, under names that need no knowledge of the paper."""
    lines = [line for line in figure_3.lines if line.label in _PLAIN_NAMES]
    return FigurePlan(
        "Trained on analogies in a small square, and tested outside it",
        tuple(replace(line, label=_PLAIN_NAMES[line.label]) for line in lines),
        figure_3.seeds,
        caption=f"{ANALOGY_TASK}. The same networks are then tested on problems that are moved "
        "or stretched. With DPP attention a network sees one band of the grid code, which our tie "
        "rule chooses. The others see all the bands.",
        plot=Plot(draw_headline),
    )


def draw_headline(title: str, curves: Sequence[Curve]) -> Figure:
    figure, styles = drawing.new_figure(9, 3.7), drawing.line_styles(curves)
    moved, stretched = figure.subplots(1, 2, sharey=True)
    side, regions = curves[0].runs[0].config["region_size"], shared_regions(curves)
    shifts, factors = [0, *(k * side for k in regions["translation"])], regions["scale"]
    for place, (curve, style) in enumerate(zip(curves, styles, strict=True)):
        style |= {"linewidth": 1.4 if place else 2.2, "zorder": 3 - place / len(curves)}
        by_shift = [curve.summary("translation", k) for k in regions["translation"]]
        for panel, at, points in (
            (moved, shifts, [curve.summary("validation"), *by_shift]),
            (stretched, factors, [curve.summary("scale", k) for k in factors]),
        ):
            drawing.draw_means(panel, at, points, elinewidth=0.8, **style)
    for panel, at, label in (
        (moved, shifts, f"distance moved along each axis (the square's side is {side})"),
        (stretched, factors, "factor by which the square is stretched"),
    ):
        half = (at[1] - at[0]) / 2
        drawing.shade_training(panel, at[0] - half, at[0] + half, 0.4, 90)
        drawing.draw_metric_axis(panel, curves[0].runs[0])
        panel.set(xticks=at, xlabel=label, xlim=(at[0] - half, at[-1] + half))
        panel.label_outer()
    entries = drawing.line_entries(
        drawing.legend_labels(curves), styles
    ) + drawing.baseline_entries(figure)
    drawing.legend_below(figure, entries, drawing.seeds_in_words(curves))
    figure.suptitle(title)
    return figure
