"""A report's entry for one figure or sweep: its pictures, verdicts and scores, and their origin."""

import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gridood._runtime.text import flag_of, format_value
from gridood.report.claims import HELD, NOT_HELD, NOT_RUN, UNDER_TRAINED, Verdict
from gridood.report.criteria import RULE
from gridood.report.curves import Curve
from gridood.report.page import render_page
from gridood.report.sections import Facts, Folded, Item, Picture, Section, Table
from gridood.report.tables import BLIND, breakdown_rows, score_rows
from gridood.runs.results import Result
from gridood.runs.settings import settings_of
from gridood.runs.spec import Spec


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
