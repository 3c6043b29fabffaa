"""What all the plots share."""

import io
import zlib
from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gridood.results import Result

MUTED = "#b4b9c0"
# The methods of Figure 3 have the paper's colours.
COLOURS = {
    "dpp": "#1f6fb4",
    "none": "#8e5cb8",
    "tcn": "#f08a1c",
    "dropout": "#2c9c45",
    "l1": "#d1352b",
    "band-attention": "#17a8b8",
    "one-step": "#8c564b",
    "one-step-bands": "#d65fb0",
    "fixed-band": "#55606b",
    "random-band": "#a8a416",
    "one-hot": "#c9a227",
    "smoothed": "#0f7f6e",
    "one-hot-encoded": "#a3480f",
    "smoothed-encoded": "#6aa81f",
    "leabra": "#1f6fb4",
    "chl": "#f08a1c",
    "almeida-pineda": "#2c9c45",
    "almeida-pineda-symmetric": "#8e5cb8",
    "backprop": "#55606b",
}


def colour_of(config: Mapping[str, Any]) -> str:
    """The colour of a run's rule or method, or of its code if that is not the grid code."""
    code = config.get("code", "grid")
    name = config.get("rule") or (config["method"] if code == "grid" else code)
    spare = matplotlib.colormaps["tab20b"](zlib.crc32(name.encode()) % 20)
    return COLOURS.get(name, to_hex(spare))


def new_figure(width: float, height: float) -> Figure:
    # A bare Figure needs no display and leaves pyplot's global state alone.
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def draw_metric_axis(panel: Axes, result: Result) -> None:
    metric = result.scores[0].metric
    panel.set_ylabel(metric)
    panel.grid(axis="y", alpha=0.25)
    if metric == "accuracy":
        panel.axhline(1 / result.config["choices"], color=MUTED, linestyle="--", label="chance")
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.set_ylim(0, 1.04)


def draw_band_scores(panel: Axes, scores: list[float], chosen: list[int]) -> None:
    bands = range(len(scores))
    panel.bar(bands, scores, color=[COLOURS["dpp"] if band in chosen else MUTED for band in bands])
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    names = ", ".join(map(str, chosen))
    panel.set(title=f"band {names} chosen", xlabel="band", ylabel="gated log-det")
