"""The report's numbers as a tidy CSV: one row for each score of each run of each line."""

import csv
import io
from collections.abc import Iterator, Sequence

from gridood.report.page import Section
from gridood.runs.results import Result

_SETTINGS = ("task", "budget", "reasoner", "method", "code", "readout")


def render_table(sections: Sequence[Section]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        ["figure", "line", "chosen", *_SETTINGS, "bands", "seed", "split", "k", "metric", "value"]
    )
    for section in sections:
        for curve in section.curves:
            for run in (*curve.runs, *curve.diverged):
                config = {"method": run.config.get("rule"), **run.config}
                start = [section.name, curve.label, curve.choice, *map(config.get, _SETTINGS)]
                start += [" ".join(map(str, run.bands)), run.seed]
                writer.writerows([*start, *row] for row in _measurements(run))
    return text.getvalue()


def _measurements(run: Result) -> Iterator[tuple[str, int | None, str, float]]:
    yield from ((score.split, score.k, score.metric, score.value) for score in run.scores)
    for split, errors in run.details.get("errors", {}).items():
        yield from ((split, None, f"error: {part}", value) for part, value in errors.items())
    if run.diverged_step is not None:
        yield "train", None, "diverged by step", run.diverged_step
