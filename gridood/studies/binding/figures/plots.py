"""Pictures of binding runs: their errors, and the hidden units that they learned."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gridood.report import drawing
from gridood.report.curves import Curve, summarize
from gridood.report.palette import MUTED, PALETTE
from gridood.report.presenter import presenter_of
from gridood.runs.results import Result
from gridood.studies.binding.network import QUESTIONS

_TESTS = {"familiar": "familiar objects in new places", "novel": "novel objects"}
_SEED: dict[str, Any] = {"marker": "o", "ls": "none", "ms": 4, "mfc": "white", "mec": "black"}
_WINNER_TAKE_K: dict[str, Any] = {"marker": "|", "ls": "none", "ms": 17, "mew": 2, "c": "black"}
_ABOVE_SEEDS = 0.3  # of a row
_CHOSEN_AS = ("most conjunctive", "next most conjunctive", "best for location", "best for object")
_SHADES: dict[str, Any] = {
    "cmap": "Blues",
    "vmin": 0,
    "edgecolors": "#d5d9de",
    "linewidth": 0.4,
}


def draw_run(result: Result) -> Figure:
    figure = drawing.new_figure(10.5, 3.5)
    learning, *tests = figure.subplots(1, 3)
    colour, config = drawing.colour_of(result.config), result.config
    steps, errors = [v.step for v in result.history], [v.value for v in result.history]
    learning.plot(steps, errors, color=colour, marker=".")
    learning.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    learning.set(title="validation", xlabel="training step", xlim=(0, None), ylim=(0, 1.02))
    for panel, split in zip(tests, _TESTS, strict=True):
        if result.scores:
            errors = [result.details["errors"][split][name] for name in QUESTIONS]
            panel.bar([name.replace("-", "-\n") for name in QUESTIONS], errors, color=colour)
            panel.set_title(f"{split}: {result.by_split()[split][0].value:.1%}")
        else:
            panel.set(title=f"diverged by step {result.diverged_step}", xticks=[])
    for panel in (learning, *tests):
        _error_axis(panel)
    flag = "" if presenter_of(result).under_trained_at is None else " (under-trained)"
    figure.suptitle(
        f"binding: rule {config['rule']}, {config['agent_locations']} × {config['patients']}, "
        f"{config['budget']} budget, seed {result.seed}{flag}"
    )
    return figure


def draw_training_sets(title: str, curves: Sequence[Curve]) -> Figure:
    """A panel for each test, and a line over the patients for each count of agent-locations."""
    lines: dict[int, dict[int, Curve]] = {}
    for curve in curves:
        for run in curve.runs[:1]:
            lines.setdefault(run.config["agent_locations"], {})[run.config["patients"]] = curve
    figure = drawing.new_figure(9.5, 3.8)
    panels = figure.subplots(1, 2, sharey=True)
    for panel, (split, heading) in zip(panels, _TESTS.items(), strict=True):
        for place, (places, line) in enumerate(lines.items()):
            points, style = (
                [curve.summary(split) for curve in line.values()],
                drawing.line_style(place),
            )
            at = [patients + 2 * drawing.dodge(place, len(lines)) for patients in line]
            drawing.draw_means(panel, at, points, label=f"{places} agent-locations", **style)
            for patients, curve in line.items():
                if split in curve.stated:
                    drawing.draw_stated(panel, patients + 1.5, curve.stated[split], style["color"])
        panel.set_xticks(sorted({patients for line in lines.values() for patients in line}))
        panel.set(title=heading, xlabel="patients per agent-location", xlim=(0, None))
        _error_axis(panel)
        panel.label_outer()
    panels[0].set_ylim(bottom=0)
    if lines:
        entries = list(zip(*panels[0].get_legend_handles_labels(), strict=True))
        entries += drawing.stated_entries([stated for c in curves for stated in c.stated.values()])
        drawing.legend_below(
            figure, entries, drawing.seeds_in_words([curve for curve in curves if curve.runs])
        )
    figure.suptitle(title)
    return figure


def draw_bars(title: str, curves: Sequence[Curve]) -> Figure:
    """A row for each line: its mean error as a bar, and each seed's as a dot.

    The mean is written before the bar, where it cannot be taken for the value of a mark.
    """
    figure = drawing.new_figure(11, 1.5 + 0.42 * len(curves))
    splits = {"train": "training set", **_TESTS}
    panels = figure.subplots(1, len(splits), sharex=True, sharey=True)
    for panel, (split, heading) in zip(panels, splits.items(), strict=True):
        for row, curve in enumerate(curves):
            seeds = [run.by_split()[split][0].value for run in curve.runs]
            words = [f"{len(curve.diverged)} diverged"] if curve.diverged else []
            if seeds:
                mean = curve.summary(split).mean
                panel.barh(row, mean, 0.7, color=drawing.colour_of(curve.runs[0].config))
                panel.plot(seeds, [row] * len(seeds), **_SEED)
                words.insert(0, f"{mean:.1%}")
                relaxed = [1 - run.by_split()[split][1].value for run in curve.runs]
                panel.plot(summarize(relaxed).mean, row, **_WINNER_TAKE_K)
            if stated := curve.stated.get(split):
                drawing.draw_stated(panel, row - _ABOVE_SEEDS, stated, "white", across=True)
            text = "\n".join(words)
            panel.annotate(
                text, (0, row), (-6, 0), textcoords="offset points", ha="right", va="center"
            )
        panel.axvline(0, color="black", linewidth=0.8, zorder=1)
        panel.tick_params(left=False)
        panel.set(title=heading, xlabel="error")
        panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panel.spines[["top", "right", "left"]].set_visible(False)
    most = panels[0].get_xlim()[1]
    panels[0].set_xticks(
        [at for at in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, most) if 0 <= at <= 1]
    )
    room = 0.6 if any(curve.diverged for curve in curves) else 0.35  # for the words
    panels[0].set_xlim(-room * most, most)
    for panel in panels:
        panel.spines["bottom"].set_bounds(0, most)
    panels[0].set_yticks(range(len(curves)), [_row_label(curve) for curve in curves])
    panels[0].set_ylim(len(curves) - 0.4, -0.6)
    shorter: dict[str, Any] = _WINNER_TAKE_K | {"ms": 10}
    entries = drawing.line_entries(("one seed", "winner-take-k error"), (_SEED, shorter))
    marks = drawing.stated_entries([stated for curve in curves for stated in curve.stated.values()])
    entries += [(mark, "the paper's ratio, times our Leabra's error") for mark, _ in marks]
    drawing.legend_below(
        figure, entries, "Bars, and the numbers before them, are means over the seeds"
    )
    figure.suptitle(title)
    return figure


def _row_label(curve: Curve) -> str:
    return f"{curve.label}\n(under-trained)" if curve.under_trained else curve.label


def _error_axis(panel: Axes) -> None:
    panel.set_ylabel("error")
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.set_axisbelow(True)
    drawing.style_panel(panel)


def draw_units(title: str, curves: Sequence[Curve]) -> Figure:
    """Four units' weights, and the kinds of unit in all lines and seeds."""
    figure = drawing.new_figure(12, 8)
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
    panel.set(title="kinds of hidden unit", xlabel=f"units, {drawing.seeds_in_words(counted)}")
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False, loc="right", bbox_to_anchor=(1, 0.4), fontsize=8, handlelength=1)


def _units_of(curve: Curve) -> list[Mapping[str, Any]]:
    return [run.details["hidden_units"] for run in curve.runs if run.details.get("hidden_units")]


def _trained_counts(units: Mapping[str, Any]) -> dict[str, int]:
    by_weights = units.get("by_weights", {})  # Results of release 0.1.0 have none.
    return units["trained"] | {
        f"{kind},\nby weights": found["units"] for kind, found in by_weights.items()
    }
