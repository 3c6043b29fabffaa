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

from gridood.runs.results import Result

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
    "greedy": "#123f69",
    "greedy-cells": "#17a8b8",
    "vote": "#e0a010",
    "exact": "#0f8f5f",
    "learned": "#c2185b",
    "place-learned": "#5c6bc0",
    "place": "#d1352b",
    "band": "#f08a1c",
    "sinusoid": "#2c9c45",
    "fourier": "#d65fb0",
    "raw": "#30343a",
    "linear": "#8d949c",
    "leabra": "#1f6fb4",
    "chl": "#f08a1c",
    "almeida-pineda": "#2c9c45",
    "almeida-pineda-symmetric": "#8e5cb8",
    "backprop": "#55606b",
}


def colour_of(config: Mapping[str, Any]) -> str:
    """The colour of what sets a run apart: its rule, code or read-out, and else its method."""
    code, readout = config.get("code", "grid"), config.get("readout")
    of_grid = readout if readout in ("vote", "exact") else config.get("method", "")
    of_code = "linear" if config.get("reasoner") == "linear" else code
    name: str = config.get("rule") or (of_grid if code == "grid" else of_code)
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
        # An exact read-out is offered no choices to guess among.
        if result.config.get("readout") != "exact":
            chance = 1 / result.config["choices"]
            panel.axhline(chance, color=MUTED, linestyle="--", label="chance")
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.set_ylim(0, 1.04)


def draw_band_scores(panel: Axes, scores: list[float], chosen: list[int]) -> None:
    bands = range(len(scores))
    panel.bar(bands, scores, color=[COLOURS["dpp"] if band in chosen else MUTED for band in bands])
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    names = ", ".join(map(str, chosen))
    panel.set(title=f"band {names} chosen", xlabel="band", ylabel="gated log-det")
