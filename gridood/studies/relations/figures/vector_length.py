"""Every method against the length of the vector from A to B, which the paper does not give."""

from collections.abc import Sequence
from dataclasses import replace

from matplotlib.figure import Figure

from gridood.report import drawing
from gridood.report.claims import UNDER_TRAINED
from gridood.report.curves import Curve, Summary, summarize
from gridood.report.plans import FigurePlan, Line, Plot
from gridood.runs.spec import stored_spec
from gridood.studies.relations.figures.lines import DPP, NONE, Lines
from gridood.studies.relations.figures.paper import (
    baseline_claims,
    one_step_claims,
    paper_plan,
    unattended_grid,
)
from gridood.tasks.blind import nearest_accuracy
from gridood.tasks.problems import Split

_ONE_STEP, _UNSTANDARDISED = "one-step DPP-A", "no attention or standardising"
_WITHIN_BANDS = "one-step DPP-A within bands"
_NEAREST = "blind: the choice nearest to C"
_BOUND = ", within ±"


def length_plan(lines: Lines) -> FigurePlan:
    plotted = []
    for length in (*lines.scope.vector_lengths, 0):
        for line in _methods(lines.with_settings(max_vector_length=length) if length else lines):
            label = f"{line.label}{_BOUND}{length}" if length else line.label
            plotted.append(replace(line, label=label))
    plan = paper_plan(
        "Analogy: the length of the vector from A to B (not in the paper)",
        plotted,
        lines.scope.other_seeds,
        caption="The paper does not say how long its vectors are. Elsewhere we draw A and B "
        "independently, so that any length can occur. Here each network is trained and tested "
        "with one bound on the length, and the paper's claims about baselines are judged at each.",
        claims=(
            *baseline_claims(),
            *unattended_grid(NONE),
            *unattended_grid(_UNSTANDARDISED, "Without attention or standardising"),
            *one_step_claims(_ONE_STEP, "One-step DPP-A"),
            *one_step_claims(_WITHIN_BANDS, "One-step DPP-A within bands"),
        ),
    )
    how_to_read = (
        "Each point is the mean over the test regions outside the training range. The blind rule "
        "ignores A and B, and needs no training."
    )
    return replace(plan, plot=Plot(draw_lengths, how_to_read))


def _methods(lines: Lines) -> tuple[Line, ...]:
    return (
        lines.line(DPP, "dpp"),
        *lines.ungated_baselines(),
        lines.l1(),
        lines.line(_ONE_STEP, "one-step", penalty_weight=lines.scope.dpp_weights[:1]),
        lines.line(_WITHIN_BANDS, "one-step-bands", penalty_weight=lines.scope.dpp_weights[:1]),
        lines.line("attention across bands (transformer)", "band-attention", "transformer"),
        lines.line(_UNSTANDARDISED, "none", standardize=[False]),
    )


def draw_lengths(title: str, curves: Sequence[Curve]) -> Figure:
    by_method: dict[str, list[Curve]] = {}
    for curve in curves:
        by_method.setdefault(curve.label.partition(_BOUND)[0], []).append(curve)
    by_length = {_length(curve): curve for curve in sorted(curves, key=_length)}
    places = {length: place for place, length in enumerate(by_length)}
    styles = drawing.line_styles([own[0] for own in by_method.values()])
    nearest = drawing.BLIND_STYLE | {"label": _NEAREST, "linewidth": 2}

    figure = drawing.new_figure(9, 3.9)
    panels = figure.subplots(1, 2, sharey=True)
    for panel, split in zip(panels, ("translation", "scale"), strict=True):
        for place, (own, style) in enumerate(zip(by_method.values(), styles, strict=True)):
            at = [places[_length(c)] + drawing.dodge(place, len(styles), 0.2) for c in own]
            points = [c.outside_training(split) or c.summary(split) for c in own]
            drawing.draw_means(panel, at, points, **style)
        blind = [_nearest_to_c(curve, split).mean for curve in by_length.values()]
        (blind_line,) = panel.plot(list(places.values()), blind, **nearest)
        drawing.draw_metric_axis(panel, curves[0].runs[0])
        panel.set_xticks(range(len(places)), map(_bound_in_words, by_length.values()))
        panel.set(title=split, xlabel="B − A on each axis")
        panel.label_outer()

    labels = (
        f"{name} ({UNDER_TRAINED})" if any(curve.under_trained for curve in own) else name
        for name, own in by_method.items()
    )
    entries = [*drawing.line_entries(labels, styles), (blind_line, _NEAREST)]
    if stated := next((c.stated.get("translation") for c in by_method.get(NONE, ())), None):
        level = panels[0].axhline(stated[0], color="black", linewidth=0.8, zorder=1)
        entries.append((level, f"the paper's value with {NONE}"))
    entries += drawing.baseline_entries(figure)
    seeds = drawing.seeds_in_words(curves)
    if len(counts := {len(curve.runs) for curve in curves}) > 1:
        seeds = f"means of {min(counts)} to {max(counts)} seeds"
    drawing.legend_below(figure, entries, seeds)
    figure.suptitle(title)
    return figure


def _length(curve: Curve) -> int:
    return curve.spec.max_vector_length or curve.spec.region_size


def _bound_in_words(curve: Curve) -> str:
    return f"within ±{length}" if (length := curve.spec.max_vector_length) else "any"


def _nearest_to_c(curve: Curve, split: str) -> Summary:
    """In the farthest region. Moving or stretching a problem does not change what is nearest."""
    farthest = Split(split, curve.regions[split][-1])
    specs = [stored_spec(run.config) for run in curve.runs]
    return summarize(
        [nearest_accuracy(spec.parts.task.build(), farthest, spec.test_problems) for spec in specs]
    )
