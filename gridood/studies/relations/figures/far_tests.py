"""Lines compared in their farthest regions, by kind of test and by foil policy."""

import math
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gridood.report.curves import Curve, Summary, shared_regions
from gridood.report.lines import legend_label, seeds_in_words
from gridood.report.style import BLIND_STYLE, new_figure


def draw_tests(title: str, curves: Sequence[Curve]) -> Figure:
    """A shaded table for each kind of test: a row for each line, a column for each policy."""
    regions, config = shared_regions(curves), curves[0].runs[0].config
    kinds: dict[str, list[str]] = {}
    for split in regions:
        kinds.setdefault(split.partition("/")[0], []).append(split)
    headings = {
        "translation": f"shifted by {_number(config['shift'])}",
        "scale": f"scaled by {_number(config['scale'])}",
        "spread": f"anywhere below {config['spread']:,}",
    }
    labels = [legend_label(curve, curves) for curve in curves]
    blind = {
        split: next(filter(None, (curve.blind(split, ks[-1]) for curve in curves)), None)
        for split, ks in regions.items()
    }
    if any(blind.values()):
        labels.append(BLIND_STYLE["label"])
    figure = new_figure(2.4 + 3 * len(kinds), 1.4 + 0.5 * len(labels))
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    for panel, (kind, splits) in zip(panels, kinds.items(), strict=True):
        scores = [[c.summary(split, regions[split][-1]) for split in splits] for c in curves]
        if any(blind.values()):
            scores.append([blind[split] or Summary(math.nan, math.nan) for split in splits])
        means = [[score.mean for score in row] for row in scores]
        cells = panel.pcolormesh(means, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
        for row, of_line in enumerate(scores):
            for column, score in enumerate(of_line):
                text = "" if math.isnan(score.mean) else f"{score:.2%}".replace(" ±", "\n±")
                colour = "white" if score.mean > 0.6 else "black"
                at = column + 0.5, row + 0.5
                panel.text(*at, text, color=colour, ha="center", va="center", fontsize=8.5)
        policies = [split.partition("/")[2] or "uniform" for split in splits]
        panel.set_xticks([column + 0.5 for column in range(len(splits))], policies)
        panel.set_title(headings.get(kind, kind), fontsize=11)
        panel.set_xlabel("foils")
        panel.spines[:].set_visible(False)
        panel.tick_params(length=0)
    panels[0].set_yticks([row + 0.5 for row in range(len(labels))], labels)
    panels[0].invert_yaxis()
    label = f"accuracy,\n{seeds_in_words(curves)}"
    figure.colorbar(cells, ax=panels, format=PercentFormatter(1), label=label, pad=0.015)
    figure.suptitle(title)
    return figure


def _number(text: str) -> str:
    """A setting such as 1e9 in full. One with a value for each axis stays as it is."""
    return f"{float(text):,.0f}" if text and "," not in text else text
