"""The figures of I-RAVEN-X: our model, its controls, and the noisy variant."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gridood.report.canvas import new_figure
from gridood.report.claims import Claim, Lowest
from gridood.report.curves import Curve
from gridood.report.palette import MUTED
from gridood.report.plans import FigurePlan, Line, Plot
from gridood.report.style import (
    dodge,
    draw_metric_axis,
    draw_region_axis,
    legend_below,
    line_style,
    seeds_in_words,
    shade_regions,
)
from gridood.studies.relations.figures.recipes import SCOPES
from gridood.studies.relations.spec import RelationsSpec

OURS, NOISY = "DPP attention with voting", "10 confounders, and values as distributions"
_RAW: dict[str, Any] = {"code": "raw", "method": "none", "readout": "coordinates"}
_NOISE: dict[str, Any] = {"confounders": 1, "test_confounders": 10, "ranges": "50,1000"}
_SOURCE = "Our own claim"


class Published(NamedTuple):
    credit: str
    by_range: dict[int, float]


# We have these two at second hand, and have not checked them against the paper's table.
_PUBLISHED_CLEAN = (
    Published("ARLC, learned (Hersche et al., 2024)", {50: 0.950, 100: 0.950, 1000: 0.906}),
    Published("GPT-4 (Hersche et al., 2024)", {50: 0.822, 100: 0.796, 1000: 0.766}),
)
# From the abstract of arXiv:2503.11207.
_PUBLISHED_NOISY = (
    Published("ARLC (Camposampiero et al., 2025)", {1000: 0.880}),
    Published("DeepSeek R1 (Camposampiero et al., 2025)", {1000: 0.232}),
    Published("o3-mini (Camposampiero et al., 2025)", {1000: 0.170}),
)
_PANELS = {
    "range": "puzzles",
    "range/arithmetic": "arithmetic attributes alone",
    "range/exact": "the exact panel, with no choices",
}


def raven_plans(budget: str) -> dict[str, FigurePlan]:
    def line(label: str, **settings: Any) -> Line:
        return Line(label, (RelationsSpec(task="raven", budget=budget, **settings),))

    # It takes longer to tell a rule that moves values about from no rule at all.
    longer = 2 * RelationsSpec(task="raven", budget=budget).steps
    # The controls' losses, gain and band were chosen on validation at range 50, as ours were.
    seeds = SCOPES[budget].main_seeds
    return {
        "raven-ranges": FigurePlan(
            "I-RAVEN-X: trained at range 50, and tested at others",
            (line(OURS),),
            seeds,
            (_beats(0.95, OURS, "At every range it beats ARLC's 95.0% at its training range"),),
            caption="A network learns puzzles whose values lie below 50, and is tested on puzzles "
            "with larger values. Arithmetic is the hardest rule, so it is also scored alone.",
            plot=Plot(partial(draw_ranges, published=_PUBLISHED_CLEAN)),
        ),
        "raven-controls": FigurePlan(
            "I-RAVEN-X: simpler inputs to the same reasoner",
            (
                line(OURS),
                line("no reference band", reference_band=False),
                line("raw values", **_RAW, absolute_error=True),
                line(
                    "raw values, scaled by the largest", **_RAW, absolute_error=True, rescale=True
                ),
                line("all bands at once", method="none", voting=False, input_gain=16),
                line("one band, no voting", method="fixed-band", fixed_band=5, voting=False),
                line("a linear model", reasoner="linear", **_RAW),
                line("the choices alone", hide_context=True, readout="choice"),
            ),
            seeds,
            caption="Each control takes away part of the method. All but the linear model have "
            "the same LSTM and the same number of training steps.",
            plot=Plot(draw_ranges),
        ),
        "raven-noisy": FigurePlan(
            "I-RAVEN-X with confounders and uncertain values",
            (line(NOISY, **_NOISE, peak_probability=0.51, steps=longer),),
            seeds,
            (_beats(0.88, NOISY, "With noise it beats ARLC's 88.0%"),),
            caption="Each test panel has ten more attributes that follow no rule, and each value "
            "is a distribution over three neighbours.",
            plot=Plot(partial(draw_ranges, published=_PUBLISHED_NOISY)),
        ),
    }


def _beats(published: float, line: str, what: str) -> Claim:
    return Claim(what, Lowest(line, ("range",)), published, source=_SOURCE)


def draw_ranges(title: str, curves: Sequence[Curve], published: Sequence[Published] = ()) -> Figure:
    figure, ranges = new_figure(10, 3.7), curves[0].regions["range"]
    styles = [line_style(place) for place in range(len(curves))]
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    for panel, (split, heading) in zip(panels, _PANELS.items(), strict=True):
        for place, (curve, style) in enumerate(zip(curves, styles, strict=True)):
            if split in curve.regions:
                points = [curve.summary(split, k) for k in ranges]
                at = [k * 2 ** dodge(place, len(curves)) for k in ranges]
                means, errors = [p.mean for p in points], [p.error for p in points]
                panel.errorbar(at, means, errors, elinewidth=0.8, zorder=3 - place / 10, **style)
        draw_metric_axis(panel, curves[0].runs[0], split)
        draw_region_axis(panel, curves[0].runs[0], ranges)
        shade_regions(panel, curves[0].repeats_training("range"), curves[0].runs[0])
        panel.set_title(heading)
        panel.spines[["top", "right"]].set_visible(False)
        panel.label_outer()

    entries: list[tuple[Any, str]] = [
        (Line2D([], [], **style), curve.flagged_name)
        for curve, style in zip(curves, styles, strict=True)
    ]
    for (credit, by_range), marker in zip(published, "s^v", strict=False):
        hollow = {"marker": marker, "color": "#444", "mfc": "white", "ms": 5, "lw": 0.8}
        entries.append((panels[0].plot(*zip(*by_range.items(), strict=True), **hollow)[0], credit))
    entries.append((Line2D([], [], color=MUTED, linestyle="--"), "chance"))
    legend_below(figure, entries, seeds_in_words(curves))
    figure.suptitle(title)
    return figure
