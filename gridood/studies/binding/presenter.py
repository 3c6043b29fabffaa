"""What the scores of a binding run mean, and how they are shown."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

import rich.box
import rich.table

from gridood._runtime.progress import Progress
from gridood.report import palette
from gridood.report.curves import Curve
from gridood.report.presenter import Presenter, format_score, register_presenter
from gridood.report.sections import Section, Table
from gridood.runs.loading import OpenedRun
from gridood.runs.results import Score
from gridood.studies.binding.spec import BindingSpec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UNITS, _ERRORS = "Tuning of the hidden units", "Where the errors lie"


@register_presenter
class BindingPresenter(Presenter[BindingSpec]):
    spec_type = BindingSpec
    colours: ClassVar = {
        "rule": {
            "leabra": palette.BLUE,
            "chl": palette.ORANGE,
            "almeida-pineda": palette.GREEN,
            "almeida-pineda-symmetric": palette.PINK,
            "backprop": palette.OLIVE,
        }
    }

    @property
    def guess_error(self) -> float:
        return 1.0

    @property
    def measurements(self) -> list[Score]:
        return self.result.scores + [
            Score(split, None, f"error: {part}", value)
            for split, errors in self.result.details.get("errors", {}).items()
            for part, value in errors.items()
        ]

    @property
    def breakdowns(self) -> dict[str, dict[str, float]]:
        details, splits = self.result.details, self.result.by_split()
        return {
            f"{split} error": {
                **details["errors"][split],
                "winner-take-k error": 1 - splits[split][1].value,
                "displays trained swapped": details["trained_swapped"][split],
            }
            for split in ("familiar", "novel")
            if split in details.get("errors", {})
        }

    def printout(self) -> Iterator[rich.table.Table]:
        splits = self.result.by_split()
        table = rich.table.Table("", box=rich.box.SIMPLE_HEAD)
        for split in splits:
            table.add_column(split, justify="right")
        by_metric = zip(*splits.values(), strict=True)
        for label, scores in zip(("error", "winner-take-k accuracy"), by_metric, strict=True):
            table.add_row(label, *(format_score(score.metric, score.value) for score in scores))
        for part, cells in self._errors_by_part(".2%").items():
            table.add_row(f"error, {part}", *cells)
        swapped = self.result.details["trained_swapped"]
        table.add_row("displays trained swapped", *(f"{swapped[split]:.2%}" for split in splits))
        yield table

    def draw(self) -> "Figure":
        from gridood.studies.binding.figures.plots import draw_run

        return draw_run(self.result)

    def sections(self, run: OpenedRun, problems: int, progress: Progress) -> Iterator[Section]:
        yield Section(
            "Bands, gates and cells", "A binding run has no spatial code, and so none of these."
        )
        if not self.result.scores:
            yield Section(_UNITS, "This is left out, since training diverged.")
            yield Section(_ERRORS, "This is the validation error until then.", [self.draw()])
            return
        yield self._units()
        caption = (
            "The plot has the validation error during training, and each test's error by question. "
            "The table adds the kinds of display: whether the two objects share a feature, and "
            "whether the same display was trained with agent and patient swapped."
        )
        rows = [[part, *cells] for part, cells in self._errors_by_part(".1%").items()]
        table = Table([["error", *self.result.details["errors"]], *rows])
        yield Section(_ERRORS, caption, [self.draw(), table])

    def _units(self) -> Section:
        from gridood.studies.binding.figures.plots import draw_units

        if not self.result.details.get("hidden_units"):
            return Section(
                _UNITS,
                "This is left out: the run has too few training items to tell a unit's tuning from "
                "noise. Raise --agent-locations or --patients.",
            )
        caption = (
            "Each of the four panels is one hidden unit's incoming weights; dark is strong. R² is "
            "the share of its activity that the agent's location, its object, the relation, or "
            "pairs of them explain. The bars count the units of each kind, before and after "
            "training. A conjunctive unit is one that pairs explain much better than any one "
            "attribute."
        )
        return Section(_UNITS, caption, [draw_units("Hidden units", [Curve("", (self.result,))])])

    def _errors_by_part(self, style: str) -> dict[str, list[str]]:
        """For each question and each kind of display, a cell for each split."""
        by_split = self.result.details["errors"].values()
        parts = dict.fromkeys(part for errors in by_split for part in errors)
        return {
            part: [f"{errors[part]:{style}}" if part in errors else "" for errors in by_split]
            for part in parts
        }
