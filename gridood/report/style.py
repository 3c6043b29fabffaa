"""What all the plots share."""

import io
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gridood.report.files import SOFTWARE
from gridood.report.fonts import legible, with_fonts
from gridood.report.presenter import presenter_of, presenter_type_of
from gridood.runs.results import Result

MUTED = "#b4b9c0"
# Okabe and Ito's colours and three of Tol's, which people with colour blindness can tell apart.
BLUE, ORANGE, GREEN, PINK, RED = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00"
SKY, BLACK, WINE, OLIVE, INDIGO = "#56b4e9", "#000000", "#882255", "#999933", "#332288"
PALETTE = (BLUE, ORANGE, GREEN, PINK, RED, SKY, BLACK, WINE, OLIVE, INDIGO)
ACCENT = BLUE
SHADE = "#eef0f3"  # behind what lies in the training range
BLIND_STYLE: dict[str, Any] = {"color": "#555b63", "ls": ":", "marker": "x", "ms": 4}
BLIND_STYLE["label"] = "blind: from the choices alone"
# A decorator for plots that show users' words, in which a pair of $ must not start a formula.
literal_text = matplotlib.rc_context({"text.parse_math": False, "text.usetex": False})


def colour_of(config: Mapping[str, Any]) -> str:
    """The colour of the part that sets a run apart."""
    presenter = presenter_type_of(config["task"])
    for part, colours in presenter.colours.items():
        if config.get(part) in colours:
            return colours[config[part]]
    name = str(config.get(presenter.spec_type.label_parts[-1]))
    return PALETTE[zlib.crc32(name.encode()) % len(PALETTE)]


def new_figure(width: float, height: float) -> Figure:
    # A bare Figure needs no display and leaves pyplot's global state alone.
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    with_fonts(figure).savefig(image, format="png", metadata={"Software": SOFTWARE})
    return image.getvalue()


def draw_metric_axis(panel: Axes, result: Result, split: str = "") -> None:
    metric = result.scores[0].metric
    panel.set_ylabel("mean squared error" if metric == "mse" else metric)
    panel.grid(axis="y", alpha=0.25)
    if metric == "accuracy":
        if chance := chance_in(result, split):
            panel.axhline(chance, color=MUTED, linestyle="--", label="chance", zorder=1)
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
        shown += [] if near else [k]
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
        color="#555b63",
        zorder=1,
    )


def shade_regions(panel: Axes, regions: Iterable[int], result: Result) -> None:
    """Those that lie in the training range."""
    for k in regions:
        ends = (k / 1.3, k * 1.3) if "k_is" in result.details else (k - 0.5, k + 0.5)
        panel.axvspan(*ends, color=SHADE, linewidth=0, zorder=0)


def draw_band_scores(
    panel: Axes,
    scores: list[float],
    chosen: list[int],
    labels: list[str] | None = None,
    shared: Sequence[int] = (),
) -> None:
    """The `shared` bands, which one reasoner serves, are marked in place of the chosen ones."""
    chosen, labels = list(shared) or chosen, list(map(legible, labels or ()))
    bands = range(len(scores))
    panel.bar(bands, scores, color=[ACCENT if band in chosen else MUTED for band in bands])
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    names = ", ".join(labels[band] if labels else str(band) for band in chosen)
    if labels:
        panel.set_xticks(bands, labels, rotation=45, ha="right", rotation_mode="anchor")
    title = f"bands {shared[0]} to {shared[-1]} share one reasoner" if shared else ""
    panel.set(title=title or f"band {names} chosen", xlabel="band", ylabel="gated log-det")
