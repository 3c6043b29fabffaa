"""What the stored runs say about a figure: the lines to draw, and a verdict on each claim."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from gridood.report.claims import Claim, Evidence
from gridood.report.curves import Curve, shared_regions
from gridood.report.page import HELD, NOT_HELD, NOT_RUN, Verdict
from gridood.report.plans import FigurePlan, Line
from gridood.runs.manifest import condition_of
from gridood.runs.results import Result
from gridood.runs.spec import Spec

# Its runs prove the wiring and learn nothing.
_BUDGET_WITHOUT_VERDICTS = "smoke"
_SIGNS_OF_NOT_LEARNING = {
    "accuracy": "validation is under twice chance",
    "error": "training error is over half",
}


def find_curves(plan: FigurePlan, runs: Mapping[Spec[Any], Result]) -> list[Curve]:
    """A curve for each line that has a finished run."""
    by_seed: dict[str, dict[int, Result]] = {}
    for spec, result in runs.items():
        by_seed.setdefault(condition_of(spec), {})[spec.seed] = result
    curves = (_curve(line, plan.seeds, by_seed) for line in plan.lines)
    return [curve for curve in curves if curve is not None]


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
    )


def judge_figure(plan: FigurePlan, curves: Sequence[Curve], budget: str) -> list[Verdict]:
    verdicts = []
    for claim in plan.claims:
        # Only finished lines count, and only in the regions that all of the claim's lines share.
        used = [c for c in curves if c.label in claim.quantity.lines and c.finished == c.planned]
        evidence = {
            curve.label: {
                split: [curve.summary(split, k).mean for k in regions]
                or [curve.summary(split).mean]
                for split, regions in {"train": [], **shared_regions(used)}.items()
            }
            for curve in used
            if not curve.diverged
        }
        verdict = judge(claim, evidence, budget)
        if diverged := [curve.label for curve in used if curve.diverged]:
            verdict = replace(verdict, note=f"diverged, so not scored: {', '.join(diverged)}")
        unlearned = [curve.label for curve in used if not curve.learned]
        if unlearned and verdict.status != NOT_RUN:
            sign = _SIGNS_OF_NOT_LEARNING[next(c.metric for c in used if c.runs)]
            note = f"weak evidence: {sign} for {', '.join(unlearned)}"
            verdict = replace(verdict, note=note)
        verdicts.append(verdict)
    return verdicts


def judge(claim: Claim, evidence: Evidence, budget: str) -> Verdict:
    test = f"{claim.quantity.describe()} {claim.describe_range()}"
    if budget == _BUDGET_WITHOUT_VERDICTS:
        return Verdict(
            claim.statement, test, NOT_RUN, note="the smoke budget only tests the wiring"
        )
    if missing := [line for line in claim.quantity.lines if line not in evidence]:
        return Verdict(claim.statement, test, NOT_RUN, note=f"unfinished: {', '.join(missing)}")
    value = claim.quantity.value(evidence)
    status = HELD if claim.holds(value) else NOT_HELD
    return Verdict(claim.statement, test, status, f"{value:{claim.style}}")
