"""The notes of a section's runs, each with the lines that it is true of."""

from collections.abc import Sequence

from gridood._runtime.text import format_value
from gridood.report.curves import Curve


def notes_of(curves: Sequence[Curve]) -> list[str]:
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
        curves[place].name + f" (seed {format_value(own)})" * (place in partly)
        for place, own in seeds.items()
    )
