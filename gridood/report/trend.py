"""A sweep's scores against one of the numbers that it varied."""

import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gridood.report.curves import UNDER_TRAINED, Curve, Summary
from gridood.report.fonts import legible
from gridood.report.lines import blind_entry, legend_below, line_style, seeds_in_words
from gridood.report.overlay import draw_axes, draw_line
from gridood.report.presenter import INSIDE
from gridood.report.style import BLIND_STYLE, literal_text, new_figure
from gridood.runs.settings import settings_of
from gridood.runs.spec import Spec

_COLUMNS, _LETTERS_TO_THE_INCH, _MOST_TICKS = 3, 10, 6
# Values whose largest is this many times their least get a logarithmic axis.
_WIDE = 16
_HOLLOW: dict[str, Any] = {"mfc": "white", "linestyle": "none", "zorder": 3}

# A line's conditions by their value. Under None is one that does not use the setting.
Trend = Mapping[float | None, Curve]


def numbers_of(name: str, curves: Sequence[Curve]) -> list[float | None]:
    """Each curve's value of a setting, or nothing unless it takes several numbers and no words."""
    values = [_value(curve.spec, name) for curve in curves]
    if any(isinstance(value, bool) for value in values):
        return []
    try:
        numbers = [None if value is None else float(value) for value in values]
    except (TypeError, ValueError):
        return []
    found = {number for number in numbers if number is not None}
    return numbers if len(found) > 1 and all(map(math.isfinite, found)) else []


def _value(spec: Spec[Any], name: str) -> Any:
    """A run records some settings only if it was given them, as it does a test noise of 0."""
    for group in () if name in spec.settings else vars(spec.parts).values():
        if name in settings_of(type(group)):
            return spec.replace(**{name: getattr(group, name)}).settings.get(name)
    return spec.settings.get(name)


@literal_text
def draw_trend(title: str, setting: str, lines: Mapping[str, Trend]) -> Figure:
    curves = [curve for line in lines.values() for curve in line.values()]
    splits = list(dict.fromkeys(["validation", *(s for curve in curves for s in curve.regions)]))
    columns = 2 if len(splits) == 4 else min(_COLUMNS, len(splits))
    rows, width = math.ceil(len(splits) / columns), max(7, 3.8 * columns)
    figure, letters = new_figure(width, 2.9 * rows + 0.5), int(width * _LETTERS_TO_THE_INCH)
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for spare in panels[len(splits) :]:
        spare.remove()

    styles = [line_style(place) for place in range(len(lines))]
    values = sorted({at for line in lines.values() for at in line if at is not None})
    for panel, split in zip(panels, splits, strict=False):
        tested = [curve for curve in curves if split in curve.regions]
        is_inside = bool(tested) and not any(curve.outside_training(split) for curve in tested)
        for line, style in zip(lines.values(), styles, strict=True):
            _draw_scores(panel, line, split, style, is_inside)
        title_end = f" ({INSIDE})" if is_inside else ""
        panel.set(title=legible(split) + title_end, xlabel=legible(setting))
        _draw_values_axis(panel, values)
    draw_axes(figure.axes, splits, curves)
    entries = [
        (Line2D([], [], **style), textwrap.fill(_label(label, line), letters - 10))
        for (label, line), style in zip(lines.items(), styles, strict=True)
    ]
    if not all(curve.learned for curve in curves):
        entries.append((Line2D([], [], color="black", marker="o", **_HOLLOW), UNDER_TRAINED))
    legend_below(figure, [*entries, *blind_entry(figure)], seeds_in_words(curves))
    figure.suptitle(textwrap.fill(legible(title), letters))
    return figure


def _label(label: str, line: Trend) -> str:
    """A level line has no marker that could show it to be under-trained."""
    flag = f" ({UNDER_TRAINED})" if None in line and not line[None].learned else ""
    return legible(label) + flag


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
    draw_line(panel, values, [scores[at] for at in values], style)
    if flagged := [at for at in values if not line[at].learned]:
        panel.plot(flagged, [scores[at].mean for at in flagged], **style | _HOLLOW)
    if blind := {at: score.mean for at in values if (score := line[at].blind(split))}:
        panel.plot(list(blind), list(blind.values()), **BLIND_STYLE)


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
