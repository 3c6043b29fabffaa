"""How a result is read and shown. Each study has a subclass, which knows what its scores mean."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from html import escape
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

from gridood._runtime.progress import Progress
from gridood._runtime.text import printable
from gridood.errors import RunError
from gridood.report.sections import Section
from gridood.runs.loading import OpenedRun, spec_of
from gridood.runs.results import Result, Score
from gridood.runs.spec import PLUGIN_DIGEST, UNRECORDED, Spec, spec_type_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from rich.table import Table

INSIDE = "in the training range"
# A run is under-trained if it keeps more than this share of the error of guessing.
_UNLEARNED = 0.2
_HEADINGS = ("split", "metric", "regions", "mean", "lowest", "highest")
_IN_TITLE = ("rule", "method", "reasoner", "code", "readout", "budget")

_Spec = TypeVar("_Spec", bound=Spec[Any])


class Presenter(Generic[_Spec]):
    """What is known of one result. Get one from `presenter_of`.

    This base class knows only what the result itself holds. So it can also summarise a run whose
    plugin is not loaded.
    """

    spec_type: ClassVar[type[Spec[Any]]]
    # By kind of part and then by name. A run has the colour of the first of its parts here.
    colours: ClassVar[Mapping[str, Mapping[str, str]]] = {}

    def __init__(self, result: Result) -> None:
        self.result = result

    @cached_property
    def spec(self) -> _Spec:
        return cast(_Spec, spec_of(self.result, "this result"))

    # What a study may override.

    @property
    def chance(self) -> float | None:
        """The accuracy of guessing, where there are choices to guess among."""
        return None

    @property
    def guess_error(self) -> float | None:
        """How far from a perfect score guessing is, where that is known."""
        return None

    @property
    def blind_scores(self) -> Mapping[tuple[str, int | None], float]:
        """By split and region, where the choices give clues: the accuracy from those alone."""
        return {}

    @property
    def label_suffixes(self) -> list[str]:
        """Any help that the run was given, which its label in a plot must own up to."""
        return []

    @property
    def shared_bands(self) -> list[int]:
        """The bands that one reasoner was trained to serve in turn, if there are several."""
        return []

    @property
    def measurements(self) -> list[Score]:
        """The numbers that go into a report's table."""
        return self.result.scores

    @property
    def breakdowns(self) -> Mapping[str, Mapping[str, float]]:
        """Shares for further tables in a report, by the table's heading and then by column."""
        return {}

    def repeats_training(self, split: str, k: int | None) -> bool:
        """Whether this test region lies in the training range, and so belongs in no mean."""
        return False

    def asks_one_operation(self, test: str) -> bool:
        """Whether this test has only one of several operations that are trained together."""
        return False

    def operation_score(self, split: str, test: str) -> float | None:
        """The training or validation score of that test's operation, if the run recorded it."""
        return None

    def training_score(self, test: str) -> float:
        """How well the run learned what this test asks for."""
        own = self.operation_score("train", test)
        return self.result.by_split()["train"][0].value if own is None else own

    def printout(self) -> Iterable["str | Table"]:
        """Every score, as the lines and tables that a command prints."""
        return []

    def draw(self) -> "Figure":
        """The picture of the run. matplotlib is slow to import, so import it only here."""
        raise RunError(f"the study of task {self.spec.task} draws no plot")

    def sections(self, run: OpenedRun, problems: int, progress: Progress) -> Iterable[Section]:
        """The sections of the run's page, from at most this many problems of each split."""
        return [Section("The run", "This study shows only its plot.", [self.draw()])]

    # What follows from those.

    @property
    def metric(self) -> str:
        return self.result.scores[0].metric

    @property
    def band_labels(self) -> list[str]:
        """Each band's name, if the code's bands have names, and otherwise its number."""
        result = self.result
        count = max([len(result.band_scores), *(band + 1 for band in result.bands)])
        return result.details.get("band_names") or [str(band) for band in range(count)]

    def is_outside(self, score: Score) -> bool:
        """Whether this is the score of a test that lies outside the training range."""
        if score.split in ("train", "validation"):
            return False
        if file := self.result.details.get("test_files", {}).get(score.split.partition("/")[0]):
            return not (file.get("inside") or file["repeated"])
        return not self.repeats_training(score.split, score.k)

    def has_learned(self, training_score: float) -> bool:
        error = 1 - training_score if self.metric == "accuracy" else training_score
        return self.guess_error is None or error <= _UNLEARNED * self.guess_error

    @cached_property
    def under_trained_at(self) -> float | None:
        """The run's worst training score, if it did not learn what some test asks for."""
        if not self.result.scores or self.guess_error is None:
            return None
        scores = [self.training_score(test) for test in self.result.by_split()]
        worst = min(scores) if self.metric == "accuracy" else max(scores)
        return None if self.has_learned(worst) else worst

    def notes(self) -> list[str]:
        """What must be known to read the scores rightly."""
        notes = list(self.result.details.get("notes", ()))
        versions = self.result.config.get(PLUGIN_DIGEST, UNRECORDED)
        if self.result.plugins and versions == UNRECORDED:
            notes.append(
                "this run was stored by an earlier gridood, which recorded nothing of a plugin's "
                "code. If you have edited that since, train again, with --overwrite or in a new "
                "folder"
            )
        if " then " in versions:
            notes.append("the weights were trained before the plugin was edited, and tested after")
        return notes

    def note_lines(self) -> list[str]:
        """The notes and any lack of training, as lines that any stream can take."""
        notes = self.notes()
        if (score := self.under_trained_at) is not None:
            notes.append(
                f"under-trained: its {self.metric} is {format_score(self.metric, score)} where it "
                "was trained, so its tests say nothing about generalisation"
            )
        return [f"Note: {printable(' '.join(note.split()))}." for note in notes]

    def title(self) -> str:
        result = self.result
        words = [f"{name} {result.config[name]}" for name in _IN_TITLE if name in result.config]
        words.append(f"seed {result.seed}")
        if shared := self.shared_bands:
            words.append(f"one reasoner serves bands {shared[0]} to {shared[-1]}")
        elif result.band_scores:
            words.append(f"chose band {' and '.join(self.band_labels[b] for b in result.bands)}")
        if result.diverged_step is not None:
            words.append(f"diverged by step {result.diverged_step}")
        return f"{result.config.get('task')}: {', '.join(words)}"

    def rows(self) -> list[tuple[str, ...]]:
        """The headings first. Regions that lie in the training range have rows of their own."""
        grouped: dict[tuple[str, str], list[Score]] = {}
        for score in self.result.scores:
            name = score.split
            # Where K is a size, the regions are not alike, and their mean would say little.
            if score.k and "k_is" in self.result.details:
                name += f" {score.k:,}"
            if score.k and not self.is_outside(score):
                name += f" ({INSIDE})"
            grouped.setdefault((name, score.metric), []).append(score)
        blind = self.blind_scores
        rows: list[tuple[str, ...]] = [(*_HEADINGS, "blind")] if grouped else []
        for (name, metric), scores in grouped.items():
            values = [score.value for score in scores]
            mean, low, high = (format_score(metric, of(values)) for of in (fmean, min, max))
            cells = (str(len(values)), mean, low, high) if len(values) > 1 else ("", mean, "", "")
            clues = [blind[at] for score in scores if (at := (score.split, score.k)) in blind]
            blind_mean = format_score(metric, fmean(clues)) if clues else ""
            rows.append((printable(name), metric, *cells, blind_mean))
        return rows if blind else [row[:-1] for row in rows]

    def as_text(self) -> str:
        rows = self.rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligned = (
            "  ".join(
                cell.ljust(width) if place < 2 else cell.rjust(width)
                for place, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in rows
        )
        return "\n".join([self.title(), *aligned, *self.note_lines()])

    def as_html(self) -> str:
        import pandas

        rows = self.rows()
        table = pandas.DataFrame(rows[1:], columns=rows[0]).to_html(index=False) if rows else ""
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.note_lines())
        body = f"<p>{escape(self.title())}</p>{table}{notes}"
        # A notebook would take a pair of $ in a name for a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


_P = TypeVar("_P", bound=type[Presenter[Any]])
_presenters: dict[type[Spec[Any]], type[Presenter[Any]]] = {}


def register_presenter(presenter: _P) -> _P:
    """Make the decorated class the presenter of every run that has its `spec_type`."""
    _presenters[presenter.spec_type] = presenter
    return presenter


def presenter_type_of(task: str) -> type[Presenter[Any]]:
    return _presenters[spec_type_of(task)]


def presenter_of(result: Result) -> Presenter[Any]:
    try:
        spec = spec_of(result, "this result")
    except RunError:  # The run needs a plugin.
        return Presenter(result)
    presenter = _presenters[type(spec)](result)
    presenter.spec = spec
    return presenter


def format_score(metric: str, value: float) -> str:
    return f"{value:.2%}" if metric in ("accuracy", "error") else f"{value:.4g}"
