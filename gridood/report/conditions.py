"""The runs of sweeps, and others that are in no figure: seeds pooled, and conditions compared."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gridood._runtime.text import format_value
from gridood.report.curves import Curve
from gridood.report.drawing import picture_of, png
from gridood.report.entries import Entry
from gridood.report.plots import draw_overlay, draw_trend
from gridood.report.sections import Picture
from gridood.runs.settings import settings_of
from gridood.runs.spec import Spec
from gridood.sweeps.store import Manifest, Store, condition_of

_CAPTION = (
    "Each line is one condition. The first panel shows its validation score during training, and "
    "the others its score in each test. A shaded region lies in some condition's training range."
)
_TREND_CAPTION = (
    "The final scores against {0}. A test's score is the mean over its regions outside the "
    "training range. Conditions that differ only in {0} are joined by a line."
)
_UNUSED_CAPTION = " A level line without markers is a condition that does not use this setting."
_Seeds = list[Spec[Any]]  # the runs of one condition


def condition_entries(folder: Path, store: Store, others: Iterable[Spec[Any]]) -> list[Entry]:
    """An entry for each sweep under the folder, and then for the other runs of each task."""
    entries: list[Entry] = []
    sweep_names, other_names = _numbered("sweep"), _numbered("other")
    stored = _by_condition(store.runs)
    for place, sweep in store.sweeps.items():
        heading = "Sweep" if place == folder else f"Sweep ./{place.relative_to(folder)}"
        conditions = [stored[condition] for condition in sweep.conditions if condition in stored]
        entries += _entries(folder, store, conditions, sweep, heading, sweep_names)
    conditions = sorted(_by_condition(others).values(), key=_order)
    return [*entries, *_entries(folder, store, conditions, None, "Runs in no figure", other_names)]


def _numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}-{number}" for number in itertools.count(2))


def _entries(
    folder: Path,
    store: Store,
    conditions: list[_Seeds],
    sweep: Manifest | None,
    heading: str,
    names: Iterator[str],
) -> Iterator[Entry]:
    groups = _comparable(store, conditions)
    for group in groups:
        curves = list(_curves(folder, store, group, sweep))
        first, finished = group[0][0], sum(map(len, group))
        if not sweep and finished == 1:
            name = curves[0].folders[first.seed]
            # It has no name of its own, since the run's folder has this picture already.
            picture = Picture("", f"Run {name}", "", {"png": png(store.runs[first].plot())})
            status = f"{first.budget} budget, in no figure"
            yield Entry(name, picture.title, status, [picture], curves)
            continue
        name, named = next(names), _named([seeds[0] for seeds in group], sweep)
        subject = f"{heading}: {first.task}"
        title = f"{subject} by {', '.join(named)}" if named else subject
        if sum(other[0][0].task == first.task for other in groups) > 1:
            title += f", in {next(curve.metric for curve in curves if curve.runs)}"
        status = f"{len(group)} condition(s), {finished} run(s)"
        if diverged := sum(len(curve.diverged) for curve in curves):
            status += f", {diverged} diverged"
        if sweep and (absent := len(sweep.conditions) - len(conditions)):
            status += f"; {absent} more condition(s) without a result"
        overlay = picture_of(draw_overlay(title, curves), name, title, _CAPTION)
        yield Entry(name, title, status, [overlay, *_trends(name, subject, curves, named)], curves)


def _trends(
    stem: str, heading: str, curves: Sequence[Curve], named: Sequence[str]
) -> Iterator[Picture]:
    """A picture for each varied number, with a line for each value of the other settings."""
    scored = [curve for curve in curves if curve.runs]
    for setting in named:
        others, numbers = [name for name in named if name != setting], _numbers_of(setting, scored)
        lines: dict[str, dict[float | None, Curve]] = {}
        for curve, number in zip(scored, numbers, strict=False):
            label = _label(curve.spec, others) or curve.spec.settings[curve.spec.label_parts[-1]]
            suffixes = curve.name.removeprefix(curve.label)
            lines.setdefault(label + suffixes, {})[number] = curve
        if any(len(line) > 1 for line in lines.values()):
            name, title = f"{stem}-by-{setting.replace('_', '-')}", f"{heading} against {setting}"
            caption = _TREND_CAPTION.format(setting)
            if None in numbers:
                caption += _UNUSED_CAPTION
            yield picture_of(draw_trend(title, setting, lines), name, title, caption)


def _numbers_of(name: str, curves: Sequence[Curve]) -> list[float | None]:
    """Each curve's value of a setting, or nothing unless it takes several numbers and no words."""
    values = [_value(curve.spec, name) for curve in curves]
    if any(isinstance(value, bool) for value in values):
        return []
    try:
        numbers = [None if value is None else float(value) for value in values]
    except (TypeError, ValueError):
        return []
    found = {number for number in numbers if number is not None}
    return numbers if len(found) > 1 and all(map(math.isfinite, found)) else []


