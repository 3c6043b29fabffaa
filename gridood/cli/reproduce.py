"""`gridood reproduce`."""

from collections.abc import Sequence
from pathlib import Path

from gridood.cli import parsing
from gridood.cli.output import say, tell
from gridood.cli.report import add_recipe_flags, print_report
from gridood.cli.sweep import add_executor_flags, executor_of, list_runs, refuse_failures
from gridood.report.plans import runs_needed
from gridood.runs.registry import load_plugins
from gridood.studies.catalogue import WITHOUT_RUNS, all_plans, recipe_notes
from gridood.studies.report import reproduce
from gridood.sweeps.executor import check_count
from gridood.sweeps.launch import unfinished
from gridood.sweeps.store import read_store

_GROUPS = ("binding", "beyond", "raven")


def main(arguments: list[str]) -> None:
    flags = _parser().parse(arguments)
    load_plugins(flags.plugin)
    budget, recipe = flags.budget, flags.recipe
    plans = all_plans(budget, recipe=recipe)
    check_count("seeds", flags.seeds)
    names = _names(flags.figures, [*plans, *WITHOUT_RUNS])
    folder = flags.out or Path("reports", budget)
    executor, store = executor_of(flags, folder), read_store(folder)
    needed = runs_needed([plans[name] for name in names if name in plans], flags.seeds)
    missing = unfinished(folder, needed, store)

    say(f"{len(needed)} run(s) at the {budget} budget, {len(missing)} to do")
    if missing:
        for note in recipe_notes(folder, store.runs, budget, recipe):
            tell(note)
    if flags.dry_run or flags.estimate:
        list_runs(flags, needed, missing)
        return
    report, failures = reproduce(names, needed, folder, executor, budget=budget, recipe=recipe)
    print_report(report, names)
    refuse_failures(failures)


def _names(figures: Sequence[str], known: list[str]) -> list[str]:
    groups = {group: [n for n in known if n.startswith(f"{group}-")] for group in _GROUPS}
    meanings = {"all": known, **groups, **{name: [name] for name in known}}
    wrong = [name for name in figures if name not in meanings]
    if wrong or not figures:
        found = repr(wrong[0]) if wrong else "none"
        raise parsing.UsageError(f"figures: expected any of {' '.join(meanings)}, got {found}")
    return [name for given in figures for name in meanings[given]]


def _parser() -> parsing.Parser:
    text = (
        "Do the runs behind some of the papers' figures, draw the figures, and check the papers' "
        "claims against them. Runs that have already finished are not repeated."
    )
    parser = parsing.Parser("reproduce", text)
    text = (
        "A figure of the DPP paper (3 to 19), another figure (such as headline, controls, code, "
        f"7.2 or binding-3), or a group of figures ({', '.join(_GROUPS)} or all)."
    )
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help=text)
    text = "The size of the runs, and how many seeds and penalty weights to try. By default quick."
    add_recipe_flags(parser, "quick", text)
    parser.add_path("--out", "The folder for the runs and the report. By default reports/BUDGET.")
    parser.add_count(
        "--seeds", "The number of seeds for each line of a figure. By default the budget decides."
    )
    add_executor_flags(parser)
    parser.add_plugin()
    return parser
