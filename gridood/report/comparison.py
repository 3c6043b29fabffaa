"""A figure of the paper: one panel per kind of test, one line per method."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gridood.report.canvas import literal_text, panel_grid
from gridood.report.criteria import is_variant
from gridood.report.curves import Curve, Summary, shared_regions
from gridood.report.style import (
    blind_entry,
    dodge,
    draw_blind,
    draw_metric_axis,
    draw_stated,
    legend_below,
    legend_label,
    line_styles,
    seeds_in_words,
    shade_training,
    stated_entries,
)

# Where the training and validation scores stand, left of region 1.
_TRAINING_REGION = {"train": -1.6, "validation": -0.3}
_POOLED = "pooled over both operations"
_FEW_REGIONS = 3


@literal_text
def draw_comparison(title: str, curves: Sequence[Curve]) -> Figure:
    regions, styles = shared_regions(curves), line_styles(curves)
    columns = len(regions) if len(regions) < 4 else 2
    figure, panels = panel_grid(len(regions), columns, panel_width=4.7, row_height=3.3, margin=0.4)
    for place, (split, ks) in enumerate(regions.items()):
        _draw_panel(panels[place], curves, styles, split, ks)
        if place % columns:
            panels[place].set_ylabel("")
    # An error near zero would be lost in the axis.
    panels[0].set_ylim(bottom=0 if curves[0].is_fraction else -0.03 * panels[0].get_ylim()[1])

    entries = [
        (Line2D([], [], **style), legend_label(curve, curves))
        for curve, style in zip(curves, styles, strict=True)
    ]
    entries += [(line, "chance") for line in panels[0].lines if line.get_label() == "chance"]
    entries += blind_entry(figure)
    entries += stated_entries([stated for curve in curves for stated in curve.stated.values()])
    if any(curve.is_pooled(split) for curve in curves for split in regions):
        entries.append((Line2D([], [], color="black", marker="o", mfc="white", ls="none"), _POOLED))
    legend_below(figure, entries, seeds_in_words(curves))
    figure.suptitle(title)
    return figure


def _draw_panel(
    panel: Axes,
    curves: Sequence[Curve],
    styles: Sequence[dict[str, Any]],
    split: str,
    ks: list[int],
) -> None:
    ticks = dict(
        zip([*_TRAINING_REGION.values(), *ks], ["train", "val.", *map(str, ks)], strict=True)
    )
    # Few regions lie far apart, so a smaller shift parts the lines.
    width = 0.3 if len(ks) <= _FEW_REGIONS else 0.75
    for place, (curve, style) in enumerate(zip(curves, styles, strict=True)):
        # The first line is the figure's subject, so it lies on top.
        style = style | {"zorder": 3 - place / len(curves)}
        shift = dodge(place, len(curves), width)
        tested = [curve.summary(split, k) for k in ks]
        _draw_points(panel, [k + shift for k in ks], tested, style)
        trained = [curve.before_test(name, split) for name in _TRAINING_REGION]
        hollow = {"mfc": "white"} if curve.is_pooled(split) else {}
        at = [x + 1.35 * shift for x in _TRAINING_REGION.values()]
        _draw_points(panel, at, trained, style | hollow | {"linestyle": "none"})

    draw_blind(panel, curves, split)
    marked = [
        (curve.stated[split], style)
        for curve, style in zip(curves, styles, strict=True)
        if _has_own_mark(curve, curves, split)
    ]
    if marked:
        paper = ks[-1] + 1.4
        ticks[paper] = "paper"
        for place, (stated, style) in enumerate(marked):
            draw_stated(panel, paper + 1.5 * dodge(place, len(marked)), stated, style["color"])
    repeats = curves[0].repeats_training(split)
    shade_training(
        panel, -2.3, max(repeats, default=0) + 0.5, 0.07 if curves[0].is_fraction else 0.93
    )
    panel.set_xticks(list(ticks), list(ticks.values()))
    kind, _, foils = split.partition("/")
    heading = f"{kind}, {foils} foils" if foils else kind
    panel.set(title=heading, xlabel="test region K", xlim=(-2.3, max(ticks) + 0.7))
    panel.spines[["top", "right"]].set_visible(False)
    draw_metric_axis(panel, curves[0].runs[0])


def _has_own_mark(curve: Curve, curves: Sequence[Curve], split: str) -> bool:
    """The paper's value for a line is marked once, and not again for each variant."""
    marked = [c.stated.get(split) for c in curves if is_variant(curve.label, c.label)]
    return split in curve.stated and curve.stated[split] not in marked


def _draw_points(
    panel: Axes, at: Sequence[float], points: Sequence[Summary], style: dict[str, Any]
) -> None:
    means, errors = [point.mean for point in points], [point.error for point in points]
    panel.errorbar(at, means, errors, elinewidth=0.8, **style)
