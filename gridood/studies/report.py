"""From a folder of stored results to its plots, page and table. Nothing is trained here."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gridood.report.conditions import condition_sections
from gridood.report.files import PAGE_FILE, TABLE_FILE, write_beside_others
from gridood.report.findings import find_curves, judge, judge_figure
from gridood.report.formats import with_picture
from gridood.report.notes import notes_of
from gridood.report.page import Entry, render_page
from gridood.report.plans import FigurePlan, conditions_in
from gridood.report.table import render_table
from gridood.runs.spec import BUDGETS
from gridood.studies.binding.figures import plots as binding_plots
from gridood.studies.binding.figures import scene_table
from gridood.studies.catalogue import all_plans, recipe_notes
from gridood.studies.relations.figures.code_statistics import (
    DISTANCE,
    SURVEY_PLANS,
    read_survey,
    survey_path,
)
from gridood.studies.relations.figures.recipes import STANDARD
from gridood.sweeps.store import Store, condition_of

_PREFACE = (
    "The claims are those of Mondal, Frankland, Webb and Cohen (eLife 89911) and, for binding, of "
    "O'Reilly and Busby (NIPS 2001), in our words. Those marked as our own go past the papers. "
    "A claim is judged only when all the runs it rests on are finished, and the verdict is about "
    "this budget. Only the paper budget has the published settings."
)


@dataclass(frozen=True)
class Report:
    sections: list[Entry]
    notes: list[str]  # what was left out or written under another name, and why
    page: Path
    table: Path


def make_report(
    folder: Path, store: Store, budget: str, asked: Collection[str] = (), recipe: str = STANDARD
) -> Report:
    """Draw every sweep, and every figure that has results at this budget, and judge the claims."""
    plans, own = all_plans(budget, recipe=recipe), [*map(condition_of, store.outside_sweeps())]
    usual = plans if recipe == STANDARD else all_plans(budget)
    figures = [
        _figure(
            name,
            plan,
            store,
            budget,
            recipe
            if (plan.lines, plan.seeds) != (usual[name].lines, usual[name].seeds)
            else STANDARD,
        )
        for name, plan in plans.items()
        # A condition of a sweep may happen to be a line of a figure, which nobody asked for.
        if name in asked or not conditions_in([plan]).isdisjoint(own)
    ]
    figures += _surveys(folder, budget)
    # It needs no runs, so it is drawn once it has been asked for.
    if scene_table.NAME in asked or any(folder.glob(f"figure-{scene_table.NAME}*.png")):
        figures.append(_scene_table(budget))

    planned = conditions_in(plans.values())
    others = [spec for spec in store.outside_sweeps() if condition_of(spec) not in planned]
    here = [spec for spec in others if spec.budget == budget]
    sections = figures + [
        replace(section, tables=binding_plots.error_tables(section.curves))
        for section in condition_sections(folder, store, here)
    ]
    notes = [f"left out: {message}" for message in store.unreadable]
    if elsewhere := len(others) - len(here):
        notes.append(f"left out: {elsewhere} run(s) at other budgets. Choose with --budget.")
    notes += recipe_notes(folder, here, budget, recipe)
    sections = [replace(section, notes=notes_of(section.curves)) for section in sections]

    shown = {budget} if figures else set()
    shown |= {r.config["budget"] for s in sections for c in s.curves for r in c.runs + c.diverged}
    budgets = " and ".join(name for name in BUDGETS if name in shown) or budget
    page = render_page(sections, budgets, notes, _PREFACE if figures else "")
    # The section of a lone run is named after its folder, which has its picture already.
    files = {
        f"figure-{s.name}.{suffix}": contents
        for section in sections
        for s in section.pictures
        if s.image and "/" not in s.name
        for suffix, contents in {"png": s.image, **s.vectors}.items()
    }
    files |= {PAGE_FILE: page.encode(), TABLE_FILE: render_table(sections).encode()}
    names = write_beside_others(folder, files, "report")
    notes += [
        f"{folder / usual} is not as a report left it, so it is kept, and the new one is {name}"
        for usual, name in names.items()
        if name != usual
    ]
    return Report(sections, notes, folder / names[PAGE_FILE], folder / names[TABLE_FILE])


def _figure(name: str, plan: FigurePlan, store: Store, budget: str, recipe: str) -> Entry:
    title = f"Figure {name}. {plan.title}" if name.isdigit() else plan.title
    curves = find_curves(plan, store.runs)
    finished = sum(curve.finished for curve in curves)
    planned = plan.seeds * sum(len(line.candidates) for line in plan.lines)
    named = "" if recipe == STANDARD else f", {recipe} recipe"
    status = f"{budget} budget{named}, {finished} of {planned} runs"
    status += ", incomplete" if 0 < finished < planned else ""
    section = Entry(
        name,
        title,
        status,
        None,
        curves,
        judge_figure(plan, curves, budget),
        binding_plots.error_tables(curves),
        f"{plan.caption} {plan.plot.how_to_read}".strip(),
        _command(name, budget, recipe),
    )
    drawn = [c for c in curves if c.runs or plan.plot.shows_diverged]
    return with_picture(section, plan.plot.draw(title, drawn)) if drawn else section


def _command(name: str, budget: str, recipe: str = STANDARD) -> str:
    named = [] if recipe == STANDARD else ["--recipe", recipe]
    return shlex.join(["gridood", "reproduce", name, "--budget", budget, *named])


def _without_runs(name: str, title: str, caption: str, status: str, budget: str) -> Entry:
    return Entry(name, title, status, None, caption=caption, command=_command(name, budget))


def _scene_table(budget: str) -> Entry:
    section = _without_runs(
        scene_table.NAME, scene_table.TITLE, scene_table.CAPTION, "computed", budget
    )
    figure = scene_table.draw()
    return with_picture(replace(section, verdicts=scene_table.verdicts()), figure)


def _surveys(folder: Path, budget: str) -> Iterator[Entry]:
    if not (path := survey_path(folder, budget)).exists():
        return
    survey = read_survey(path)
    for name, plan in SURVEY_PLANS.items():
        section = _without_runs(name, plan.title, plan.caption, f"{budget} budget, seed 0", budget)
        verdicts = [
            judge(claim, {DISTANCE: survey.by_operation()}, budget) for claim in plan.claims
        ]
        figure = plan.draw(plan.title, survey)
        yield with_picture(replace(section, verdicts=verdicts), figure)
