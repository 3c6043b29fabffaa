"""The picture of one run: its band scores, its learning curve and its test regions."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gridood.report import drawing
from gridood.report.palette import BLUE, MUTED
from gridood.report.presenter import Presenter, presenter_of
from gridood.runs.results import Result, Score


@drawing.literal_text
def draw_run(result: Result) -> Figure:
    run = presenter_of(result)
    regions = {
        name: scores for name, scores in result.by_split().items() if scores[0].k is not None
    }
    files = [s for s in result.scores if s.split in result.details.get("test_files", {})]
    panels = bool(result.band_scores) + 1 + len(regions) + bool(files)
    figure = drawing.new_figure(3.3 * max(panels, 2), 3.5)
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)

    if result.band_scores:
        names = result.details.get("band_names")
        draw_band_scores(axes.pop(0), result.band_scores, result.bands, names, run.shared_bands)
    learning, *tests = axes
    if files:
        _draw_files(tests[-1], run, files)
        tests.pop().sharey(learning)
    _draw_learning(learning, result)
    for panel, scores in zip(tests, regions.values(), strict=True):
        _draw_regions(panel, run, scores)
        panel.sharey(learning)
    if result.scores:
        for panel, split in zip(axes, ("", *regions, ""), strict=False):
            drawing.draw_metric_axis(panel, result, split)
        if files:  # Each file has its own chance.
            for line in axes[-1].get_lines():
                line.remove()
        learning.legend(frameon=False, loc="best")
    else:
        learning.set_title(f"validation: diverged by step {result.diverged_step}")

    config, flag = result.config, "" if run.under_trained_at is None else " (under-trained)"
    title = (
        f"{config['task']}: method {config['method']}, {config['reasoner']}, "
        f"{config['budget']} budget, seed {result.seed}"
        + "".join(f", with a {suffix}" for suffix in run.label_suffixes)
        + flag
    )
    figure.suptitle(drawing.legible(title))
    return drawing.with_fonts(figure)


def _draw_learning(panel: Axes, result: Result) -> None:
    steps, values = [v.step for v in result.history], [v.value for v in result.history]
    panel.plot(steps, values, color=drawing.colour_of(result.config), marker=".")
    kept = [v for v in result.history if v.step == result.best_step]
    panel.plot([v.step for v in kept], [v.value for v in kept], "k*", ms=9, label="weights kept")
    panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    panel.set(title="validation", xlabel="training step", xlim=(0, None))


def _draw_regions(panel: Axes, run: Presenter[Any], scores: list[Score]) -> None:
    result, blind = run.result, run.blind_scores
    regions, values = [score.k or 0 for score in scores], [score.value for score in scores]
    panel.plot(regions, values, color=drawing.colour_of(result.config), marker="o")
    style = ".1%" if scores[0].metric == "accuracy" else ".3g"
    outside = {score.k: score.value for score in scores if run.is_outside(score)}
    drawing.shade_regions(panel, [k for k in regions if k not in outside], result)
    spanned = outside.values() or values
    span = f"{min(spanned):{style}} to {max(spanned):{style}}"
    if clues := {k: blind[at] for k in regions if (at := (scores[0].split, k)) in blind}:
        lines = panel.plot(list(clues), list(clues.values()), **drawing.BLIND_STYLE)
        panel.legend(handles=lines, frameon=False, fontsize=8)
    # A longer title would run into the next panel's.
    gap = "\n" if len(scores[0].split) > 11 else " "
    panel.set(title=f"{drawing.legible(scores[0].split)}:{gap}{span}", xticks=regions)
    drawing.draw_region_axis(panel, result, regions)


def _draw_files(panel: Axes, run: Presenter[Any], scores: list[Score]) -> None:
    """A bar for each test file. One that overlaps the training data is hatched."""
    result = run.result
    facts = [result.details["test_files"][score.split] for score in scores]
    overlaps = [not run.is_outside(score) for score in scores]
    places, values = range(len(scores)), [score.value for score in scores]
    bars = panel.bar(places, values, 0.6, color=drawing.colour_of(result.config), edgecolor="white")
    for bar, overlap in zip(bars, overlaps, strict=True):
        bar.set_hatch("//" if overlap else "")
    style = ".1%" if scores[0].metric == "accuracy" else ".3g"
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    labels = [f"{value:{style}}" for value in values]
    panel.bar_label(bars, labels, label_type="center", fontsize=8, bbox=box)
    if scores[0].metric == "accuracy" and run.chance:
        chances = [1 / file["choices"] for file in facts]
        starts, ends = ([place + half for place in places] for half in (-0.5, 0.5))
        panel.hlines(chances, starts, ends, MUTED, "dashed")
    names = [textwrap.fill(drawing.legible(score.split), 18, max_lines=3) for score in scores]
    panel.set_xticks(places, names, rotation=0 if len(scores) < 3 else 45, fontsize=8)
    panel.set_title("test files")
    if any(overlaps):
        panel.set_xlabel("hatched: overlaps the training data")


def draw_band_scores(
    panel: Axes,
    scores: list[float],
    chosen: list[int],
    labels: list[str] | None = None,
    shared: Sequence[int] = (),
) -> None:
    """The `shared` bands, which one reasoner serves, are marked in place of the chosen ones."""
    chosen, labels = list(shared) or chosen, list(map(drawing.legible, labels or ()))
    bands = range(len(scores))
    panel.bar(bands, scores, color=[BLUE if band in chosen else MUTED for band in bands])
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    names = ", ".join(labels[band] if labels else str(band) for band in chosen)
    if labels:
        panel.set_xticks(bands, labels, rotation=45, ha="right", rotation_mode="anchor")
    title = f"bands {shared[0]} to {shared[-1]} share one reasoner" if shared else ""
    panel.set(title=title or f"band {names} chosen", xlabel="band", ylabel="gated log-det")
