"""Several conditions in one picture: how each learned, and how it did in each test."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gridood.report.curves import UNDER_TRAINED, Curve, Summary, summarize
from gridood.report.fonts import legible
from gridood.report.lines import blind_entry, dodge, draw_blind, line_style
from gridood.report.style import (
    MUTED,
    chance_in,
    draw_region_axis,
    literal_text,
    new_figure,
    shade_regions,
)

_COLUMNS, _LETTERS_TO_THE_INCH = 3, 12


@literal_text
def draw_overlay(title: str, curves: Sequence[Curve]) -> Figure:
    scored = [curve for curve in curves if curve.runs]
    splits = list(dict.fromkeys(split for curve in scored for split in curve.regions))
    columns = min(_COLUMNS, 1 + len(splits))
    rows, width = math.ceil((1 + len(splits)) / columns), max(7, 3.8 * columns)
    letters = int(width * _LETTERS_TO_THE_INCH)
    labels = [textwrap.fill(_label(curve), letters - 10) for curve in curves]
    across = max(1, min(len(labels), letters // (10 + max(map(len, labels)))))
    legend_lines = math.ceil(sum(1 + label.count("\n") for label in labels) / across)
    figure = new_figure(width, 3.2 * rows + 0.7 + 0.22 * legend_lines)
    learning, *tests = figure.subplots(rows, columns, sharey=True, squeeze=False).flat
    for spare in tests[len(splits) :]:
        spare.remove()

    styles = [line_style(place) for place in range(len(curves))]
    for place, (curve, style) in enumerate(zip(curves, styles, strict=True)):
        _draw_learning(learning, curve, style)
        for panel, split in zip(tests, splits, strict=False):
            if curve.runs and split in curve.regions:
                ks = curve.regions[split]
                # Where a test has no regions, the conditions stand side by side.
                points = [curve.summary(split, k) for k in ks] or [curve.summary(split)]
                shift, is_size = dodge(place, len(curves), 0.4), "k_is" in curve.runs[0].details
                at = [k * 2**shift if is_size else k + shift for k in ks] or [place]
                draw_line(panel, at, points, style)
    learning.set(title="validation", xlabel="training step", xlim=(0, None))
    learning.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    for panel, split in zip(tests, splits, strict=False):
        panel.set_title(legible(split))
        if ks := sorted({k for curve in scored for k in curve.regions.get(split, ())}):
            panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            draw_region_axis(panel, scored[0].runs[0], ks)
            draw_blind(panel, scored, split)
            inside = {k for curve in scored for k in curve.repeats_training(split)}
            shade_regions(panel, inside, scored[0].runs[0])
        else:
            panel.set(xlabel="condition", xticks=[], xlim=(-0.5, len(curves) - 0.5))
    draw_axes(figure.axes, ["", *splits], scored)

    entries = [(Line2D([], [], **s), label) for s, label in zip(styles, labels, strict=True)]
    figure.legend(
        *zip(*entries, *blind_entry(figure), strict=True),
        loc="outside lower center",
        ncols=across,
        title="mean ± SEM of n seeds",
        frameon=False,
        handlelength=2.6,
    )
    figure.suptitle(textwrap.fill(legible(title), letters * 5 // 6))
    return figure


def _label(curve: Curve) -> str:
    diverged = f", {len(curve.diverged)} diverged" if curve.diverged else ""
    flag = "" if curve.learned else f", {UNDER_TRAINED}"
    return f"{legible(curve.name)} (n = {len(curve.runs)}{diverged}{flag})"


def _draw_learning(panel: Axes, curve: Curve, style: dict[str, Any]) -> None:
    by_step: dict[int, list[float]] = {}
    for run in curve.runs:
        for validation in run.history:
            by_step.setdefault(validation.step, []).append(validation.value)
    steps = sorted(by_step)
    draw_line(panel, steps, [summarize(by_step[step]) for step in steps], style)


def draw_line(
    panel: Axes, at: Sequence[float], points: list[Summary], style: dict[str, Any]
) -> None:
    errors = [point.error for point in points]
    known = not all(map(math.isnan, errors))
    panel.errorbar(at, [p.mean for p in points], errors if known else None, capsize=2, **style)


def draw_axes(panels: Sequence[Axes], splits: Sequence[str], scored: Sequence[Curve]) -> None:
    runs = [curve.runs[0] for curve in scored if curve.metric == "accuracy"]
    chances = [{at for run in runs if (at := chance_in(run, split))} for split in splits]
    for panel, own in zip(panels, chances, strict=True):
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", alpha=0.25)
        for chance in own:
            panel.axhline(chance, color=MUTED, linestyle="--", zorder=0)
    panels[0].set_ylim(bottom=0)
    if not scored:
        panels[0].text(0.5, 0.5, "Every run diverged.", ha="center", transform=panels[0].transAxes)
        return
    panels[0].set_ylabel(scored[0].metric + (" (grey: chance)" if any(chances) else ""))
    if scored[0].is_fraction:
        panels[0].yaxis.set_major_formatter(PercentFormatter(1))
        panels[0].set_ylim(top=min(1.04, 1.1 * panels[0].get_ylim()[1]))
