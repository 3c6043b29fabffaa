"""Accuracy on I-RAVEN-X against the range of values, beside the published figures."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gridood.report.curves import Curve
from gridood.report.lines import dodge, legend_below, line_style, seeds_in_words
from gridood.report.style import (
    MUTED,
    draw_metric_axis,
    draw_region_axis,
    new_figure,
    shade_regions,
)


class Published(NamedTuple):
    credit: str
    by_range: dict[int, float]


# We have these two at second hand, and have not checked them against the paper's table.
CLEAN = (
    Published("ARLC, learned (Hersche et al., 2024)", {50: 0.950, 100: 0.950, 1000: 0.906}),
    Published("GPT-4 (Hersche et al., 2024)", {50: 0.822, 100: 0.796, 1000: 0.766}),
)
# From the abstract of arXiv:2503.11207.
NOISY = (
    Published("ARLC (Camposampiero et al., 2025)", {1000: 0.880}),
    Published("DeepSeek R1 (Camposampiero et al., 2025)", {1000: 0.232}),
    Published("o3-mini (Camposampiero et al., 2025)", {1000: 0.170}),
)
_PANELS = {
    "range": "puzzles",
    "range/arithmetic": "arithmetic attributes alone",
    "range/exact": "the exact panel, with no choices",
}


def draw_ranges(title: str, curves: Sequence[Curve], published: Sequence[Published] = ()) -> Figure:
    figure, ranges = new_figure(10, 3.7), curves[0].regions["range"]
    styles = [line_style(place) for place in range(len(curves))]
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    for panel, (split, heading) in zip(panels, _PANELS.items(), strict=True):
        for place, (curve, style) in enumerate(zip(curves, styles, strict=True)):
            if split in curve.regions:
                points = [curve.summary(split, k) for k in ranges]
                at = [k * 2 ** dodge(place, len(curves)) for k in ranges]
                means, errors = [p.mean for p in points], [p.error for p in points]
                panel.errorbar(at, means, errors, elinewidth=0.8, zorder=3 - place / 10, **style)
        draw_metric_axis(panel, curves[0].runs[0], split)
        draw_region_axis(panel, curves[0].runs[0], ranges)
        shade_regions(panel, curves[0].repeats_training("range"), curves[0].runs[0])
        panel.set_title(heading)
        panel.spines[["top", "right"]].set_visible(False)
        panel.label_outer()

    entries: list[tuple[Any, str]] = [
        (Line2D([], [], **style), curve.flagged_name)
        for curve, style in zip(curves, styles, strict=True)
    ]
    for (credit, by_range), marker in zip(published, "s^v", strict=False):
        hollow = {"marker": marker, "color": "#444", "mfc": "white", "ms": 5, "lw": 0.8}
        entries.append((panels[0].plot(*zip(*by_range.items(), strict=True), **hollow)[0], credit))
    entries.append((Line2D([], [], color=MUTED, linestyle="--"), "chance"))
    legend_below(figure, entries, seeds_in_words(curves))
    figure.suptitle(title)
    return figure
