"""The picture of one run: its band scores, its learning curve and its test regions."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gridood.report.style import (
    colour_of,
    draw_band_scores,
    draw_metric_axis,
    literal_text,
    new_figure,
    png,
)
from gridood.runs.results import Result, Score


@literal_text
def draw_run(result: Result) -> Figure:
    regions = {
        name: scores for name, scores in result.by_split().items() if scores[0].k is not None
    }
    panels = bool(result.band_scores) + 1 + len(regions)
    figure = new_figure(3.3 * max(panels, 2), 3.5)
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)

    if result.band_scores:
        draw_band_scores(axes.pop(0), result.band_scores, result.bands)
    learning, *tests = axes
    _draw_learning(learning, result)
    for panel, scores in zip(tests, regions.values(), strict=True):
        _draw_regions(panel, scores, colour_of(result.config))
        panel.sharey(learning)
    if result.scores:
        for panel in axes:
            draw_metric_axis(panel, result)
        learning.legend(frameon=False, loc="best")
    else:
        learning.set_title(f"validation: diverged by step {result.diverged_step}")

    config = result.config
    figure.suptitle(
        f"{config['task']}: method {config['method']}, {config['reasoner']}, "
        f"{config['budget']} budget, seed {result.seed}"
    )
    return figure


def run_png(result: Result) -> bytes:
    return png(draw_run(result))


def _draw_learning(panel: Axes, result: Result) -> None:
    steps, values = [v.step for v in result.history], [v.value for v in result.history]
    panel.plot(steps, values, color=colour_of(result.config), marker=".")
    kept = [v for v in result.history if v.step == result.best_step]
    panel.plot([v.step for v in kept], [v.value for v in kept], "k*", ms=9, label="weights kept")
    panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    panel.set(title="validation", xlabel="training step", xlim=(0, None))


def _draw_regions(panel: Axes, scores: list[Score], colour: str) -> None:
    regions, values = [score.k or 0 for score in scores], [score.value for score in scores]
    panel.plot(regions, values, color=colour, marker="o")
    style = ".1%" if scores[0].metric == "accuracy" else ".3g"
    span = f"{min(values):{style}} to {max(values):{style}}"
    panel.set(title=f"{scores[0].split}: {span}", xlabel="test region K", xticks=regions)
