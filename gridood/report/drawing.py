"""What every plot shares: its figure, fonts, axes, lines and legend, and its files.

The same figure gives the same bytes.
"""

import contextlib
import functools
import io
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import PercentFormatter

from gridood._runtime.text import printable
from gridood.report.claims import UNDER_TRAINED
from gridood.report.curves import Curve, Summary
from gridood.report.palette import MUTED, PALETTE, SHADE, SLATE
from gridood.report.presenter import presenter_of, presenter_type_of
from gridood.report.sections import Picture
from gridood.runs.results import Result

_SOFTWARE = "gridood"
_METADATA = {
    "svg": {"Creator": _SOFTWARE, "Date": None},
    "pdf": {"Creator": _SOFTWARE, "CreationDate": None},
}
# A decorator for plots that show users' words, in which a pair of $ must not start a formula.
literal_text = matplotlib.rc_context({"text.parse_math": False, "text.usetex": False})
LegendEntry = tuple[Artist, str]
BLIND_LABEL, _CHANCE_LABEL = "blind: from the choices alone", "chance"
BLIND_STYLE: dict[str, Any] = dict(color=SLATE, ls=":", marker="x", ms=4, label=BLIND_LABEL)
_MARKERS = "osD^vPX<>"
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
_STAR: dict[str, Any] = {"marker": "*", "markersize": 11, "mec": "black", "mew": 0.5, "ls": "none"}
_BAR: dict[str, Any] = {"linewidth": 3.5, "solid_capstyle": "butt"}


