"""From a folder of stored results to its plots, page and table, and the runs that it lacks."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gridood._runtime.progress import show_progress
from gridood.report.conditions import condition_entries
from gridood.report.drawing import picture_of
from gridood.report.entries import Entry, render_csv, render_report
from gridood.report.page import PAGE_FILE, TABLE_FILE, write_beside_others
from gridood.report.plans import FigurePlan, conditions_in, find_curves, judge, judge_figure
from gridood.runs import results
from gridood.runs.spec import BUDGETS, Spec
from gridood.studies.binding.figures import scene_table
from gridood.studies.catalogue import all_plans, recipe_notes
from gridood.studies.relations.figures.code_statistics import (
    DISTANCE,
    SURVEY_PLANS,
    read_survey,
    survey_path,
    survey_spec,
    take_survey,
    write_survey,
)
from gridood.studies.relations.figures.lines import STANDARD
from gridood.sweeps.executor import Executor
from gridood.sweeps.launch import run_missing
from gridood.sweeps.store import Store, condition_of, read_store

_PREFACE = (
    "The claims are those of Mondal, Frankland, Webb and Cohen (eLife 89911) and, for binding, of "
    "O'Reilly and Busby (NIPS 2001), in our words. Those marked as our own go past the papers. "
    "A claim is judged only when all the runs it rests on are finished, and the verdict is about "
    "this budget. Only the paper budget has the published settings."
)


@dataclass(frozen=True)
class Report:
    entries: list[Entry]
    notes: list[str]  # what was left out or written under another name, and why
    page: Path
    table: Path


def budget_to_report(folder: Path, store: Store, asked: str | None = None) -> str | None:
    """The one with most runs, or the larger of equals. None if there is nothing to report at any.

    A sweep is in every report, so its runs count only where there are no others.
    """
    budgets = [asked] if asked else BUDGETS
    runs = Counter(spec.budget for spec in store.outside_sweeps())
    found = [budget for budget in budgets if runs[budget] or survey_path(folder, budget).exists()]
    if not found:
        runs = Counter(spec.budget for spec in store.runs)
        found = [budget for budget in budgets if runs[budget]]
    return max(reversed(found), key=lambda budget: runs[budget], default=None)


def make_report(
    folder: Path, store: Store, budget: str, asked: Collection[str] = (), recipe: str = STANDARD
) -> Report:
    """Draw every sweep, and every figure that has results at this budget, and judge the claims."""
    plans, own = all_plans(budget, recipe=recipe), [*map(condition_of, store.outside_sweeps())]
    usual = plans if recipe == STANDARD else all_plans(budget)
    figures = [
        _figure(name, plan, store, budget, recipe if plan != usual[name] else STANDARD)
        for name, plan in plans.items()
        # A condition of a sweep may happen to be a line of a figure, which nobody asked for.
        if name in asked or not conditions_in([plan]).isdisjoint(own)
    ]
    figures += _surveys(folder, budget)
    # It needs no runs, so it comes with its paper's other figures, or once it has been asked for.
    names = [*asked, *(figure.name for figure in figures)]
    was_drawn = any(folder.glob(f"figure-{scene_table.NAME}*.png"))
    if was_drawn or any(name.startswith("binding-") for name in names):
        figures.append(_scene_table(budget))

    planned = conditions_in(plans.values())
    others = [spec for spec in store.outside_sweeps() if condition_of(spec) not in planned]
    here = [spec for spec in others if spec.budget == budget]
    entries = figures + condition_entries(folder, store, here)
    notes = [f"left out: {message}" for message in store.unreadable]
    if elsewhere := len(others) - len(here):
        notes.append(f"left out: {elsewhere} run(s) at other budgets. Choose with --budget.")
    notes += recipe_notes(folder, here, budget, recipe)

    curves = [(entry.name, curve) for entry in entries for curve in entry.curves]
    shown = {budget} if figures else set()
    shown |= {run.config["budget"] for _, curve in curves for run in curve.runs + curve.diverged}
    budgets = " and ".join(name for name in BUDGETS if name in shown) or budget
    page = render_report(f"{budgets} budget", entries, [_PREFACE, *notes] if figures else notes)
    files = {
        f"figure-{picture.name}.{suffix}": contents
        for entry in entries
        for picture in entry.pictures
        if picture.name
        for suffix, contents in picture.files.items()
    }
    files |= {PAGE_FILE: page.encode(), TABLE_FILE: render_csv(curves).encode()}
    written = write_beside_others(folder, files, "report")
    notes += [
        f"{folder / usual} is not as a report left it, so it is kept, and the new one is {name}"
        for usual, name in written.items()
        if name != usual
    ]
    return Report(entries, notes, folder / written[PAGE_FILE], folder / written[TABLE_FILE])


def _figure(name: str, plan: FigurePlan, store: Store, budget: str, recipe: str) -> Entry:
    title = f"Figure {name}. {plan.title}" if name.isdigit() else plan.title
    curves = find_curves(plan, store.runs)
    finished = sum(curve.finished for curve in curves)
    planned = plan.seeds * sum(len(line.candidates) for line in plan.lines)
    named = "" if recipe == STANDARD else f", {recipe} recipe"
    status = f"{budget} budget{named}, {finished} of {planned} runs"
    if 0 < finished < planned:
        status += ", incomplete"
    pictures = []
    if drawn := [curve for curve in curves if curve.runs or plan.plot.shows_diverged]:
        caption = f"{plan.caption} {plan.plot.how_to_read}".strip()
        pictures.append(picture_of(plan.plot.draw(title, drawn), name, title, caption))
    verdicts = judge_figure(plan, curves, budget)
    return Entry(name, title, status, pictures, curves, verdicts, _command(name, budget, recipe))


def _command(name: str, budget: str, recipe: str = STANDARD) -> str:
    named = [] if recipe == STANDARD else ["--recipe", recipe]
    return shlex.join(["gridood", "reproduce", name, "--budget", budget, *named])


def _scene_table(budget: str) -> Entry:
    name, title, verdicts = scene_table.NAME, scene_table.TITLE, scene_table.verdicts()
    picture = picture_of(scene_table.draw(), name, title, scene_table.CAPTION)
    command = _command(name, budget)
    return Entry(name, title, "computed", [picture], verdicts=verdicts, command=command)


def _surveys(folder: Path, budget: str) -> Iterator[Entry]:
    if not (path := survey_path(folder, budget)).exists():
        return
    survey, status = read_survey(path), f"{budget} budget, seed 0"
    evidence = {DISTANCE: survey.by_operation()}
    for name, plan in SURVEY_PLANS.items():
        picture = picture_of(plan.draw(plan.title, survey), name, plan.title, plan.caption)
        verdicts = [judge(claim, evidence, budget) for claim in plan.claims]
        command = _command(name, budget)
        yield Entry(name, plan.title, status, [picture], verdicts=verdicts, command=command)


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
