"""The scores of a report's lines, as the tables of its page and as one tidy CSV."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from statistics import fmean

from gridood._runtime.text import cell_text, format_value
from gridood.report.claims import UNDER_TRAINED
from gridood.report.curves import Curve, Summary, shared_regions
from gridood.report.presenter import INSIDE, presenter_of
from gridood.runs.results import Score

BLIND = "(blind)"
_SETTINGS = ("task", "budget", "reasoner", "method", "code", "readout")
_COLUMNS = (
    "figure",
    "line",
    "chosen",
    *_SETTINGS,
    "bands",
    "seed",
    "split",
    "k",
    "metric",
    "value",
)
_FLAGS = ("outside", "under_trained")


def score_rows(curves: Sequence[Curve]) -> list[list[str]]:
    """The headings first. A test's score is the mean over its regions outside training."""
    conditions = bool(curves[0].folders)
    # Conditions may be tested in different places, so each has the mean of its own regions.
    regions = None if conditions else shared_regions(curves)
    scores = [mean_scores(curve, regions) for curve in curves]
    names = _columns(scores) or ["validation"]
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


def breakdown_rows(curves: Sequence[Curve]) -> list[list[list[str]]]:
    """The further tables that the runs' study has, with each line's mean over its seeds."""
    tables = []
    shown = [curve for curve in curves if curve.runs]
    for heading in shown[0].presenters[0].breakdowns if shown else ():
        lines = [[run.breakdowns[heading] for run in curve.presenters] for curve in shown]
        names = _columns(seed for seeds in lines for seed in seeds)
        rows = [[heading, *names]]
        for curve, seeds in zip(shown, lines, strict=True):
            columns = ([seed[name] for seed in seeds if name in seed] for name in names)
            rows.append([curve.label, *(f"{fmean(own):.1%}" if own else "" for own in columns)])
        tables.append(rows)
    return tables


def _columns(rows: Iterable[Mapping[str, object]]) -> list[str]:
    """Those of the fullest row come first, which keeps each beside its kin."""
    return list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))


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


def render_csv(curves: Sequence[tuple[str, Curve]]) -> str:
    """A row for each score of each run. Each curve comes after the name of its figure.

    A run that is in no figure has its folder there, and a column for each varied setting.
    """
    varied = list(dict.fromkeys(n for _, c in curves for n in c.settings if n not in _SETTINGS))
    headings = [f"setting_{name}" if name in (*_COLUMNS, *_FLAGS) else name for name in varied]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*_COLUMNS, *_FLAGS, *headings])
    for name, curve in curves:
        is_under_trained = not curve.learned
        for run in (*curve.runs, *curve.diverged):
            presenter = presenter_of(run)
            spec = presenter.spec
            config = {"method": spec.settings[spec.label_parts[-1]], **run.config}
            start = _cells(curve.folders.get(run.seed, name), curve.label, curve.choice)
            start += _cells(*map(config.get, _SETTINGS), " ".join(map(str, run.bands)), run.seed)
            end = _cells(*map(spec.settings.get, varied))
            scores = presenter.measurements
            if run.diverged_step is not None:
                scores = [*scores, Score("train", None, "diverged by step", run.diverged_step)]
            for score in scores:
                flags = presenter.is_outside(score), is_under_trained
                writer.writerow([*start, *_cells(*astuple(score), *flags), *end])
    return text.getvalue()


def _cells(*values: object) -> list[str]:
    return [cell_text(format_value(value)) for value in values]
