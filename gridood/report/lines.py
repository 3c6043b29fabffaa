"""How the lines of a figure are told apart, and named."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gridood.report.curves import UNDER_TRAINED, Curve
from gridood.report.style import BLIND_STYLE, PALETTE, colour_of

_MARKERS = "osD^vPX<>"
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))


def line_style(place: int, colour: str | None = None) -> dict[str, Any]:
    """Marker and dashes differ too, so that a line can be followed without its colour."""
    marker = _MARKERS[place % len(_MARKERS)]
    return {
        "color": colour or PALETTE[place % len(PALETTE)],
        "marker": marker,
        "linestyle": _DASHES[place % len(_DASHES)],
        "markersize": 3.6 if marker == "D" else 4.4,
        "linewidth": 1.4,
    }


def line_styles(curves: Sequence[Curve]) -> list[dict[str, Any]]:
    """A line has its part's colour, or a free one if an earlier line has taken that."""
    wishes = [colour_of(curve.runs[0].config) for curve in curves]
    free = [colour for colour in PALETTE if colour not in wishes]
    return [
        line_style(place, free.pop(0) if wish in wishes[:place] and free else wish)
        for place, wish in enumerate(wishes)
    ]


def dodge(place: int, count: int, width: float = 0.75) -> float:
    """A shift along the x axis, so that lines with equal values do not hide each other."""
    return (place - (count - 1) / 2) * min(0.16, width / count)


def legend_label(curve: Curve, curves: Sequence[Curve]) -> str:
    notes = [f"n = {len(curve.runs)}"] if len({len(c.runs) for c in curves}) > 1 else []
    notes += [] if curve.learned else [UNDER_TRAINED]
    return f"{curve.name} ({', '.join(notes)})" if notes else curve.name


def draw_blind(panel: Axes, curves: Sequence[Curve], split: str) -> None:
    """What the choices alone give away in each region, once for the curves that agree on it."""
    baselines = {
        tuple(
            (k, blind.mean)
            for k in curve.regions.get(split, ())
            if (blind := curve.blind(split, k))
        )
        for curve in curves
    }
    for points in sorted(filter(None, baselines)):
        panel.plot(*zip(*points, strict=True), **BLIND_STYLE)


def blind_entry(figure: Figure) -> list[tuple[Line2D, str]]:
    """For the legend, if any panel has a blind baseline."""
    label, lines = BLIND_STYLE["label"], (line for panel in figure.axes for line in panel.lines)
    return [(line, label) for line in lines if line.get_label() == label][:1]


def seeds_in_words(curves: Sequence[Curve]) -> str:
    counts = {len(curve.runs) for curve in curves}
    if counts == {1}:
        return "one seed"
    return f"mean ± SEM of {counts.pop() if len(counts) == 1 else 'n'} seeds"


def legend_below(
    figure: Figure, entries: Sequence[tuple[Artist | tuple[Artist, ...], str]], title: str
) -> None:
    """As many columns as fit the figure's width. The figure grows to make room."""
    width, height = figure.get_size_inches()
    widest = 0.75 + max(len(label) for _, label in entries) / 14
    rows = -(-len(entries) // max(1, int(width / widest)))
    figure.set_size_inches(width, height + 0.22 * (rows + 1))
    figure.legend(
        *zip(*entries, strict=True),
        loc="outside lower center",
        ncols=-(-len(entries) // rows),
        title=title,
        frameon=False,
        handlelength=3,
        columnspacing=1.5,
        fontsize=9.5,
        title_fontsize=9.5,
    )
