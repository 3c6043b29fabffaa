"""The report's numbers as a tidy CSV: one row for each score of each run of each line."""

import csv
import io
from collections.abc import Sequence

from gridood.report.page import Section
from gridood.report.text import printable, spelt
from gridood.runs.spec import stored_spec

_SETTINGS = ("task", "budget", "reasoner", "method", "code", "readout")
COLUMNS = ("figure", "line", "chosen", *_SETTINGS, "bands", "seed", "split", "k", "metric", "value")


def render_table(sections: Sequence[Section]) -> str:
    """A run that is in no figure has its folder there, and a column for each varied setting."""
    curves = [(section.name, curve) for section in sections for curve in section.curves]
    varied = list(dict.fromkeys(n for _, c in curves for n in c.settings if n not in _SETTINGS))
    headings = [f"setting_{name}" if name in COLUMNS else name for name in varied]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*COLUMNS, *headings])
    for name, curve in curves:
        for run in (*curve.runs, *curve.diverged):
            spec = stored_spec(run.config)
            config = {"method": spec.settings[spec.known_by[-1]], **run.config}
            start = _cells(curve.folders.get(run.seed, name), curve.label, curve.choice)
            start += _cells(*map(config.get, _SETTINGS), " ".join(map(str, run.bands)), run.seed)
            end = _cells(*map(spec.settings.get, varied))
            rows = [(s.split, s.k, s.metric, s.value) for s in spec.study.measurements(run)]
            if run.diverged_step is not None:
                rows.append(("train", None, "diverged by step", run.diverged_step))
            writer.writerows([*start, printable(split), *row, *end] for split, *row in rows)
    return text.getvalue()


def _cells(*values: object) -> list[str]:
    return [printable(spelt(value)) for value in values]
