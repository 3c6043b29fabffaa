"""The errors of binding runs: of one run, by training set, and by rule."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gridood.report.canvas import new_figure
from gridood.report.curves import Curve, summarize
from gridood.report.presenter import presenter_of
from gridood.report.style import (
    colour_of,
    dodge,
    draw_stated,
    legend_below,
    line_style,
    seeds_in_words,
    stated_entries,
)
from gridood.runs.results import Result

_TESTS = {"familiar": "familiar objects in new places", "novel": "novel objects"}
_QUESTIONS = ("what", "where", "relation-obj", "relation-loc")
_SEED: dict[str, Any] = {"marker": "o", "ls": "none", "ms": 4, "mfc": "white", "mec": "black"}
_WINNER_TAKE_K: dict[str, Any] = {"marker": "|", "ls": "none", "ms": 17, "mew": 2, "c": "black"}
_ABOVE_SEEDS = 0.3  # of a row


def draw_run(result: Result) -> Figure:
    figure = new_figure(10.5, 3.5)
    learning, *tests = figure.subplots(1, 3)
    colour, config = colour_of(result.config), result.config
    steps, errors = [v.step for v in result.history], [v.value for v in result.history]
    learning.plot(steps, errors, color=colour, marker=".")
    learning.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    learning.set(title="validation", xlabel="training step", xlim=(0, None), ylim=(0, 1.02))
    for panel, split in zip(tests, _TESTS, strict=True):
        if result.scores:
            errors = [result.details["errors"][split][name] for name in _QUESTIONS]
            panel.bar([name.replace("-", "-\n") for name in _QUESTIONS], errors, color=colour)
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
    figure = new_figure(9.5, 3.8)
    panels = figure.subplots(1, 2, sharey=True)
    for panel, (split, heading) in zip(panels, _TESTS.items(), strict=True):
        for place, (places, line) in enumerate(lines.items()):
            points, style = [curve.summary(split) for curve in line.values()], line_style(place)
            means, errors = [p.mean for p in points], [p.error for p in points]
            at = [patients + 2 * dodge(place, len(lines)) for patients in line]
            panel.errorbar(at, means, errors, label=f"{places} agent-locations", **style)
            for patients, curve in line.items():
                if split in curve.stated:
                    draw_stated(panel, patients + 1.5, curve.stated[split], style["color"])
        panel.set_xticks(sorted({patients for line in lines.values() for patients in line}))
        panel.set(title=heading, xlabel="patients per agent-location", xlim=(0, None))
        _error_axis(panel)
        panel.label_outer()
    panels[0].set_ylim(bottom=0)
    if lines:
        entries = list(zip(*panels[0].get_legend_handles_labels(), strict=True))
        entries += stated_entries([stated for c in curves for stated in c.stated.values()])
        legend_below(figure, entries, seeds_in_words([curve for curve in curves if curve.runs]))
    figure.suptitle(title)
    return figure


def draw_bars(title: str, curves: Sequence[Curve]) -> Figure:
    """A row for each line: its mean error as a bar, and each seed's as a dot.

    The mean is written before the bar, where it cannot be taken for the value of a mark.
    """
    figure = new_figure(11, 1.5 + 0.42 * len(curves))
    splits = {"train": "training set", **_TESTS}
    panels = figure.subplots(1, len(splits), sharex=True, sharey=True)
    for panel, (split, heading) in zip(panels, splits.items(), strict=True):
        for row, curve in enumerate(curves):
            seeds = [run.by_split()[split][0].value for run in curve.runs]
            words = [f"{len(curve.diverged)} diverged"] if curve.diverged else []
            if seeds:
                mean = curve.summary(split).mean
                panel.barh(row, mean, 0.7, color=colour_of(curve.runs[0].config))
                panel.plot(seeds, [row] * len(seeds), **_SEED)
                words.insert(0, f"{mean:.1%}")
                relaxed = [1 - run.by_split()[split][1].value for run in curve.runs]
                panel.plot(summarize(relaxed).mean, row, **_WINNER_TAKE_K)
            if stated := curve.stated.get(split):
                draw_stated(panel, row - _ABOVE_SEEDS, stated, "white", across=True)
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
    entries = [
        (Line2D([], [], **_SEED), "one seed"),
        (Line2D([], [], **shorter), "winner-take-k error"),
    ]
    marks = stated_entries([stated for curve in curves for stated in curve.stated.values()])
    entries += [(mark, "the paper's ratio, times our Leabra's error") for mark, _ in marks]
    legend_below(figure, entries, "Bars, and the numbers before them, are means over the seeds")
    figure.suptitle(title)
    return figure


def _row_label(curve: Curve) -> str:
    return curve.label if curve.learned else f"{curve.label}\n(under-trained)"


def _error_axis(panel: Axes) -> None:
    panel.set_ylabel("error")
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.grid(axis="y", alpha=0.25)
    panel.set_axisbelow(True)
    panel.spines[["top", "right"]].set_visible(False)