def _value(spec: Spec[Any], name: str) -> Any:
    """A run records some settings only if it was given them, as it does a test noise of 0."""
    for group in vars(spec.parts).values():
        if name not in spec.settings and name in settings_of(type(group)):
            return spec.replace(**{name: getattr(group, name)}).settings.get(name)
    return spec.settings.get(name)


def _by_condition(specs: Iterable[Spec[Any]]) -> dict[str, _Seeds]:
    conditions: dict[str, _Seeds] = {}
    for spec in sorted(specs, key=lambda spec: spec.seed):
        conditions.setdefault(condition_of(spec), []).append(spec)
    return conditions


def _order(seeds: _Seeds) -> list[tuple[str, float, str]]:
    return [
        (name, value, "") if isinstance(value, int | float) else (name, 0, format_value(value))
        for name, value in seeds[0].settings.items()
        if name != "seed"
    ]


def _comparable(store: Store, conditions: list[_Seeds]) -> list[list[_Seeds]]:
    """Those with one task and one metric share a plot. One with no scores joins the first."""
    metrics = [
        (seeds[0].task, next((s.metric for spec in seeds for s in store.runs[spec].scores), ""))
        for seeds in conditions
    ]
    groups: dict[tuple[str, str], list[_Seeds]] = {}
    for (task, metric), seeds in zip(metrics, conditions, strict=True):
        usual = next((m for t, m in metrics if t == task and m), "")
        groups.setdefault((task, metric or usual), []).append(seeds)
    return list(groups.values())


def _curves(
    folder: Path, store: Store, conditions: list[_Seeds], sweep: Manifest | None
) -> Iterator[Curve]:
    specs = [seeds[0] for seeds in conditions]
    named, main = _named(specs, sweep), specs[0].label_parts[-1]
    varied = list(dict.fromkeys([*named, *_differing(specs)]))
    for spec, seeds in zip(specs, conditions, strict=True):
        runs = [store.runs[spec] for spec in seeds]
        yield Curve(
            spec.settings[main] if named in ([], [main]) else _label(spec, named) or "defaults",
            tuple(run for run in runs if run.scores),
            finished=len(runs),
            planned=max(len(runs), sweep.seeds if sweep else 0),
            diverged=tuple(run for run in runs if not run.scores),
            settings={name: spec.settings.get(name) for name in varied},
            folders={s.seed: f"./{store.folders[s].relative_to(folder)}" for s in seeds},
        )


def _differing(specs: Sequence[Spec[Any]]) -> list[str]:
    """The settings that have several values among the runs that use them."""
    values: dict[str, set[str]] = {}
    for spec in specs:
        for name, value in spec.settings.items():
            values.setdefault(name, set()).add(format_value(value))
    return [name for name, found in values.items() if len(found) > 1 and name != "seed"]


def _named(specs: Sequence[Spec[Any]], sweep: Manifest | None) -> list[str]:
    """What was chosen to vary, as against what only follows from a budget or a part."""
    varied = sweep.varied if sweep else ()
    names = [name for name in varied if any(name in spec.settings for spec in specs)]
    chosen = {"budget", *specs[0].kinds()}
    for spec in specs:
        usual = spec.default_settings()
        # An outside part's setting has no usual value here, so it always counts as chosen.
        chosen |= {name for name, value in spec.settings.items() if value != usual.get(name)}
    names += [name for name in _differing(specs) if name in chosen and name not in names]
    readable = [n for n in names if n in varied or not any(n in spec.derived for spec in specs)]
    return readable if len({_label(spec, readable) for spec in specs}) == len(specs) else names


def _label(spec: Spec[Any], names: Sequence[str]) -> str:
    used = [name for name in names if name in spec.settings]
    return ", ".join(f"{name}={format_value(spec.settings[name])}" for name in used)
