"""Experiments that go past the paper: far tests, warps, other codes, and I-RAVEN-X."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gridood.report import drawing
from gridood.report.claims import Claim, Lowest
from gridood.report.curves import Curve, Summary, shared_regions
from gridood.report.plans import FigurePlan, Line, Plot
from gridood.studies.relations.figures.lines import DPP, SCOPES
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.foils import FOILS
from gridood.tasks.problems import UNIFORM

VOTE, EXACT = "band voting", "exact read-out"
_ANALOGY = ("translation", "scale")
_FAR: dict[str, Any] = {"regions": 1, "shift": "1e9", "scale": "1000", "spread": 10**9}
# Every band is a further pass over each problem.
_OVERRIDES: dict[str, dict[str, Any]] = {
    "smoke": {"regions": 1, "test_problems": 20, "validation_problems": 20, "gate_steps": 20},
    "quick": {"test_problems": 10_000, "validation_problems": 2000, "validate_every": 1000},
    "paper": {},
}
OURS, NOISY = "grid bands that vote", "10 confounders, and values as distributions"
_RAW: dict[str, Any] = {"code": "raw", "method": "none", "readout": "coordinates"}
_NOISE: dict[str, Any] = {"confounders": 1, "test_confounders": 10, "ranges": "50,1000"}
_SOURCE = "Our own claim"


def _at_least(target: float, line: str, splits: tuple[str, ...], what: str) -> Claim:
    return Claim(what, Lowest(line, splits), target, style=".2%", source=_SOURCE)


def extension_plans(budget: str) -> dict[str, FigurePlan]:
    """By the name that `gridood reproduce` takes."""

    def line(label: str, task: str = "analogy", **settings: Any) -> Line:
        settings = _OVERRIDES[budget] | settings
        return Line(label, (RelationsSpec(task=task, budget=budget, **settings),))

    def light(label: str, task: str = "analogy", **settings: Any) -> Line:
        """With the sizes of the light LSTM, whatever its reasoner."""
        sizes = SCOPES[budget].light.get("lstm", {})
        return line(label, task, **{**sizes, **_OVERRIDES[budget], **settings})

    main, other = SCOPES[budget].main_seeds, SCOPES[budget].other_seeds
    far, near = {**_FAR, "foils": "all"}, {"foils": "uniform,near"}
    # The light LSTM leaves some seeds under 98% on validation in three dimensions.
    wider: dict[str, Any] = {}
    if budget == "quick":
        wider = {"hidden_size": 160, "batch_size": 128}
        far["test_problems"] = 2000
    return {
        "beyond-far": FigurePlan(
            "Analogies up to a billion away, trained on [0, 99]²",
            (
                line(DPP, **far),
                line(VOTE, readout="vote", **far),
                line(EXACT, readout="exact", **far),
                line("raw, MLP", reasoner="mlp", **_RAW, **far),
                line("raw, linear", reasoner="linear", **_RAW, **far),
            ),
            main,
            (
                _at_least(
                    0.999,
                    VOTE,
                    _with_foils(*_ANALOGY),
                    "Band voting is right a billion away, whatever the foils",
                ),
                _at_least(
                    0.999,
                    EXACT,
                    (*_ANALOGY, "spread"),
                    "The exact read-out is right for points up to 10⁹",
                ),
            ),
            caption="Ways of reading out an answer are tested far past the paper's regions.",
            plot=Plot(
                draw_tests,
                "Each cell is the score in the farthest region, against one kind of wrong choice. "
                "The last row is what a simple rule scores from the choices alone, where they "
                "give clues.",
            ),
        ),
        "beyond-multiplication": FigurePlan(
            "Multiplication through a warp",
            (
                light(DPP, "arithmetic", **near),
                light(VOTE, "arithmetic", warp="auto", readout="vote", **near),
            ),
            main,
            (
                _at_least(
                    0.99,
                    VOTE,
                    ("multiplication", "multiplication/near"),
                    "With a log warp, band voting multiplies, against near foils too",
                ),
            ),
            caption="A logarithmic warp of the inputs turns products into sums. Near foils are "
            "wrong choices that lie next to the answer.",
        ),
        "beyond-arithmetic": FigurePlan(
            "Exact sums up to 10⁹ and products up to 10⁶",
            (light(EXACT, "arithmetic", warp="auto", readout="exact", shift="1e9", scale="9999"),),
            main,
            (
                _at_least(0.999, EXACT, ("addition",), "Sums up to 10⁹ are exact"),
                _at_least(
                    0.99,
                    EXACT,
                    ("multiplication",),
                    "With a log warp, products up to 10⁶ are exact",
                ),
            ),
            caption="The network gives coordinates, and only an exact answer counts.",
        ),
        "beyond-rotation": FigurePlan(
            "Rotation with scaling, out to 10 times the radii",
            (
                light(DPP, "rotation", **near),
                light(VOTE, "rotation", warp="auto", readout="vote", **near),
            ),
            main,
            (
                _at_least(
                    0.95,
                    VOTE,
                    ("radius",),
                    "With a log-polar warp, band voting solves rotation against uniform foils",
                ),
            ),
            caption="The relation turns and stretches points about the origin, which a log-polar "
            "warp makes a translation.",
        ),
        "beyond-3d": FigurePlan(
            "Analogy in 3 dimensions",
            (light(VOTE, dimensions=3, readout="vote", finer_bands=2, **wider),),
            main,
            (_at_least(0.98, VOTE, _ANALOGY, "Band voting solves analogies in three dimensions"),),
            caption="The analogy task, for points in a cube.",
        ),
        "beyond-dimensions": FigurePlan(
            "DPP-A in other dimensions",
            tuple(light(f"{count}-D", dimensions=count) for count in (1, 3, 4)),
            other,
            caption="The analogy task, for points with one, three or four coordinates.",
        ),
        "beyond-learned": FigurePlan(
            "Learned codes with DPP attention",
            (light("by gradient", code="learned"), light("from place cells", code="place-learned")),
            main,
            tuple(
                _at_least(0.95, label, _ANALOGY, f"A code learned {label} generalises")
                for label in ("by gradient", "from place cells")
            ),
            caption="The code is learned from the training region, and not built by hand.",
        ),
        "beyond-codes": FigurePlan(
            "Other codes, and baselines from outside the paper",
            (
                light("greedy MAP's band", method="greedy"),
                light("greedy MAP's cells", method="greedy-cells"),
                light("band cells", code="band"),
                light("place cells", code="place"),
                light("sinusoids", code="sinusoid"),
                light("Fourier features", code="fourier"),
                light("raw, MLP", reasoner="mlp", **_RAW),
                line("raw, linear", reasoner="linear", **_RAW),
            ),
            other,
            caption="Other codes of position, and other ways to select among their cells.",
        ),
    }


def _with_foils(*kinds: str) -> tuple[str, ...]:
    return tuple(
        kind if foils == UNIFORM else f"{kind}/{foils}" for kind in kinds for foils in FOILS
    )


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
    labels = list(drawing.legend_labels(curves))
    blind = {
        split: next(filter(None, (curve.blind(split, ks[-1]) for curve in curves)), None)
        for split, ks in regions.items()
    }
    if any(blind.values()):
        labels.append(drawing.BLIND_LABEL)
    figure = drawing.new_figure(2.4 + 3 * len(kinds), 1.4 + 0.5 * len(labels))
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
    label = f"accuracy,\n{drawing.seeds_in_words(curves)}"
    figure.colorbar(cells, ax=panels, format=PercentFormatter(1), label=label, pad=0.015)
    figure.suptitle(title)
    return figure


def _number(text: str) -> str:
    """A setting such as 1e9 in full. One with a value for each axis stays as it is."""
    return f"{float(text):,.0f}" if text and "," not in text else text


class Published(NamedTuple):
    credit: str
    by_range: dict[int, float]


# We have these at second hand, and have not checked them against the paper's table.
_PUBLISHED_CLEAN = (
    Published("ARLC, programmed (Hersche et al., 2024)", {50: 1.0, 100: 1.0, 1000: 0.997}),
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
    def line(label: str, can_learn: bool = True, **settings: Any) -> Line:
        spec = RelationsSpec(task="raven", budget=budget, **settings)
        return Line(label, (spec,), can_learn=can_learn)

    # It takes longer to tell a rule that moves values about from no rule at all.
    longer = 2 * RelationsSpec(task="raven", budget=budget).steps
    # The controls' losses, gain and band were chosen on validation at range 50, as ours were.
    seeds = SCOPES[budget].main_seeds
    return {
        "raven-ranges": FigurePlan(
            "I-RAVEN-X: trained at range 50, and tested at others",
            (line(OURS),),
            seeds,
            (_beats(0.95, OURS, "At every range it beats the learned ARLC's 95.0% at range 50"),),
            caption="A network learns puzzles whose values lie below 50, and is tested on puzzles "
            "with larger values. Arithmetic is the hardest rule, so it is also scored alone. The "
            "published scores are second-hand, and are on other puzzles of the same kind.",
            plot=Plot(partial(draw_ranges, published=_PUBLISHED_CLEAN)),
        ),
        "raven-controls": FigurePlan(
            "I-RAVEN-X: simpler inputs to the same reasoner",
            (
                line(OURS),
                # Every band then ties, so that their DPP scores decide nothing.
                line("no DPP attention", band_tolerance=0.99),
                line("no reference band", reference_band=False),
                line("raw values", **_RAW, absolute_error=True),
                line(
                    "raw values, scaled by the largest", **_RAW, absolute_error=True, rescale=True
                ),
                line("all bands at once", method="none", voting=False, input_gain=16),
                line("one band, no voting", method="fixed-band", fixed_band=5, voting=False),
                # The first is solved exactly, and the second is shown nothing to learn from.
                line("a linear model", can_learn=False, reasoner="linear", **_RAW),
                line("the choices alone", can_learn=False, hide_context=True, readout="choice"),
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
    figure, ranges = drawing.new_figure(10, 3.7), curves[0].regions["range"]
    styles = [drawing.line_style(place) for place in range(len(curves))]
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    for panel, (split, heading) in zip(panels, _PANELS.items(), strict=True):
        for place, (curve, style) in enumerate(zip(curves, styles, strict=True)):
            if split in curve.regions:
                points = [curve.summary(split, k) for k in ranges]
                at = [k * 2 ** drawing.dodge(place, len(curves)) for k in ranges]
                drawing.draw_means(
                    panel, at, points, elinewidth=0.8, zorder=3 - place / 10, **style
                )
        drawing.draw_metric_axis(panel, curves[0].runs[0], split)
        drawing.draw_region_axis(panel, curves[0].runs[0], ranges)
        drawing.shade_regions(panel, curves[0].repeats_training("range"), curves[0].runs[0])
        panel.set_title(heading)
        panel.label_outer()

    entries = drawing.line_entries(drawing.legend_labels(curves), styles)
    for (credit, by_range), marker in zip(published, "s^v", strict=False):
        hollow = {"marker": marker, "color": "#444", "mfc": "white", "ms": 5, "lw": 0.8}
        entries.append((panels[0].plot(*zip(*by_range.items(), strict=True), **hollow)[0], credit))
    drawing.legend_below(
        figure, entries + drawing.baseline_entries(figure), drawing.seeds_in_words(curves)
    )
    figure.suptitle(title)
    return figure
