"""`gridood.inspect`: one page on what a run chose, what it learned, and where it errs."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gridood._runtime.files import folder_from
from gridood._runtime.progress import Progress, reporting
from gridood._runtime.text import format_value
from gridood._runtime.torch_modes import torch_defaults
from gridood.errors import RunError, SpecError
from gridood.report.drawing import literal_text
from gridood.report.page import render_page, write_beside_others
from gridood.report.presenter import Presenter, presenter_of
from gridood.report.sections import Folded, Section, Table
from gridood.runs.loading import ModelOrFolder, OpenedRun, open_run
from gridood.runs.registry import Plugins
from gridood.runs.settings import whole_number
from gridood.runs.spec import digest

PAGE_FILE = "inspect.html"
PROBLEMS = 2000


@torch_defaults()
def inspect(
    run: ModelOrFolder,
    out: str | os.PathLike[str] | None = None,
    *,
    problems: int = PROBLEMS,
    device: str | torch.device | None = None,
    plugins: Plugins = (),
    progress: bool | Progress = False,
) -> Path:
    """Write one HTML page that needs no other file, and return its path.

    Args:
        run: a run's folder, or a model from `gridood.run` or `gridood.load`.
        out: the page's path. By default it is inspect.html in the run's folder. Only an unedited
            page of the same run is replaced. Beside any other file, the page gets another name.
        problems: at most this many problems of each split go into the maps.
        device: where a folder's model is run; auto by default.
        plugins: Python files or modules that register the run's outside parts.
        progress: whether to show progress, or a function to report it to.
    """
    if (count := whole_number("problems", str(problems))) < 1:
        raise SpecError("problems", "at least 1", problems)
    if out is not None:
        path = folder_from(out)
    elif isinstance(run, nn.Module):
        raise SpecError("out", "the page's path, since a model has no folder", out)
    else:
        path = folder_from(run, "run") / PAGE_FILE
    if path.is_dir():
        path /= PAGE_FILE
    opened = open_run(run, device, plugins)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise RunError(f"cannot write to {path.parent}: it is read-only; choose another --out")
    with reporting(progress) as report:
        page = _page_of(opened, count, report)
    if isinstance(run, nn.Module):
        subject = digest(opened.spec.identity)
    else:
        subject = os.path.relpath(folder_from(run, "run").resolve(), path.parent.resolve())
    names = write_beside_others(path.parent, {path.name: page.encode()}, f"inspect {subject}")
    return path.parent / names[path.name]


@literal_text
def _page_of(run: OpenedRun, problems: int, progress: Progress) -> str:
    presenter = presenter_of(run.result)
    sections = [_scores(run, presenter), *presenter.sections(run, problems, progress)]
    rows = [(name, format_value(value)) for name, value in run.spec.settings.items()]
    settings = Folded("The run's settings", Table([("setting", "value"), *rows]))
    return render_page("inspect.html", presenter.title(), sections, settings=settings)


def _scores(run: OpenedRun, presenter: Presenter[Any]) -> Section:
    if not run.result.scores:
        return Section("Scores", f"There are none: {run.why_no_model}.")
    columns = [column for column in zip(*presenter.rows(), strict=True) if any(column[1:])]
    table = Table(list(zip(*columns, strict=True)))
    return Section("Scores", "The run's stored scores.", [table, *presenter.note_lines()])
