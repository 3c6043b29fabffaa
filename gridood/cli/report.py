"""`gridood report`."""

from collections.abc import Collection

from gridood.cli import parsing
from gridood.cli.output import say, tell
from gridood.errors import RunError
from gridood.report.curves import Curve
from gridood.report.entries import mean_scores
from gridood.runs.registry import load_plugins
from gridood.runs.spec import BUDGETS, check_budget
from gridood.studies.relations.figures.lines import RECIPES, STANDARD
from gridood.studies.report import Report, budget_to_report, make_report
from gridood.sweeps.store import read_store


def main(arguments: list[str]) -> None:
    flags = _parser().parse(arguments)
    load_plugins(flags.plugin)
    if flags.budget is not None:
        check_budget(flags.budget)
    if not flags.folder.is_dir():
        raise RunError(f"{flags.folder} is not a folder")
    store = read_store(flags.folder)
    budget = budget_to_report(flags.folder, store, flags.budget)
    if budget is None:
        wanted = f"results at the {flags.budget} budget" if flags.budget else "results"
        reason = "".join(f": {message}" for message in store.unreadable[:1])
        for message in store.unreadable[1:]:
            tell(f"left out: {message}")
        raise RunError(f"{flags.folder} holds no readable {wanted}{reason}")
    print_report(make_report(flags.folder, store, budget, recipe=flags.recipe))


def add_recipe_flags(parser: parsing.Parser, budget: str | None, about_budget: str) -> None:
    parser.add_argument("--budget", default=budget, metavar=_one_of(BUDGETS), help=about_budget)
    parser.add_argument(
        "--recipe",
        default=STANDARD,
        metavar=_one_of(RECIPES),
        help="How thoroughly the DPP paper's figures are trained at the quick budget. standard, "
        "the default, has lighter networks for most figures. full has the sizes of `gridood run` "
        "for all, and more seeds and values. long trains one seed for six times the steps.",
    )


def print_report(report: Report, only: Collection[str] = ()) -> None:
    for note in report.notes:
        tell(note)
    for entry in report.entries:
        if entry.name in only or not only:
            say("")
            say(f"{entry.title} ({entry.status})")
            for verdict in entry.verdicts:
                say(f"  {verdict.status:13}  {verdict.claim}. {verdict.evidence}")
            for curve in entry.curves:
                if curve.folders:
                    say(f"  {curve.flagged_name}: {_scores(curve)}")
            for note in entry.notes:
                say(f"  {note}.")
    files = f"{report.page.name}, {report.table.name} and the figures"
    say("")
    say(f"In {report.page.parent}: {files}")


def _scores(curve: Curve) -> str:
    words = [f"{len(curve.diverged)} diverged"] if curve.diverged else []
    for heading, score in mean_scores(curve).items():
        if not heading.startswith("train"):
            words.append(f"{heading.replace(', pooled', ' (pooled)')} {score:{curve.style}}")
    return ", ".join(words)


def _one_of(names: Collection[str]) -> str:
    return "{" + ",".join(names) + "}"


def _parser() -> parsing.Parser:
    text = "Write the figures, the HTML page and the CSV again from stored results."
    parser = parsing.Parser("report", text)
    parser.add_path("folder", "The folder to search for runs. The report is written into it.")
    add_recipe_flags(parser, None, "The budget to report on. By default the one with most runs.")
    parser.add_plugin()
    return parser
