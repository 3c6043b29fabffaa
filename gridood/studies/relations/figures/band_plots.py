"""Accuracy by band, beside the bands that selection chooses."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gridood.report.curves import UNDER_TRAINED, Curve, Summary, shared_regions
from gridood.report.lines import dodge, legend_below, line_style, seeds_in_words
from gridood.report.style import draw_metric_axis, new_figure

_RULES: dict[str, dict[str, Any]] = {
    "argmax's band": {"marker": "v", "mfc": "white"},
    "our tie rule's band": {"marker": "v"},
}


def draw_bands(title: str, curves: Sequence[Curve]) -> Figure:
    """Each fixed-band line gives a point. Lines that select a band give the marks above them."""
    fixed = {c.runs[0].bands[0]: c for c in curves if c.runs[0].config["method"] == "fixed-band"}
    fixed = dict(sorted(fixed.items()))
    figure = new_figure(7.5, 4.2)
    panel, series, entries = figure.subplots(), _series(list(fixed.values())), []
    for place, (label, points) in enumerate(series.items()):
        hollow: dict[str, Any] = {"mfc": "white"} if label.startswith("validation") else {}
        style = line_style(place) | hollow
        at = [band + dodge(place, len(series), 0.3) for band in fixed]
        panel.errorbar(at, [p.mean for p in points], [p.error for p in points], **style)
        entries.append((Line2D([], [], **style), label))
    draw_metric_axis(panel, curves[0].runs[0])
    entries += [(line, "chance") for line in panel.lines if line.get_label() == "chance"]
    entries += _draw_choices(panel, curves)
    if flagged := [band for band, curve in fixed.items() if not curve.learned]:
        marks = panel.plot(flagged, [0.04] * len(flagged), "kx")
        entries.append((marks[0], UNDER_TRAINED))
    bands = max([0, *fixed, *(len(run.band_scores) - 1 for c in curves for run in c.runs)]) + 1
    panel.set(xticks=range(bands), xlim=(-0.5, bands - 0.5), xlabel="band, from coarse to fine")
    panel.spines[["top", "right"]].set_visible(False)
    legend_below(figure, entries, seeds_in_words(list(fixed.values()) or curves))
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


def _draw_choices(panel: Axes, curves: Sequence[Curve]) -> list[tuple[Line2D, str]]:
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
            at = band + dodge(place, len(rules))
            panel.plot(at, 1.03, transform=panel.get_xaxis_transform(), clip_on=False, **style)
            entries[rule] = (Line2D([], [], **style), f"{rule}, by seed")
    return [entries[rule] for rule in _RULES if rule in entries]
