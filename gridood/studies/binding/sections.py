"""The sections of a binding run's page. They need its result alone."""

from collections.abc import Iterator

from gridood.report.curves import Curve
from gridood.report.sections import Section, Table
from gridood.runs.results import Result
from gridood.studies.binding.figures.plots import draw_run
from gridood.studies.binding.figures.unit_plots import draw_units

_UNITS, _ERRORS = "Tuning of the hidden units", "Where the errors lie"


def sections(result: Result) -> Iterator[Section]:
    yield Section(
        "Bands, gates and cells", "A binding run has no spatial code, and so none of these."
    )
    if not result.scores:
        yield Section(_UNITS, "This is left out, since training diverged.")
        yield Section(_ERRORS, "This is the validation error until then.", [draw_run(result)])
        return
    yield _units(result)
    errors = result.details["errors"]
    parts = dict.fromkeys(part for own in errors.values() for part in own)
    rows = [
        [part, *(f"{own[part]:.1%}" if part in own else "" for own in errors.values())]
        for part in parts
    ]
    caption = (
        "The plot has the validation error during training, and each test's error by question. The "
        "table adds the kinds of display: whether the two objects share a feature, and whether the "
        "same display was trained with agent and patient swapped."
    )
    yield Section(_ERRORS, caption, [draw_run(result), Table([["error", *errors], *rows])])


def _units(result: Result) -> Section:
    if not result.details.get("hidden_units"):
        return Section(
            _UNITS,
            "This is left out: the run has too few training items to tell a unit's tuning from "
            "noise. Raise --agent-locations or --patients.",
        )
    caption = (
        "Each of the four panels is one hidden unit's incoming weights; dark is strong. R² is "
        "the share of its activity that the agent's location, its object, the relation, or pairs "
        "of them explain. The bars count the units of each kind, before and after training. A "
        "conjunctive unit is one that pairs explain much better than any one attribute."
    )
    return Section(_UNITS, caption, [draw_units("Hidden units", [Curve("", (result,))])])
