"""A report's entry for one figure or sweep, as a section of the page and as rows of the CSV."""

import csv
import io
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from gridood._runtime.text import cell_text, flag_of, format_value
from gridood.report.claims import HELD, NOT_HELD, NOT_RUN, RULE, UNDER_TRAINED, Verdict
from gridood.report.curves import Curve, Summary, shared_regions
from gridood.report.page import render_page
from gridood.report.presenter import INSIDE, presenter_of
from gridood.report.sections import Facts, Folded, Item, Picture, Section, Table
from gridood.runs.results import Result, Score
from gridood.runs.settings import settings_of
from gridood.runs.spec import Spec

BLIND = "(blind)"
_SETTINGS = ("task", "budget", "reasoner", "method", "code", "readout")
_OF_SCORE = ("split", "k", "metric", "value")
_COLUMNS = ("figure", "line", "chosen", *_SETTINGS, "bands", "seed", *_OF_SCORE)
_FLAGS = ("outside", "under_trained")


@dataclass(frozen=True)
class Entry:
    name: str
    title: str
    status: str
    pictures: Sequence[Picture] = ()
    curves: Sequence[Curve] = ()
    verdicts: Sequence[Verdict] = ()
    command: str = ""  # that makes the figure

    @cached_property
    def notes(self) -> list[str]:
        """What must be known to read its scores."""
        return _notes_of(self.curves)


def render_report(title: str, entries: Sequence[Entry], notes: Sequence[str] = ()) -> str:
    is_judged = any(entry.verdicts for entry in entries)
    return render_page(
        "report.html",
        title,
        map(_section_of, entries),
        notes=notes,
        rule=RULE,
        statuses=(HELD, NOT_HELD, UNDER_TRAINED, NOT_RUN) if is_judged else (),
    )


def _section_of(entry: Entry) -> Section:
    curves = entry.curves
    items: list[Item] = [*entry.pictures, *entry.verdicts]
    if curves:
        scores = score_rows(curves)
        items += map(Table, [scores, *breakdown_rows(curves)])
        if any(heading.endswith(BLIND) for heading in scores[0]):
            items.append("Blind is the accuracy of a simple rule that sees only the choices.")
    items += [f"{note}." for note in entry.notes]
    items.append(Facts([("Command", entry.command)] if entry.command else [], _provenance(curves)))
    if curves:
        commands = Facts([(curve.name, command_of(curve.spec)) for curve in curves])
        items.append(Folded("The command for each line's first seed", commands))
    if runs := [(c.label, str(seed), at) for c in curves for seed, at in c.folders.items()]:
        items.append(Folded("The runs' folders", Table([("condition", "seed", "folder"), *runs])))
    return Section(entry.title, entry.status, items)


def _notes_of(curves: Sequence[Curve]) -> list[str]:
    """Each note once. One that is true of every run names no line."""
    scored = [curve for curve in curves if curve.runs]
    seeds: dict[str, dict[int, list[int]]] = {}  # by note, and then by the curve's place
    for place, curve in enumerate(scored):
        for run in curve.presenters:
            for note in run.notes():
                seeds.setdefault(note, {}).setdefault(place, []).append(run.result.seed)
    return [
        f"For {holders}: {note}" if (holders := _holders(scored, found)) else f"Note: {note}"
        for note, found in seeds.items()
    ]


def _holders(curves: Sequence[Curve], seeds: dict[int, list[int]]) -> str:
    partly = {place for place in seeds if len(seeds[place]) < len(curves[place].runs)}
    if not partly:
        if len(seeds) == len(curves):
            return ""
        # One setting may tell these lines from all the others.
        for name, value in curves[min(seeds)].settings.items():
            alike = {place for place, c in enumerate(curves) if c.settings.get(name) == value}
            if value is not None and alike == seeds.keys():
                return f"{name}={format_value(value)}"
    return "; ".join(
        f"{curves[place].name} (seed {format_value(own)})"
        if place in partly
        else curves[place].name
        for place, own in seeds.items()
    )


