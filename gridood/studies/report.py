"""From a folder of stored results to its plots, page and table. Nothing is trained here."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from gridood.experiments.kinds import kind_of
from gridood.report import binding_plots, binding_units
from gridood.report.comparison import draw_comparison
from gridood.report.curves import Curve
from gridood.report.far_tests import draw_tests
from gridood.report.findings import find_curves, judge, judge_figure
from gridood.report.page import Section, render_page
from gridood.report.plans import FigurePlan
from gridood.report.style import png
from gridood.report.survey_plots import draw_code, draw_distances
from gridood.report.table import render_table
from gridood.runs import results
from gridood.runs.store import Store
from gridood.studies.binding.figures import table as binding_table
from gridood.studies.catalogue import all_plans
from gridood.studies.relations.figures.survey import DISTANCE, OPERATIONS, SURVEY_PLANS, survey_path

PAGE_FILE, TABLE_FILE = "report.html", "results.csv"
PICTURES = {
    "regions": draw_comparison,
    "tests": draw_tests,
    "training sets": binding_plots.draw_training_sets,
    "bars": binding_plots.draw_bars,
    "hidden units": binding_units.draw_units,
}


def write_report(
    folder: Path, store: Store, budget: str, asked: Collection[str] = ()
) -> list[Section]:
    """Draw every figure that has results at this budget, and judge every claim."""
    plans = all_plans(budget, store.runs)
    figures = [_figure(name, plan, store, budget) for name, plan in plans.items()]
    figures += _surveys(folder, budget)
    # It needs no runs, so it is drawn once it has been asked for.
    if binding_table.NAME in asked or (folder / f"figure-{binding_table.NAME}.png").exists():
        figures.append(_scene_table())
    sections = [*figures, *_other_runs(folder, store, plans, budget)]

    notes = [f"Left out: {message}" for message in store.unreadable]
    if elsewhere := sum(spec.budget != budget for spec in store.runs):
        notes.append(f"Left out: {elsewhere} run(s) at other budgets. Choose with --budget.")
    files = {f"figure-{figure.name}.png": figure.image for figure in figures if figure.image}
    files[PAGE_FILE] = render_page(sections, budget, notes).encode(errors="replace")
    files[TABLE_FILE] = render_table(sections).encode(errors="replace")
    results.write_files(folder, files)
    return sections


def _figure(name: str, plan: FigurePlan, store: Store, budget: str) -> Section:
    title = f"Figure {name}. {plan.title}" if name.isdigit() else plan.title
    curves = find_curves(plan, store.runs)
    finished = sum(curve.finished for curve in curves)
    planned = plan.seeds * sum(len(line.candidates) for line in plan.lines)
    status = f"{budget} budget, {finished} of {planned} runs"
    status += ", incomplete" if 0 < finished < planned else ""
    image = png(PICTURES[plan.picture](f"{title} ({status})", curves)) if curves else None
    verdicts = judge_figure(plan, curves, budget)
    return Section(name, title, status, image, curves, verdicts, binding_plots.error_tables(curves))


def _scene_table() -> Section:
    rows, title = binding_table.rows(), binding_table.TITLE
    image = png(binding_units.draw_scene_table(title, rows))
    return Section(binding_table.NAME, title, "computed", image, verdicts=binding_table.verdicts())


def _surveys(folder: Path, budget: str) -> Iterator[Section]:
    path = survey_path(folder, budget)
    survey = results.read_survey(path) if path.exists() else None
    distances = dict(zip(OPERATIONS, survey.distances.tolist(), strict=True)) if survey else {}
    evidence = {DISTANCE: distances} if survey else {}
    for name, plan in SURVEY_PLANS.items():
        title = f"Section {name}. {plan.title}" if name[0].isdigit() else plan.title
        status, image = f"{budget} budget, {'seed 0' if survey else 'not run'}", None
        if survey:
            heading = f"{title} ({status})"
            drawn = (
                draw_distances(heading, distances) if plan.claims else draw_code(heading, survey)
            )
            image = png(drawn)
        verdicts = [judge(claim, evidence, budget) for claim in plan.claims]
        yield Section(name, title, status, image, verdicts=verdicts)


def _other_runs(
    folder: Path, store: Store, plans: dict[str, FigurePlan], budget: str
) -> Iterator[Section]:
    """Runs whose settings no figure has, such as the user's own variants."""
    planned = {spec for plan in plans.values() for line in plan.lines for spec in line.candidates}
    for spec, result in store.runs.items():
        if spec.budget == budget and replace(spec, seed=0) not in planned:
            label = f"./{store.folders[spec].relative_to(folder)}"
            status = f"{budget} budget, in no figure"
            kind = kind_of(spec)
            scored, diverged = ((result,), ()) if result.scores else ((), (result,))
            curves = [Curve(getattr(spec, kind.variant[-1]), scored, diverged=diverged)]
            tables = binding_plots.error_tables(curves)
            yield Section(label, f"Run {label}", status, kind.plot(result), curves, tables=tables)
