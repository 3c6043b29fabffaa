"""The hidden units that a network learned: some of their weights, and their kinds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gridood.report.canvas import new_figure
from gridood.report.curves import Curve, summarize
from gridood.report.palette import MUTED, PALETTE
from gridood.report.style import seeds_in_words

_CHOSEN_AS = ("most conjunctive", "next most conjunctive", "best for location", "best for object")
_SHADES: dict[str, Any] = {
    "cmap": "Blues",
    "vmin": 0,
    "edgecolors": "#d5d9de",
    "linewidth": 0.4,
}


def draw_units(title: str, curves: Sequence[Curve]) -> Figure:
    """Four units' weights, and the kinds of unit in all lines and seeds."""
    figure = new_figure(12, 8)
    figure.suptitle(title)
    if not _units_of(curves[0]):
        figure.text(0.5, 0.5, "No run has enough training items to measure its units.", ha="center")
        return figure
    panels = figure.subplot_mosaic(
        [["0", "1", "kinds"], ["2", "3", "kinds"]], width_ratios=(5, 5, 3)
    )
    examples = _examples(curves)
    strongest = max(max(layer) for _, unit in examples for layer in unit["weights"].values())
    for place, (network, example) in enumerate(examples):
        panel = panels[str(place)]
        _draw_weights(panel, example["weights"], curves[0].runs[0].config["grid_size"], strongest)
        explained = ", ".join(
            f"{name} {max(0, at):.0%}" for name, at in example["explained"].items()
        )
        heading = f"{_CHOSEN_AS[place]}: unit {example['unit']} ({example['kind']})"
        panel.set_title(f"{network}\n{heading}\nR²: {explained}", fontsize=9)
    shown = [panels[str(place)] for place in range(len(_CHOSEN_AS))]
    figure.colorbar(
        panel.collections[0],
        ax=shown,
        location="bottom",
        shrink=0.35,
        aspect=30,
        label="effective weight into the unit",
    )
    _draw_kinds(panels["kinds"], curves)
    return figure


def _examples(curves: Sequence[Curve]) -> list[tuple[str, Mapping[str, Any]]]:
    """Units of the first line's first seed, each with its network's name.

    Not every network has object units, so the last is the best one of any line's first seed.
    """
    networks = []
    for curve in curves:
        for run in [run for run in curve.runs if run.details.get("hidden_units")][:1]:
            name = f"{curve.label}, seed {run.seed}".removeprefix(", ")
            networks.append([(name, unit) for unit in run.details["hidden_units"]["examples"]])
    best = max((units[-1] for units in networks), key=lambda pair: pair[1]["explained"]["object"])
    return [*networks[0][:-1], best]


def _draw_weights(
    panel: Axes, weights: Mapping[str, Sequence[float]], side: int, strongest: float
) -> None:
    def block(values: Any, columns: int, x: float, y: float, name: str = "") -> None:
        padded = np.append(values, [np.nan] * (-len(values) % columns)).reshape(-1, columns)
        panel.pcolormesh(
            x + np.arange(columns + 1),
            y + np.arange(len(padded) + 1),
            padded,
            vmax=strongest,
            **_SHADES,
        )
        panel.text(x, y - 0.25, name, fontsize=8)

    columns = (len(weights["object"]) + 1) // 2  # An object's features lie in two rows.
    block(weights["location"], side, 0, 0, "Location")
    block(weights["object"], columns, side + 0.6, 0, "Object")
    block(weights["relation"], 4, side + columns + 1.2, 0, "Relation")
    block(weights["question"], 4, side + columns + 5.8, 0, "Question")
    for x, labels in ((1.2, "RLAB"), (5.8, ("what", "where", "rel-obj", "rel-loc"))):
        for i, label in enumerate(labels):
            at = (side + columns + x + i + 0.5, 1.2)
            panel.text(
                *at, label, fontsize=7, ha="center", va="top", rotation=90 if len(label) > 1 else 0
            )
    for cell, features in enumerate(np.reshape(weights["input"], (side * side, -1))):
        row, column = divmod(cell, side)
        name = "" if cell else "Input: the features in each cell"
        block(features, columns, column * (columns + 0.6), side + 1.4 + row * 2.5, name)
    panel.set(aspect="equal", ylim=(3.5 * side + 1.2, -1.2))
    panel.set_axis_off()


def _draw_kinds(panel: Axes, curves: Sequence[Curve]) -> None:
    """A bar for each line and kind. The first line also gives the counts before training."""
    lines = {curve.label or "trained": _units_of(curve) for curve in curves if _units_of(curve)}
    groups = [
        (label, colour, [_trained_counts(seed) for seed in seeds])
        for (label, seeds), colour in zip(lines.items(), PALETTE, strict=False)
    ]
    first, seeds = next(iter(lines.items()))
    before = f"{first}, before training" if len(lines) > 1 else "untrained"
    groups.append((before, MUTED, [seed["untrained"] for seed in seeds]))
    kinds = list(dict.fromkeys(kind for *_, found in groups for seed in found for kind in seed))
    height = 0.8 / len(groups)
    for place, (label, colour, found) in enumerate(groups):
        counts = {
            row: summarize([seed[kind] for seed in found])
            for row, kind in enumerate(kinds)
            if all(kind in seed for seed in found)
        }
        rows = np.array(list(counts)) + (place + 0.5) * height - 0.4
        means = [count.mean for count in counts.values()]
        errors = np.nan_to_num([count.error for count in counts.values()])
        bars = panel.barh(rows, means, height, xerr=errors, color=colour, label=label)
        panel.bar_label(bars, fmt="%.0f", padding=3, fontsize=8)
    # Results call a unit that responds to nothing "untuned", which here also names a line.
    panel.set_yticks(range(len(kinds)), [kind.replace("untuned", "unselective") for kind in kinds])
    panel.invert_yaxis()
    panel.margins(x=0.15, y=0.02)
    counted = [curve for curve in curves if _units_of(curve)]
    panel.set(title="kinds of hidden unit", xlabel=f"units, {seeds_in_words(counted)}")
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False, loc="right", bbox_to_anchor=(1, 0.4), fontsize=8, handlelength=1)


def _units_of(curve: Curve) -> list[Mapping[str, Any]]:
    return [run.details["hidden_units"] for run in curve.runs if run.details.get("hidden_units")]


def _trained_counts(units: Mapping[str, Any]) -> dict[str, int]:
    by_weights = units.get("by_weights", {})  # Results of release 0.1.0 have none.
    return units["trained"] | {
        f"{kind},\nby weights": found["units"] for kind, found in by_weights.items()
    }
