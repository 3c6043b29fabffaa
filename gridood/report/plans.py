"""What a figure is made of, which runs that comes to, and what those runs say of its claims."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from gridood._runtime.text import listed
from gridood.report.claims import (
    HELD,
    NOT_HELD,
    NOT_RUN,
    UNDER_TRAINED,
    Claim,
    Evidence,
    Highest,
    Lowest,
    Mean,
    Times,
    Verdict,
)
from gridood.report.curves import Curve, shared_regions
from gridood.report.plots import draw_comparison
from gridood.runs.results import Result
from gridood.runs.spec import Spec
from gridood.sweeps.store import condition_of

# Its runs prove the wiring and learn nothing.
_BUDGET_WITHOUT_VERDICTS = "smoke"


@dataclass(frozen=True)
class Line:
    """One line of a plot. Of several candidates, the one that validates best is drawn."""

    label: str
    candidates: tuple[Spec[Any], ...]
    symbols: Mapping[str, str] = field(default_factory=dict, compare=False)  # for settings
    can_learn: bool = True  # False for a control that no amount of training could make fit


@dataclass(frozen=True)
class Plot:
    """A way to draw the lines of a figure."""

    draw: Callable[[str, Sequence[Curve]], Figure]  # from the title, and a curve for each line
    how_to_read: str = ""  # ends the caption
    shows_diverged: bool = False  # If not, it is given only the lines that have scores.


COMPARISON = Plot(
    draw_comparison,
    "The shaded part of each panel is the training region. Lines are shifted a little sideways so "
    "that none hides another.",
)


@dataclass(frozen=True)
class FigurePlan:
    """All that defines a figure. `gridood.studies.catalogue` lists them."""

    title: str
    lines: tuple[Line, ...]
    seeds: int  # every candidate is run with the seeds from 0 up to this
    claims: tuple[Claim, ...] = ()
    caption: str = ""  # what the experiment is
    plot: Plot = field(default=COMPARISON, compare=False)


def conditions_in(plans: Iterable[FigurePlan]) -> set[str]:
    return {condition_of(spec) for plan in plans for line in plan.lines for spec in line.candidates}


def runs_needed(plans: Iterable[FigurePlan], seeds: int | None = None) -> list[Spec[Any]]:
    """Each run of the plans once. A study's own method comes first, and then the lower seeds."""
    specs = dict.fromkeys(
        candidate.replace(seed=seed)
        for plan in plans
        for line in plan.lines
        for candidate in line.candidates
        for seed in range(seeds or plan.seeds)
    )
    return sorted(specs, key=lambda spec: (spec.label_parts[-1] in spec.identity, spec.seed))


def find_curves(plan: FigurePlan, runs: Mapping[Spec[Any], Result]) -> list[Curve]:
    """A curve for each line that has a finished run."""
    by_seed: dict[str, dict[int, Result]] = {}
    for spec, result in runs.items():
        by_seed.setdefault(condition_of(spec), {})[spec.seed] = result
    curves = [curve for line in plan.lines if (curve := _curve(line, plan.seeds, by_seed))]
    return [replace(curve, stated=_stated(plan, curve.label, curves)) for curve in curves]


def _stated(
    plan: FigurePlan, label: str, curves: Sequence[Curve]
) -> dict[str, tuple[float, float]]:
    """Where the paper's numbers put the line. A ratio to another line is applied to ours."""
    stated = {}
    for claim in plan.claims:
        quantity = claim.quantity
        if not claim.stated or quantity.line != label:
            continue
        rivals = [c for c in curves if c.runs and c.label in quantity.lines[1:]]
        for split in quantity.splits:
            if _is_a_score(claim):
                stated[split] = claim.stated
            elif isinstance(quantity, Times) and rivals:
                base = max(rival.summary(split).mean for rival in rivals)
                stated[split] = (base * claim.stated[0], base * claim.stated[1])
    return stated


def _is_a_score(claim: Claim) -> bool:
    """As against a gap or a ratio."""
    return isinstance(claim.quantity, Mean | Lowest | Highest)


