"""A figure of the paper: one panel per kind of test, one line per method."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from gridood.report.curves import Curve, shared_regions
from gridood.report.style import colour_of, draw_metric_axis, new_figure

_MARKERS = "osD^vPX*"
# Where the training and validation scores stand, left of region 1.
_TRAINING_REGION = (-1.4, -0.2)


def draw_comparison(title: str, curves: Sequence[Curve]) -> Figure:
    regions = shared_regions(curves)
    figure = new_figure(4.2 * len(regions) + 2.4, 3.9)
    panels = figure.subplots(1, len(regions), sharey=True, squeeze=False)[0]
    colours = [colour_of(curve.runs[0].config) for curve in curves]
    for panel, (split, ks) in zip(panels, regions.items(), strict=True):
        for place, (curve, colour) in enumerate(zip(curves, colours, strict=True)):
            # Lines of one method share its colour, each paler than the last.
            variant = colours[:place].count(colour)
            paleness = 0.65 * variant / max(1, colours.count(colour) - 1)
            shade = tuple(part + (1 - part) * paleness for part in to_rgb(colour))
            _draw_curve(panel, curve, split, ks, shade, _MARKERS[variant % len(_MARKERS)])
        panel.set_xticks([*_TRAINING_REGION, *ks], ["train", "val.", *map(str, ks)])
        panel.set(title=split, xlabel="test region K")
        panel.spines[["top", "right"]].set_visible(False)
        draw_metric_axis(panel, curves[0].runs[0])
        panel.label_outer()
    panels[0].set_ylim(bottom=0)
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        loc="outside right center",
        title="mean ± SEM of n seeds",
        frameon=False,
    )
    figure.suptitle(title)
    return figure


def _draw_curve(
    panel: Axes, curve: Curve, split: str, ks: list[int], colour: tuple[float, ...], marker: str
) -> None:
    summaries = [curve.summary("train"), curve.summary("validation")]
    summaries += [curve.summary(split, k) for k in ks]
    panel.errorbar(
        [*_TRAINING_REGION, *ks],
        [summary.mean for summary in summaries],
        [summary.error for summary in summaries] if len(curve.runs) > 1 else None,
        color=colour,
        marker=marker,
        markersize=4,
        capsize=2,
        label=f"{curve.label} (n = {len(curve.runs)})",
    )
