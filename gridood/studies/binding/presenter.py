"""What the scores of a binding run mean, and how they are shown."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, ClassVar

from rich import box
from rich.table import Table

from gridood._runtime.progress import Progress
from gridood.report import palette
from gridood.report.presenter import Presenter, format_score, register_presenter
from gridood.report.sections import Section
from gridood.runs.loading import OpenedRun
from gridood.runs.results import Score
from gridood.studies.binding.spec import BindingSpec

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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

    def printout(self) -> Iterator[Table]:
        splits, errors = self.result.by_split(), self.result.details["errors"]
        table = Table("", box=box.SIMPLE_HEAD)
        for split in splits:
            table.add_column(split, justify="right")
        by_metric = zip(*splits.values(), strict=True)
        for label, scores in zip(("error", "winner-take-k accuracy"), by_metric, strict=True):
            table.add_row(label, *(format_score(score.metric, score.value) for score in scores))
        for part in dict.fromkeys(part for found in errors.values() for part in found):
            shares = (errors[split].get(part) for split in splits)
            table.add_row(f"error, {part}", *("" if at is None else f"{at:.2%}" for at in shares))
        swapped = self.result.details["trained_swapped"]
        table.add_row("displays trained swapped", *(f"{swapped[split]:.2%}" for split in splits))
        yield table

    def draw(self) -> "Figure":
        from gridood.studies.binding.figures.plots import draw_run

        return draw_run(self.result)

    def sections(self, run: OpenedRun, problems: int, progress: Progress) -> Iterable[Section]:
        from gridood.studies.binding.sections import sections

        return sections(self.result)
