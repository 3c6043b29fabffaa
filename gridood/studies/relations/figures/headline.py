"""The main result in one picture: accuracy against the distance from the training region."""

from collections.abc import Sequence
from dataclasses import replace

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gridood.report.canvas import new_figure
from gridood.report.curves import Curve, shared_regions
from gridood.report.plans import FigurePlan, Plot
from gridood.report.style import (
    draw_metric_axis,
    legend_below,
    legend_label,
    line_styles,
    seeds_in_words,
    shade_training,
)
from gridood.studies.relations.figures.lines import DPP, DROPOUT, NONE, TCN
from gridood.studies.relations.figures.paper import ANALOGY_TASK

_PLAIN_NAMES = {
    DPP: "DPP attention",
    NONE: "no attention",
    TCN: "temporal context normalisation",
    DROPOUT: "dropout",
}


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
    figure, styles = new_figure(9, 3.7), line_styles(curves)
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
            means, errors = [p.mean for p in points], [p.error for p in points]
            panel.errorbar(at, means, errors, elinewidth=0.8, **style)
    for panel, at, label in (
        (moved, shifts, f"distance moved along each axis (the square's side is {side})"),
        (stretched, factors, "factor by which the square is stretched"),
    ):
        half = (at[1] - at[0]) / 2
        shade_training(panel, at[0] - half, at[0] + half, 0.4, 90)
        draw_metric_axis(panel, curves[0].runs[0])
        panel.set(xticks=at, xlabel=label, xlim=(at[0] - half, at[-1] + half))
        panel.spines[["top", "right"]].set_visible(False)
        panel.label_outer()
    entries = [
        (Line2D([], [], **style), legend_label(curve, curves))
        for curve, style in zip(curves, styles, strict=True)
    ]
    entries += [(line, "chance") for line in moved.lines if line.get_label() == "chance"]
    legend_below(figure, entries, seeds_in_words(curves))
    figure.suptitle(title)
    return figure
