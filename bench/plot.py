"""Draws each series of the benchmark as its peers' times over gridood's."""

import math
from pathlib import Path
from typing import Any

import matplotlib
from harness import LIMITS
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

COLUMNS = 4


def draw(records: list[dict[str, Any]], title: str, path: Path) -> None:
    rows = [record for record in records if record["measure"] == "ms"]
    panels: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        panels.setdefault(row["case"], []).append(row)
    peers = list(dict.fromkeys(row["contender"] for row in rows if row["contender"] != "gridood"))
    colours = matplotlib.colormaps["tab20"].colors
    colours = dict(zip(peers, colours[::2] + colours[1::2], strict=False))

    columns, lines = min(COLUMNS, len(panels)), math.ceil(len(panels) / COLUMNS)
    figure = Figure(figsize=(max(8, 4.2 * columns), 3.5 * lines + 0.5), layout="constrained")
    figure.suptitle(f"Time of each peer over gridood's (above 1, gridood is faster)\n{title}")
    for place, (series, members) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(lines, columns, place)
        ours = {row["size"]: row["value"] for row in members if row["contender"] == "gridood"}
        for peer in peers:
            if line := [row for row in members if row["contender"] == peer]:
                sizes = [row["size"] for row in line]
                low, median, high = (
                    [row[key] / ours[row["size"]] for row in line]
                    for key in ("low", "value", "high")
                )
                style = ":o" if peer in LIMITS else "-o"
                axes.plot(sizes, median, style, markersize=3, color=colours[peer], label=peer)
                axes.fill_between(sizes, low, high, color=colours[peer], alpha=0.15, linewidth=0)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", yscale="log", xlabel=members[0]["unit"])
        axes.set_title(series, fontsize=10)
        axes.set_xticks(list(ours), [f"{size:,}" for size in ours], fontsize=8)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=20))
        axes.yaxis.set_major_formatter("{x:g}×")
        axes.tick_params(axis="y", labelsize=8)
        axes.minorticks_off()
        axes.legend(
            fontsize=7, ncols=3, frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.2)
        )
    figure.savefig(path, dpi=90)
