"""The plots that suit any study: a figure's lines compared, and the conditions of a sweep."""

import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gridood.report import drawing
from gridood.report.claims import UNDER_TRAINED, is_variant
from gridood.report.curves import Curve, Summary, shared_regions, summarize
from gridood.report.palette import MUTED
from gridood.report.presenter import INSIDE

# Where the training and validation scores stand, left of region 1.
_TRAINING_REGION = {"train": -1.6, "validation": -0.3}
_POOLED = "pooled over both operations"
_FEW_REGIONS = 3
_COLUMNS, _PANEL_WIDTH, _MOST_TICKS = 3, 3.8, 6
_LETTERS_TO_THE_INCH, _TITLE_LETTERS_TO_THE_INCH = 12, 10
# Values whose largest is this many times their least get a logarithmic axis.
_WIDE = 16
_HOLLOW: dict[str, Any] = {"mfc": "white", "linestyle": "none", "zorder": 3}

# A line's conditions by their value. Under None is one that does not use the setting.
Trend = Mapping[float | None, Curve]


@drawing.literal_text
def draw_comparison(title: str, curves: Sequence[Curve]) -> Figure:
    regions, styles = shared_regions(curves), drawing.line_styles(curves)
    columns = len(regions) if len(regions) < 4 else 2
    figure, panels = drawing.panel_grid(
        len(regions), columns, panel_width=4.7, row_height=3.3, margin=0.4
    )
    for place, (split, ks) in enumerate(regions.items()):
        _draw_panel(panels[place], curves, styles, split, ks)
        if place % columns:
            panels[place].set_ylabel("")
    # An error near zero would be lost in the axis.
    panels[0].set_ylim(bottom=0 if curves[0].is_fraction else -0.03 * panels[0].get_ylim()[1])

    entries = drawing.line_entries(
        drawing.legend_labels(curves), styles
    ) + drawing.baseline_entries(figure)
    entries += drawing.stated_entries(
        [stated for curve in curves for stated in curve.stated.values()]
    )
    if any(curve.is_pooled(split) for curve in curves for split in regions):
        entries.append((Line2D([], [], color="black", marker="o", mfc="white", ls="none"), _POOLED))
    drawing.legend_below(figure, entries, drawing.seeds_in_words(curves))
    figure.suptitle(title)
    return figure


def _draw_panel(
    panel: Axes,
    curves: Sequence[Curve],
    styles: Sequence[dict[str, Any]],
    split: str,
    ks: list[int],
) -> None:
    ticks = {_TRAINING_REGION["train"]: "train", _TRAINING_REGION["validation"]: "val."}
    ticks |= {k: str(k) for k in ks}
    # Few regions lie far apart, so a smaller shift parts the lines.
    width = 0.3 if len(ks) <= _FEW_REGIONS else 0.75
    for place, (curve, style) in enumerate(zip(curves, styles, strict=True)):
        # The first line is the figure's subject, so it lies on top.
        style = style | {"zorder": 3 - place / len(curves), "elinewidth": 0.8}
        shift = drawing.dodge(place, len(curves), width)
        tested = [curve.summary(split, k) for k in ks]
        drawing.draw_means(panel, [k + shift for k in ks], tested, **style)
        trained = [curve.before_test(name, split) for name in _TRAINING_REGION]
        hollow = {"mfc": "white"} if curve.is_pooled(split) else {}
        at = [x + 1.35 * shift for x in _TRAINING_REGION.values()]
        drawing.draw_means(panel, at, trained, **style | hollow | {"linestyle": "none"})

    drawing.draw_blind(panel, curves, split)
    marked = [
        (curve.stated[split], style)
        for curve, style in zip(curves, styles, strict=True)
        if _has_own_mark(curve, curves, split)
    ]
    if marked:
        paper = ks[-1] + 1.4
        ticks[paper] = "paper"
        for place, (stated, style) in enumerate(marked):
            drawing.draw_stated(
                panel, paper + 1.5 * drawing.dodge(place, len(marked)), stated, style["color"]
            )
    repeats = curves[0].repeats_training(split)
    drawing.shade_training(
        panel, -2.3, max(repeats, default=0) + 0.5, 0.07 if curves[0].is_fraction else 0.93
    )
    panel.set_xticks(list(ticks), list(ticks.values()))
    kind, _, foils = split.partition("/")
    heading = f"{kind}, {foils} foils" if foils else kind
    panel.set(title=heading, xlabel="test region K", xlim=(-2.3, max(ticks) + 0.7))
    drawing.draw_metric_axis(panel, curves[0].runs[0])


