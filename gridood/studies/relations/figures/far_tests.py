"""Lines compared in their farthest regions, by kind of test and by foil policy."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from gridood.report.curves import Curve, shared_regions
from gridood.report.style import colour_of, draw_metric_axis, new_figure


def draw_tests(title: str, curves: Sequence[Curve]) -> Figure:
    regions, config = shared_regions(curves), curves[0].runs[0].config
    kinds: dict[str, list[str]] = {}
    for split in regions:
        kinds.setdefault(split.partition("/")[0], []).append(split)
    headings = {
        "translation": f"shifted by {config['shift']}",
        "scale": f"scaled by {config['scale']}",
        "spread": f"points anywhere below {config['spread']:,}",
    }
    figure = new_figure(4 * len(kinds), 4.2)
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    width = 0.84 / len(curves)
    for panel, (kind, splits) in zip(panels, kinds.items(), strict=True):
        for place, curve in enumerate(curves):
            scores = [curve.summary(split, regions[split][-1]) for split in splits]
            bars = panel.bar(
                [group + (place + 0.5) * width - 0.42 for group in range(len(splits))],
                [score.mean for score in scores],
                width,
                yerr=[score.error for score in scores] if len(curve.runs) > 1 else None,
                color=colour_of(curve.runs[0].config),
                label=f"{curve.label} (n = {len(curve.runs)})",
            )
            labels = [f"{score.mean:.2%}" for score in scores]
            panel.bar_label(bars, labels, rotation=90, padding=2, fontsize=8)
        panel.set_xticks(range(len(splits)), [s.partition("/")[2] or "uniform" for s in splits])
        panel.set(title=headings.get(kind, kind), xlabel="foils")
        panel.spines[["top", "right"]].set_visible(False)
        draw_metric_axis(panel, curves[0].runs[0])
        panel.set(ylim=(0, 1.24), yticks=[step / 5 for step in range(6)])
        panel.label_outer()
    entries = panels[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=len(curves) + 1, frameon=False)
    figure.suptitle(title)
    return figure
