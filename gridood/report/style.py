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

from gridood.report.files import SOFTWARE
from gridood.runs.results import Result
from gridood.runs.spec import spec_type_of, stored_spec

MUTED = "#b4b9c0"
ACCENT = "#1f6fb4"
# A decorator for plots that show users' words, in which a pair of $ must not start a formula.
literal_text = matplotlib.rc_context({"text.parse_math": False})


def colour_of(config: Mapping[str, Any]) -> str:
    """The colour of the part that sets a run apart."""
    kind = spec_type_of(config["task"])
    for part, colours in kind.study.colours.items():
        if config.get(part) in colours:
            return colours[config[part]]
    name = str(config.get(kind.known_by[-1]))
    return to_hex(matplotlib.colormaps["tab20b"](zlib.crc32(name.encode()) % 20))


def new_figure(width: float, height: float) -> Figure:
    # A bare Figure needs no display and leaves pyplot's global state alone.
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", metadata={"Software": SOFTWARE})
    return image.getvalue()


def draw_metric_axis(panel: Axes, result: Result) -> None:
    metric = result.scores[0].metric
    panel.set_ylabel(metric)
    panel.grid(axis="y", alpha=0.25)
    if metric == "accuracy":
        spec = stored_spec(result.config)
        if chance := spec.study.chance(spec):
            panel.axhline(chance, color=MUTED, linestyle="--", label="chance")
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.set_ylim(0, 1.04)


def draw_band_scores(panel: Axes, scores: list[float], chosen: list[int]) -> None:
    bands = range(len(scores))
    panel.bar(bands, scores, color=[ACCENT if band in chosen else MUTED for band in bands])
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    names = ", ".join(map(str, chosen))
    panel.set(title=f"band {names} chosen", xlabel="band", ylabel="gated log-det")
