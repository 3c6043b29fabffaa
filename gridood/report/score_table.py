"""The scores of a figure's lines, as the rows of a table."""

from collections.abc import Sequence

from gridood._runtime.text import format_value
from gridood.report.curves import UNDER_TRAINED, Curve, Summary, shared_regions
from gridood.report.presenter import INSIDE

BLIND = "(blind)"


def score_rows(curves: Sequence[Curve]) -> list[list[str]]:
    """The headings first. A test's score is the mean over its regions outside training."""
    conditions = bool(curves[0].folders)
    # Conditions may be tested in different places, so each has the mean of its own regions.
    regions = None if conditions else shared_regions(curves)
    scores = [mean_scores(curve, regions) for curve in curves]
    # The columns of the fullest row come first, which keeps each beside its kin.
    names = list(
        dict.fromkeys(name for own in sorted(scores, key=len, reverse=True) for name in own)
    )
    names = names or ["validation"]
    chosen = ["chosen"] if any(curve.choice for curve in curves) else []
    flag = [] if all(curve.learned for curve in curves) else ["training"]
    rows = [
        [
            *(curves[0].settings if conditions else ["line"]),
            "seeds",
            "runs finished",
            *flag,
            *names,
            *chosen,
        ]
    ]
    for curve, own in zip(curves, scores, strict=True):
        seeds = [str(run.seed) for run in curve.runs]
        seeds += [f"{run.seed} (diverged)" for run in curve.diverged]
        lacking = "" if curve.runs else "diverged"
        rows.append(
            [
                *(map(format_value, curve.settings.values()) if conditions else [curve.name]),
                ", ".join(seeds),
                f"{curve.finished} of {curve.planned}",
                *("" if curve.learned else UNDER_TRAINED for _ in flag),
                *(f"{own[name]:{curve.style}}" if name in own else lacking for name in names),
                *(curve.choice for _ in chosen),
            ]
        )
    return rows


def mean_scores(curve: Curve, regions: dict[str, list[int]] | None = None) -> dict[str, Summary]:
    """By heading, over these regions of each split or else over the curve's own."""
    if not curve.runs:
        return {}
    own = curve.regions  # A line may lack another's further measure, such as range/exact.
    regions = own if regions is None else {s: ks for s, ks in regions.items() if s in own}
    operations = [s for s in regions if "/" not in s and curve.asks_one_operation(s)]
    pooled = ", pooled" if operations else ""
    scores = {split + pooled: curve.summary(split) for split in ("train", "validation")}
    for test in operations:
        if not curve.is_pooled(test):
            scores[f"validation of {test}"] = curve.before_test("validation", test)
    for split, ks in regions.items():
        inside = [k for k in ks if k in curve.repeats_training(split)]
        if outside := curve.outside_training(split, *ks):
            scores[split] = outside
        if blind := curve.blind(split, *ks):
            scores[f"{split} {BLIND}"] = blind
        if inside:
            scores[f"{split} ({INSIDE})"] = curve.summary(split, *inside)
    return scores
