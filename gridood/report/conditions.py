"""The runs of sweeps, and others that are in no figure: seeds pooled, and conditions compared."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gridood._runtime.text import format_value
from gridood.report.curves import Curve
from gridood.report.formats import with_picture
from gridood.report.overlay import draw_overlay
from gridood.report.page import Entry
from gridood.report.style import png
from gridood.report.trend import draw_trend, numbers_of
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


def condition_sections(folder: Path, store: Store, others: Iterable[Spec[Any]]) -> list[Entry]:
    """A section for each sweep under the folder, and then for the other runs of each task."""
    sections: list[Entry] = []
    names = {"sweep": 0, "other": 0}

    def add(stem: str, heading: str, conditions: list[_Seeds], sweep: Manifest | None) -> None:
        for group in (groups := _comparable(store, conditions)):
            curves = list(_curves(folder, store, group, sweep))
            (first, *more), finished = group[0], sum(map(len, group))
            if not sweep and len(group) == 1 and not more:
                label, picture = curves[0].folders[first.seed], store.runs[first].plot()
                status = f"{first.budget} budget, in no figure"
                sections.append(Entry(label, f"Run {label}", status, png(picture), curves))
                continue
            names[stem] += 1
            name = stem if names[stem] == 1 else f"{stem}-{names[stem]}"
            named = _named([seeds[0] for seeds in group], sweep)
            title = f"{heading}: {first.task}" + f" by {', '.join(named)}" * bool(named)
            if sum(other[0][0].task == first.task for other in groups) > 1:
                title += f", in {next(curve.metric for curve in curves if curve.runs)}"
            status = f"{len(group)} condition(s), {finished} run(s)"
            if diverged := sum(len(curve.diverged) for curve in curves):
                status += f", {diverged} diverged"
            if sweep and (absent := len(sweep.conditions) - len(conditions)):
                status += f"; {absent} more condition(s) without a result"
            trends = list(_trends(name, f"{heading}: {first.task}", curves, named))
            section = Entry(
                name, title, status, None, curves, caption=_CAPTION, more_pictures=trends
            )
            sections.append(with_picture(section, draw_overlay(title, curves)))

    stored = _by_condition(store.runs)
    for place, sweep in store.sweeps.items():
        heading = "Sweep" if place == folder else f"Sweep ./{place.relative_to(folder)}"
        add("sweep", heading, [stored[c] for c in sweep.conditions if c in stored], sweep)
    add("other", "Runs in no figure", sorted(_by_condition(others).values(), key=_order), None)
    return sections


def _trends(
    stem: str, heading: str, curves: Sequence[Curve], named: Sequence[str]
) -> Iterator[Entry]:
    """A picture for each varied number, with a line for each value of the other settings."""
    scored = [curve for curve in curves if curve.runs]
    for setting in named:
        others, numbers = [name for name in named if name != setting], numbers_of(setting, scored)
        lines: dict[str, dict[float | None, Curve]] = {}
        for curve, number in zip(scored, numbers, strict=False):
            label = _label(curve.spec, others) or curve.spec.settings[curve.spec.known_by[-1]]
            aids = curve.name.removeprefix(curve.label)
            lines.setdefault(label + aids, {})[number] = curve
        if any(len(line) > 1 for line in lines.values()):
            name, title = f"{stem}-by-{setting.replace('_', '-')}", f"{heading} against {setting}"
            caption = _TREND_CAPTION.format(setting) + _UNUSED_CAPTION * (None in numbers)
            section = Entry(name, title, "", None, caption=caption)
            yield with_picture(section, draw_trend(title, setting, lines))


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
    named, main = _named(specs, sweep), specs[0].known_by[-1]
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
    names = [n for n in (sweep.varied if sweep else ()) if any(n in s.settings for s in specs)]
    chosen = {"budget", *specs[0].kinds()}
    for spec in specs:
        usual = spec.usual_settings()
        # An outside part's setting has no usual value here, so it always counts as chosen.
        chosen |= {name for name, value in spec.settings.items() if value != usual.get(name)}
    names += [name for name in _differing(specs) if name in chosen and name not in names]
    readable = [
        name
        for name in names
        if not any(name in spec.derived for spec in specs) or (sweep and name in sweep.varied)
    ]
    return readable if len({_label(spec, readable) for spec in specs}) == len(specs) else names


def _label(spec: Spec[Any], names: Sequence[str]) -> str:
    used = [name for name in names if name in spec.settings]
    return ", ".join(f"{name}={format_value(spec.settings[name])}" for name in used)