def _provenance(curves: Sequence[Curve]) -> list[tuple[str, str]]:
    """The commit, software and hardware of the runs. Where they differ, each has its count."""
    runs = [run for curve in curves for run in (*curve.runs, *curve.diverged)]

    def listed(fact: Callable[[Result], str]) -> str:
        counts = Counter(fact(run) or "not recorded" for run in runs)
        if len(counts) == 1:
            return next(iter(counts))
        return "; ".join(f"{text} ({count} of {len(runs)} runs)" for text, count in counts.items())

    facts: dict[str, Callable[[Result], str]] = {
        "Commit": lambda run: run.versions.get("commit", ""),
        "Software": lambda run: ", ".join(
            f"{name} {version}" for name, version in run.versions.items() if name != "commit"
        ),
        "Hardware": lambda run: run.hardware,
    }
    return [(name, listed(fact)) for name, fact in facts.items()] if runs else []


def command_of(spec: Spec[Any]) -> str:
    """The command that does this run alone."""
    stated = {name: spec.settings[name] for name in ("budget", *spec.label_parts)}
    # The other parts default to those that these bring, and the settings follow from them all.
    brought = spec.budget_values({"task": spec.task, **stated})
    usual = spec.default_settings() | {kind: brought[kind] for kind in spec.kinds()}
    owned = (settings_of(owner).values() for _, _, owner in spec.owners())
    paths = {setting.name for settings in owned for setting in settings if setting.takes_paths}
    words = ["gridood", "run", spec.task]
    for source in dict.fromkeys(filter(None, spec.sources.values())):
        words += ["--plugin", source]
    for name, value in spec.settings.items():
        if (name in stated or value != usual.get(name)) and name not in spec.derived:
            flag, text = flag_of(name), format_value(value)
            if isinstance(value, bool):
                words.append(flag if value else f"--no-{flag[2:]}")
            elif name in paths:
                words += [f"{flag}={path}" for path in value]
            elif text.startswith(("-", "=")):  # zsh reads =name as a program's path.
                words.append(f"{flag}={text}")
            else:
                words += [flag, text]
    return shlex.join(words)


def score_rows(curves: Sequence[Curve]) -> list[list[str]]:
    """The headings first. A test's score is the mean over its regions outside training."""
    conditions = bool(curves[0].folders)
    # Conditions may be tested in different places, so each has the mean of its own regions.
    regions = None if conditions else shared_regions(curves)
    scores = [mean_scores(curve, regions) for curve in curves]
    columns: list[tuple[str, list[str]]] = [("line", [curve.name for curve in curves])]
    if conditions:
        columns = [(n, [format_value(c.settings[n]) for c in curves]) for n in curves[0].settings]
    columns.append(("seed numbers", [_seeds_of(curve) for curve in curves]))
    columns.append(("runs finished", [f"{c.finished} of {c.planned}" for c in curves]))
    if any(curve.under_trained for curve in curves):
        columns.append(("training", [UNDER_TRAINED if c.under_trained else "" for c in curves]))
    for name in _columns(scores) or ["validation"]:
        cells = [
            f"{own[name]:{curve.style}}" if name in own else "" if curve.runs else "diverged"
            for curve, own in zip(curves, scores, strict=True)
        ]
        columns.append((name, cells))
    if any(curve.choice for curve in curves):
        columns.append(("chosen", [curve.choice for curve in curves]))
    return [list(row) for row in zip(*([name, *cells] for name, cells in columns), strict=True)]


def _seeds_of(curve: Curve) -> str:
    diverged = (f"{run.seed} (diverged)" for run in curve.diverged)
    return ", ".join([*(str(run.seed) for run in curve.runs), *diverged])


def breakdown_rows(curves: Sequence[Curve]) -> list[list[list[str]]]:
    """The further tables that the runs' study has, with each line's mean over its seeds."""
    if not (shown := [curve for curve in curves if curve.runs]):
        return []
    tables = []
    for heading in shown[0].presenters[0].breakdowns:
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
        is_under_trained = curve.under_trained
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
