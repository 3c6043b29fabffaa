"""Do the runs behind some of the catalogue's figures, and report on them."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from gridood._runtime.progress import show_progress
from gridood.runs import results
from gridood.runs.spec import Spec
from gridood.studies.relations.figures.code_statistics import (
    SURVEY_PLANS,
    survey_path,
    survey_spec,
    take_survey,
    write_survey,
)
from gridood.studies.report import Report, make_report
from gridood.sweeps.executor import Executor
from gridood.sweeps.launch import run_missing
from gridood.sweeps.store import read_store


def reproduce(
    figures: Collection[str],
    runs: Iterable[Spec[Any]],
    folder: Path,
    executor: Executor,
    *,
    budget: str,
    recipe: str,
) -> tuple[Report, list[str]]:
    """Returns the report, and a message for each run that failed."""
    with results.claim_folder(folder):
        with show_progress() as progress:
            path = survey_path(folder, budget)
            if SURVEY_PLANS.keys() & figures and not path.exists():
                write_survey(path, take_survey(survey_spec(budget), progress))
            failures = run_missing(runs, folder, executor, progress)
        return make_report(folder, read_store(folder), budget, figures, recipe), failures
