"""The sections of a relations run's page, in order. One that cannot be made says why."""

from collections.abc import Iterator
from dataclasses import replace

from gridood._runtime.progress import Progress
from gridood.errors import DataError, RunError
from gridood.report.sections import Section
from gridood.runs.loading import OpenedRun
from gridood.studies.relations.insides import cell_sections as cells
from gridood.studies.relations.insides import error_sections as mistakes
from gridood.studies.relations.insides import reasoner_sections as reasoner
from gridood.studies.relations.insides.gates import gates_of
from gridood.studies.relations.insides.selection import Selection, every_split
from gridood.tasks.problems import TRAIN, VALIDATION, Split

_NEED_PROBLEMS = (reasoner.TUNING, mistakes.ERRORS)


def sections(run: OpenedRun, problems: int, progress: Progress) -> Iterator[Section]:
    yield cells.band_scores(run)
    try:
        gates = gates_of(run, progress)
        yield cells.gate_values(run, gates)
    except (RunError, DataError) as error:
        gates = None
        yield Section(cells.GATES, f"There are none to show: {error}.")
    if run.model is None:
        yield from _left_out((cells.RATE_MAPS, *_NEED_PROBLEMS), run.why_no_model)
        return
    yield cells.rate_maps(run, gates)
    try:
        every, gone = every_split(run.model, run.spec)
    except DataError as error:
        yield from _left_out(_NEED_PROBLEMS, str(error))
        return

    def first_of(*splits: Split) -> Selection:
        return replace(every, rows={split: every.rows[split][:problems] for split in splits})

    if not every.rows:
        yield from _left_out(_NEED_PROBLEMS, gone[TRAIN.name])
        return
    with every.testing():
        try:
            if TRAIN.name in gone:
                raise RunError(gone[TRAIN.name])
            familiar = first_of(VALIDATION, TRAIN)
            found = [reasoner.tuning(familiar, 2 * problems), reasoner.attention(familiar)]
        except RunError as error:
            found = [*_left_out((reasoner.TUNING,), str(error))]
        notes = [f"Some maps are left out: {why}." for why in dict.fromkeys(gone.values())]
        found += mistakes.errors(first_of(*mistakes.splits_to_map(every.rows)), progress, notes)
    yield from found


def _left_out(titles: tuple[str, ...], why: str) -> Iterator[Section]:
    return (Section(title, f"This is left out: {why}.") for title in titles)
