"""The report's numbers as a tidy CSV: one row for each score of each run of each line."""

import csv
import io
from collections.abc import Sequence
from dataclasses import astuple

from gridood._runtime.text import cell_text, format_value
from gridood.report.page import Entry
from gridood.report.presenter import presenter_of
from gridood.runs.results import Score

_SETTINGS = ("task", "budget", "reasoner", "method", "code", "readout")
COLUMNS = ("figure", "line", "chosen", *_SETTINGS, "bands", "seed", "split", "k", "metric", "value")
_FLAGS = ("outside", "under_trained")


def render_table(sections: Sequence[Entry]) -> str:
    """A run that is in no figure has its folder there, and a column for each varied setting."""
    curves = [(section.name, curve) for section in sections for curve in section.curves]
    varied = list(dict.fromkeys(n for _, c in curves for n in c.settings if n not in _SETTINGS))
    headings = [f"setting_{name}" if name in (*COLUMNS, *_FLAGS) else name for name in varied]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*COLUMNS, *_FLAGS, *headings])
    for name, curve in curves:
        is_under_trained = not curve.learned
        for run in (*curve.runs, *curve.diverged):
            presenter = presenter_of(run)
            spec = presenter.spec
            config = {"method": spec.settings[spec.known_by[-1]], **run.config}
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