def _curve(line: Line, seeds: int, by_seed: Mapping[str, Mapping[int, Result]]) -> Curve | None:
    started = {spec: runs for spec in line.candidates if (runs := by_seed.get(condition_of(spec)))}
    if not started:
        return None
    # Candidates are compared on the same seeds, and on their validation scores alone.
    shared = set.intersection(*map(set, started.values()))

    def merit(spec: Spec[Any]) -> float:
        runs = [started[spec][seed] for seed in shared or started[spec]]
        if not all(run.scores for run in runs):
            return -math.inf
        scores = [run.by_split()["validation"][0] for run in runs]
        return fmean(
            score.value if score.metric == "accuracy" else -score.value for score in scores
        )

    best = max(started, key=merit)
    choice = ", ".join(
        f"{line.symbols.get(name, name)} = {value}"
        for name, value in best.config.items()
        if any(getattr(other, name) != value for other in line.candidates)
    )
    return Curve(
        label=line.label,
        runs=tuple(result for _, result in sorted(started[best].items()) if result.scores),
        diverged=tuple(result for _, result in sorted(started[best].items()) if not result.scores),
        choice=choice and f"{choice}, best of {len(started)} on validation",
        finished=sum(seed in done for done in started.values() for seed in range(seeds)),
        planned=seeds * len(line.candidates),
        can_learn=line.can_learn,
    )


def judge_figure(plan: FigurePlan, curves: Sequence[Curve], budget: str) -> list[Verdict]:
    return [_judge_curves(claim, curves, budget) for claim in plan.claims]


def judge(claim: Claim, evidence: Evidence, budget: str) -> Verdict:
    test = f"{claim.quantity.describe()} must be {claim.range_in_words()}"
    unjudged = Verdict(claim.statement, test, NOT_RUN, source=claim.source)
    if budget == _BUDGET_WITHOUT_VERDICTS:
        return replace(unjudged, note="The smoke budget only tests the wiring.")
    if missing := [line for line in claim.quantity.lines if line not in evidence]:
        return replace(unjudged, note=f"Runs are missing for {listed(missing)}.")
    value = claim.quantity.value(evidence)
    if claim.holds(value):
        return replace(unjudged, status=HELD, ours=claim.show(value))
    note = f"Ours is {'higher' if value > claim.high else 'lower'} than the claim allows."
    return replace(unjudged, status=NOT_HELD, ours=claim.show(value), note=note)


def _judge_curves(claim: Claim, curves: Sequence[Curve], budget: str) -> Verdict:
    # Only finished lines count, and only in the regions that all of the claim's lines share.
    used = [c for c in curves if c.label in claim.quantity.lines and c.finished == c.planned]
    whole = [curve for curve in used if not curve.diverged]
    regions = {"train": [], **shared_regions(whole)}
    outside = {
        split: [k for k in ks if k not in whole[0].repeats_training(split)]
        for split, ks in regions.items()
    }
    is_mean = not isinstance(claim.quantity, Lowest | Highest)
    evidence = _evidence(whole, outside if is_mean and not claim.stated else regions)
    verdict = judge(claim, evidence, budget)
    if diverged := [curve.label for curve in used if curve.diverged]:
        return replace(verdict, note=f"Training diverged for {listed(diverged)}.")
    if verdict.status == NOT_RUN:
        return verdict

    if unlearned := _unlearned(claim, whole):
        note = f"The training set's {whole[0].metric} is {listed(unlearned)}."
        verdict = replace(verdict, status=UNDER_TRAINED, note=note)
    notes, value = [verdict.note], claim.quantity.value(evidence)
    if verdict.status == NOT_HELD and claim.stated and _is_a_score(claim):
        better = (value > claim.high) == (whole[0].metric == "accuracy")
        notes.append(f"That is a {'better' if better else 'worse'} score than the paper's.")

    if is_mean and claim.stated and any(outside[s] != regions[s] for s in claim.quantity.splits):
        without = claim.quantity.value(_evidence(whole, outside))
        notes.append(
            "This includes scale 1, as the paper's text does, though its tests probably leave it "
            f"out. It is {claim.show(without)} without it."
        )
        if not unlearned and claim.holds(without) != claim.holds(value):
            notes.append(f"The claim would then {'hold' if claim.holds(without) else 'not hold'}.")
    return replace(verdict, note=" ".join(filter(None, (*notes, claim.caveat))))


def _unlearned(claim: Claim, curves: Sequence[Curve]) -> list[str]:
    """The worst training score of each line that did not learn what the claim is about."""
    found = []
    tests = [split for split in claim.quantity.splits if split != "train"]
    for curve in curves:
        if failed := [test for test in tests if not curve.learned_for(test)]:
            scores = [curve.before_test("train", test).mean for test in failed]
            worst = min(scores) if curve.metric == "accuracy" else max(scores)
            pooled = " (pooled)" if curve.is_pooled(failed[0]) else ""
            found.append(f"{worst:{curve.style}}{pooled} for “{curve.label}”")
    return found


def _evidence(curves: Sequence[Curve], regions: Mapping[str, Sequence[int]]) -> Evidence:
    return {
        curve.label: {
            split: [curve.summary(split, k).mean for k in ks] or [curve.summary(split).mean]
            for split, ks in regions.items()
        }
        for curve in curves
    }