def new_figure(width: float, height: float) -> Figure:
    # A bare Figure needs no display and leaves pyplot's global state alone.
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def panel_grid(
    count: int, columns: int, *, panel_width: float, row_height: float, margin: float
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels that share their y axis. `margin` is its height beyond theirs."""
    rows = math.ceil(count / columns)
    figure = new_figure(max(7, panel_width * columns), row_height * rows + margin)
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def legible(text: str) -> str:
    """A letter that no installed font has becomes an escape, as boxes would all look alike."""
    letters = printable(text)
    return "".join(c if c.isascii() or _family_with(c) else ascii(c)[1:-1] for c in letters)


def with_fonts(figure: Figure) -> Figure:
    """Give each text the installed fonts that its letters need."""
    for text in figure.findobj(Text):
        needed = [_family_with(letter) for letter in text.get_text() if not letter.isascii()]
        if further := [family for family in needed if family not in ("", _usual().family_name)]:
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *further])))
    return figure


def _usual() -> FT2Font:
    return font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))


@functools.cache
def _family_with(letter: str) -> str:
    if _usual().get_char_index(ord(letter)):
        return _usual().family_name
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        # The font of last resort has a box for every letter.
        if font.style == "normal" and "lastresort" not in font.name.lower().replace(" ", ""):
            with contextlib.suppress(OSError, RuntimeError):  # matplotlib's list may be stale.
                if font_manager.get_font(font.fname).get_char_index(ord(letter)):
                    return font.name
    return ""


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    with_fonts(figure).savefig(image, format="png", metadata={"Software": _SOFTWARE})
    return image.getvalue()


def picture_of(figure: Figure, name: str, title: str, caption: str) -> Picture:
    """As PNG, and as SVG and PDF in which text stays text."""
    image = png(figure)
    figure.set_layout_engine(None)  # Laying out is most of the cost, and once is enough.
    return Picture(name, title, caption, {"png": image, **_vector_files(figure)})


@matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": _SOFTWARE, "pdf.fonttype": 42})
def _vector_files(figure: Figure) -> dict[str, bytes]:
    files = {}
    for suffix, metadata in _METADATA.items():
        contents = io.BytesIO()
        figure.savefig(contents, format=suffix, metadata=metadata)
        files[suffix] = contents.getvalue()
    return files


def colour_of(config: Mapping[str, Any]) -> str:
    """The colour of the part that sets a run apart."""
    presenter = presenter_type_of(config["task"])
    for part, colours in presenter.colours.items():
        if config.get(part) in colours:
            return colours[config[part]]
    name = str(config.get(presenter.spec_type.label_parts[-1]))
    return PALETTE[zlib.crc32(name.encode()) % len(PALETTE)]


def style_panel(panel: Axes) -> None:
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(axis="y", alpha=0.25)


def draw_metric_axis(panel: Axes, result: Result, split: str = "") -> None:
    metric = result.scores[0].metric
    panel.set_ylabel("mean squared error" if metric == "mse" else metric)
    style_panel(panel)
    if metric == "accuracy":
        if chance := chance_in(result, split):
            panel.axhline(chance, color=MUTED, linestyle="--", label=_CHANCE_LABEL, zorder=1)
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.set_ylim(0, 1.04)


def chance_in(result: Result, split: str) -> float | None:
    """A further measure, such as range/exact, has a chance of its own."""
    chance = presenter_of(result).chance
    return result.details.get("chances", {}).get(split.partition("/")[2], chance)


def draw_region_axis(panel: Axes, result: Result, regions: Sequence[int]) -> None:
    """Regions are numbered, unless the result says that their K is a size."""
    if (size := result.details.get("k_is")) is None:
        panel.set_xlabel("test region K")
        return
    panel.set(xscale="log", xlabel=size)
    panel.minorticks_off()
    shown: list[int] = []
    for k in regions:  # Labels that would collide are left out.
        near = shown and math.log(k / shown[-1]) < math.log(regions[-1] / regions[0]) / 12
        if not near:
            shown.append(k)
    panel.set_xticks(shown, map(_as_power, shown))


def _as_power(number: int) -> str:
    digits = str(number)
    if number < 10**4 or digits.rstrip("0") != "1":
        return f"{number:,}"
    return "10" + "⁰¹²³⁴⁵⁶⁷⁸⁹"[len(digits) - 1]


def shade_training(panel: Axes, left: float, right: float, height: float, turn: int = 0) -> None:
    """The words stand at this share of the panel's height, turned by so many degrees."""
    panel.axvspan(left, right, color=SHADE, zorder=0)
    panel.text(
        (left + right) / 2,
        height,
        "training region" if turn else "training\nregion",
        transform=panel.get_xaxis_transform(),
        ha="center",
        va="center",
        rotation=turn,
        fontsize=8,
        color=SLATE,
        zorder=1,
    )


def shade_regions(panel: Axes, regions: Iterable[int], result: Result) -> None:
    """Those that lie in the training range."""
    for k in regions:
        ends = (k / 1.3, k * 1.3) if "k_is" in result.details else (k - 0.5, k + 0.5)
        panel.axvspan(*ends, color=SHADE, linewidth=0, zorder=0)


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


def legend_labels(curves: Sequence[Curve]) -> Iterator[str]:
    counts_differ = len({len(curve.runs) for curve in curves}) > 1
    for curve in curves:
        notes = [f"n = {len(curve.runs)}"] if counts_differ else []
        if curve.under_trained:
            notes.append(UNDER_TRAINED)
        yield f"{curve.name} ({', '.join(notes)})" if notes else curve.name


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


def draw_means(panel: Axes, at: Sequence[float], points: Sequence[Summary], **style: Any) -> None:
    """Each point's mean over the seeds, with its standard error."""
    panel.errorbar(at, [point.mean for point in points], [point.error for point in points], **style)


def line_entries(labels: Iterable[str], styles: Iterable[dict[str, Any]]) -> list[LegendEntry]:
    return [(Line2D([], [], **style), label) for label, style in zip(labels, styles, strict=True)]


def baseline_entries(figure: Figure) -> list[LegendEntry]:
    """Those of chance and of the blind baseline, if any panel has them."""
    lines = {line.get_label(): line for panel in figure.axes for line in panel.lines}
    return [(lines[label], label) for label in (_CHANCE_LABEL, BLIND_LABEL) if label in lines]


def seeds_in_words(curves: Sequence[Curve]) -> str:
    counts = {len(curve.runs) for curve in curves}
    if counts == {1}:
        return "one seed"
    return f"mean ± SEM of {counts.pop() if len(counts) == 1 else 'n'} seeds"


def legend_below(figure: Figure, entries: Sequence[LegendEntry], title: str) -> None:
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


def draw_stated(
    panel: Axes, at: float, stated: tuple[float, float], colour: str, across: bool = False
) -> None:
    """The paper's number as a star, or its range as a bar. With `across`, values lie along x."""
    low, high = stated
    values, style = ([low], _STAR) if low == high else ([low, high], _BAR)
    places = [at] * len(values)
    x, y = (values, places) if across else (places, values)
    panel.plot(x, y, color=colour, clip_on=False, zorder=4, **style)


def stated_entries(found: list[tuple[float, float]]) -> list[LegendEntry]:
    entries: list[LegendEntry] = []
    if any(low == high for low, high in found):
        entries.append((Line2D([], [], color="white", **_STAR), "the paper's value"))
    if any(low != high for low, high in found):
        bar = Line2D([], [], color="black", marker="|", markersize=11, mew=3.5, ls="none")
        entries.append((bar, "the paper's range"))
    return entries
