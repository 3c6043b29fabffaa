"""Results for people to read."""

from rich.console import Console

from gridood.cli.output import is_first_rank
from gridood.report.presenter import presenter_of
from gridood.runs.results import Result


def print_result(result: Result) -> None:
    if not is_first_rank():
        return
    presenter = presenter_of(result)
    for item in (*presenter.printout(), *presenter.note_lines()):
        if isinstance(item, str):
            print(item)  # rich would wrap a long line.
        else:
            Console(markup=False, emoji=False).print(item)
