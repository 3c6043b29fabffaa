"""`gridood report`."""

import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from gridood.errors import SpecError
from gridood.experiments.budgets import BUDGETS
from gridood.runs import results
from gridood.runs.store import Store, read_store
from gridood.studies.relations.figures.survey import survey_path

BUDGET_FLAG = tyro.conf.arg(metavar="{" + ",".join(BUDGETS) + "}")


@dataclass(frozen=True)
class Report:
    """Redraw the figures, the HTML page and the CSV from the results stored under a folder."""

    folder: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="DIR")]
    """Searched for result.json files. The report is written into it."""
    budget: Annotated[str | None, BUDGET_FLAG] = None
    """Whose runs to report. By default the largest budget that has any."""

    def execute(self, arguments: list[str]) -> None:
        if self.budget is not None:
            check_budget(self.budget)
        if not self.folder.is_dir():
            raise results.RunError(f"{self.folder} is not a folder")
        store = read_store(self.folder)
        used = {spec.budget for spec in store.runs}
        found = [
            budget
            for budget in ([self.budget] if self.budget else BUDGETS)
            if budget in used or survey_path(self.folder, budget).exists()
        ]
        if not found:
            wanted = f"results at the {self.budget} budget" if self.budget else "results"
            reason = "".join(f": {message}" for message in store.unreadable[:1])
            raise results.RunError(f"{self.folder} holds no readable {wanted}{reason}")
        show_report(self.folder, store, found[-1])


def check_budget(budget: str) -> None:
    if budget not in BUDGETS:
        raise SpecError("budget", " or ".join(BUDGETS), budget)


def show_report(folder: Path, store: Store, budget: str, only: Collection[str] = ()) -> None:
    """Write the whole report, and print the verdicts of the figures named, or of all drawn."""
    # matplotlib is slow to import.
    from gridood.studies.report import PAGE_FILE, TABLE_FILE, write_report

    for message in store.unreadable:
        print(f"gridood: left out: {message}", file=sys.stderr)
    for section in write_report(folder, store, budget, only):
        if section.name in only if only else section.image:
            print(f"\n{section.title} ({section.status})")
            for verdict in section.verdicts:
                details = "; ".join(filter(None, (verdict.ours, verdict.note)))
                print(f"  {verdict.status:8}  {verdict.claim} [{verdict.test}]: {details}")
    print(f"\nIn {folder}: {PAGE_FILE}, {TABLE_FILE} and the figures")
