"""`gridood sweep`."""

import csv
from collections.abc import Sequence
from typing import Any

from gridood.cli import parsing
from gridood.cli.output import say, tell
from gridood.cli.report import print_report
from gridood.cli.spec_flags import parse_run, parse_settings, parse_with_settings, run_parser
from gridood.cli.sweep_flags import add_executor_flags, executor_of, list_runs, refuse_failures
from gridood.errors import SpecError
from gridood.runs.config_files import read_config
from gridood.studies.sweep import run_grid
from gridood.sweeps.grid import plan_grid
from gridood.sweeps.launch import unfinished
from gridood.sweeps.store import read_store


def main(arguments: list[str]) -> None:
    flags, fixed = parse_run(_parser(), arguments)
    if flags.out is None:
        raise parsing.UsageError("Missing from gridood sweep: --out DIR")
    vary = _axes(flags.vary)
    typed = {"task": fixed["task"], **parse_with_settings(_parser(), arguments)[1]}
    if both := [name for name in typed if name in vary and name != "task"]:
        raise SpecError("vary", "a setting that is not also given a fixed value", both[0])
    executor = executor_of(flags, flags.out)

    def settings_with(values: dict[str, str]) -> dict[str, Any]:
        texts = typed | values
        from_file = {} if flags.config is None else read_config(flags.config, texts)
        return from_file | parse_settings(texts, from_file | texts)

    grid = plan_grid(settings_with, vary, flags.seeds, executor)
    for note in grid.notes:
        tell(note)
    needed = grid.runs
    missing = unfinished(flags.out, needed, read_store(flags.out))
    sizes = f"{len(grid.conditions)} condition(s) with {grid.seeds} seed(s)"
    say(f"{sizes}: {len(needed)} run(s), {len(missing)} to do")
    if flags.dry_run or flags.estimate:
        list_runs(flags, needed, missing)
        return
    report, failures = run_grid(grid, flags.out, executor)
    print_report(report)
    refuse_failures(failures)


def _axes(texts: Sequence[str]) -> dict[str, list[str]]:
    """Each setting's values as they were typed. They are a row of CSV."""
    axes: dict[str, list[str]] = {}
    for text in texts:
        flag, _, listed = text.partition("=")
        name = flag.strip().removeprefix("--").replace("-", "_")
        try:
            (values,) = csv.reader([listed], skipinitialspace=True, strict=True)
        except csv.Error:
            values = []
        if not (name and values):
            expected = 'NAME=VALUE,VALUE, with "double quotes" around a value that holds commas'
            raise SpecError("vary", expected, text)
        if name in axes:
            raise SpecError("vary", "each setting once, with all its values", text)
        axes[name] = [value.strip() for value in values]
    return axes


def _parser() -> parsing.Parser:
    parser = run_parser(
        "sweep",
        "Run every combination of some settings with several seeds, and compare them in a report. "
        "The flags of `gridood run` fix the other settings. Give the same command again to resume.",
    )
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="A setting or part and its values, such as hidden-size=8,32. Repeat it to vary "
        "several. "
        "Put double quotes around a value that holds commas: 'shift=\"500,-30\",900'.",
    )
    text = "The number of seeds for each condition, counting up from --seed. By default 1."
    parser.add_argument("--seeds", type=parsing.whole, default=1, metavar="N", help=text)
    text = "The folder for the runs and the report. This flag is required."
    parser.add_argument("--out", type=parsing.folder, metavar="DIR", help=text)
    add_executor_flags(parser)
    return parser