def _has_own_mark(curve: Curve, curves: Sequence[Curve], split: str) -> bool:
    """The paper's value for a line is marked once, and not again for each variant."""
    marked = [c.stated.get(split) for c in curves if is_variant(curve.label, c.label)]
    return split in curve.stated and curve.stated[split] not in marked


@drawing.literal_text
def draw_overlay(title: str, curves: Sequence[Curve]) -> Figure:
    scored = [curve for curve in curves if curve.runs]
    splits = list(dict.fromkeys(split for curve in scored for split in curve.regions))
    columns = min(_COLUMNS, 1 + len(splits))
    figure, (learning, *tests) = drawing.panel_grid(
        1 + len(splits), columns, panel_width=_PANEL_WIDTH, row_height=3.2, margin=0.7
    )
    width, height = figure.get_size_inches()
    letters = int(width * _LETTERS_TO_THE_INCH)
    labels = [textwrap.fill(_overlay_label(curve), letters - 10) for curve in curves]
    across = max(1, min(len(labels), letters // (10 + max(map(len, labels)))))
    legend_lines = math.ceil(sum(1 + label.count("\n") for label in labels) / across)
    figure.set_size_inches(width, height + 0.22 * legend_lines)

    styles = [drawing.line_style(place) for place in range(len(curves))]
    for place, (curve, style) in enumerate(zip(curves, styles, strict=True)):
        _draw_learning(learning, curve, style)
        for panel, split in zip(tests, splits, strict=True):
            if curve.runs and split in curve.regions:
                ks = curve.regions[split]
                # Where a test has no regions, the conditions stand side by side.
                points = [curve.summary(split, k) for k in ks] or [curve.summary(split)]
                shift, is_size = (
                    drawing.dodge(place, len(curves), 0.4),
                    "k_is" in curve.runs[0].details,
                )
                at = [k * 2**shift if is_size else k + shift for k in ks] or [place]
                _draw_line(panel, at, points, style)
    learning.set(title="validation", xlabel="training step", xlim=(0, None))
    learning.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    for panel, split in zip(tests, splits, strict=True):
        panel.set_title(drawing.legible(split))
        if ks := sorted({k for curve in scored for k in curve.regions.get(split, ())}):
            panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            drawing.draw_region_axis(panel, scored[0].runs[0], ks)
            drawing.draw_blind(panel, scored, split)
            inside = {k for curve in scored for k in curve.repeats_training(split)}
            drawing.shade_regions(panel, inside, scored[0].runs[0])
        else:
            panel.set(xlabel="condition", xticks=[], xlim=(-0.5, len(curves) - 0.5))
    _draw_axes(figure.axes, ["", *splits], scored)

    figure.legend(
        *zip(*drawing.line_entries(labels, styles), *drawing.baseline_entries(figure), strict=True),
        loc="outside lower center",
        ncols=across,
        title="mean ± SEM of n seeds",
        frameon=False,
        handlelength=2.6,
    )
    figure.suptitle(textwrap.fill(drawing.legible(title), letters * 5 // 6))
    return figure


def _overlay_label(curve: Curve) -> str:
    diverged = f", {len(curve.diverged)} diverged" if curve.diverged else ""
    flag = f", {UNDER_TRAINED}" if curve.under_trained else ""
    return f"{drawing.legible(curve.name)} (n = {len(curve.runs)}{diverged}{flag})"


def _draw_learning(panel: Axes, curve: Curve, style: dict[str, Any]) -> None:
    by_step: dict[int, list[float]] = {}
    for run in curve.runs:
        for validation in run.history:
            by_step.setdefault(validation.step, []).append(validation.value)
    steps = sorted(by_step)
    _draw_line(panel, steps, [summarize(by_step[step]) for step in steps], style)


def _draw_line(
    panel: Axes, at: Sequence[float], points: list[Summary], style: dict[str, Any]
) -> None:
    errors = [point.error for point in points]
    known = not all(map(math.isnan, errors))
    panel.errorbar(at, [p.mean for p in points], errors if known else None, capsize=2, **style)


def _draw_axes(panels: Sequence[Axes], splits: Sequence[str], scored: Sequence[Curve]) -> None:
    runs = [curve.runs[0] for curve in scored if curve.metric == "accuracy"]
    chances = [{at for run in runs if (at := drawing.chance_in(run, split))} for split in splits]
    for panel, own in zip(panels, chances, strict=True):
        drawing.style_panel(panel)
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


@drawing.literal_text
def draw_trend(title: str, setting: str, lines: Mapping[str, Trend]) -> Figure:
    curves = [curve for line in lines.values() for curve in line.values()]
    splits = list(dict.fromkeys(["validation", *(s for curve in curves for s in curve.regions)]))
    columns = 2 if len(splits) == 4 else min(_COLUMNS, len(splits))
    figure, panels = drawing.panel_grid(
        len(splits), columns, panel_width=_PANEL_WIDTH, row_height=2.9, margin=0.5
    )
    letters = int(figure.get_figwidth() * _TITLE_LETTERS_TO_THE_INCH)

    styles = [drawing.line_style(place) for place in range(len(lines))]
    values = sorted({at for line in lines.values() for at in line if at is not None})
    for panel, split in zip(panels, splits, strict=True):
        tested = [curve for curve in curves if split in curve.regions]
        is_inside = bool(tested) and not any(curve.outside_training(split) for curve in tested)
        for line, style in zip(lines.values(), styles, strict=True):
            _draw_scores(panel, line, split, style, is_inside)
        title_end = f" ({INSIDE})" if is_inside else ""
        panel.set(title=drawing.legible(split) + title_end, xlabel=drawing.legible(setting))
        _draw_values_axis(panel, values)
    _draw_axes(figure.axes, splits, curves)
    labels = (textwrap.fill(_trend_label(*named), letters - 10) for named in lines.items())
    entries = drawing.line_entries(labels, styles)
    if any(curve.under_trained for curve in curves):
        entries.append((Line2D([], [], color="black", marker="o", **_HOLLOW), UNDER_TRAINED))
    drawing.legend_below(
        figure, entries + drawing.baseline_entries(figure), drawing.seeds_in_words(curves)
    )
    figure.suptitle(textwrap.fill(drawing.legible(title), letters))
    return figure


def _trend_label(label: str, line: Trend) -> str:
    """A level line has no marker that could show it to be under-trained."""
    flag = f" ({UNDER_TRAINED})" if None in line and line[None].under_trained else ""
    return drawing.legible(label) + flag


def _draw_scores(
    panel: Axes, line: Trend, split: str, style: dict[str, Any], is_inside: bool
) -> None:
    """A condition with no region outside the training range has no point, unless none has one."""
    scores: dict[float | None, Summary] = {
        at: score
        for at, curve in line.items()
        if split == "validation" or split in curve.regions
        if (score := curve.summary(split) if is_inside else curve.outside_training(split))
    }
    if None in scores:
        level: dict[str, Any] = style | {"marker": ""}
        panel.axhline(scores[None].mean, **level)
    if not (values := sorted(at for at in scores if at is not None)):
        return
    _draw_line(panel, values, [scores[at] for at in values], style)
    if flagged := [at for at in values if line[at].under_trained]:
        panel.plot(flagged, [scores[at].mean for at in flagged], **style | _HOLLOW)
    if blind := {at: score.mean for at in values if (score := line[at].blind(split))}:
        panel.plot(list(blind), list(blind.values()), **drawing.BLIND_STYLE)


def _draw_values_axis(panel: Axes, values: Sequence[float]) -> None:
    is_wide = 0 < _WIDE * values[0] <= values[-1]
    if is_wide:
        panel.set_xscale("log")
        # The usual labels are formulas, which `literal_text` would show as their source.
        panel.xaxis.set_major_formatter("{x:g}")
        panel.tick_params(axis="x", which="minor", labelbottom=False)
    places = [math.log(value) for value in values] if is_wide else values
    gap = min(right - left for left, right in itertools.pairwise(places))
    if gap * 2 * _MOST_TICKS >= places[-1] - places[0]:  # Their labels do not collide.
        panel.set_xticks(values, [f"{value:g}" for value in values])
        panel.minorticks_off()
