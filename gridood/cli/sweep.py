"""`gridood sweep`, and the flags and lines that `gridood reproduce` shares with it."""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gridood._runtime.progress import show_progress
from gridood.cli import parsing
from gridood.cli.output import say, tell
from gridood.cli.report import print_report
from gridood.cli.spec_flags import parse_run, parse_settings, parse_with_settings, run_parser
from gridood.errors import RunError, SpecError
from gridood.report.entries import command_of
from gridood.runs.api import read_config
from gridood.runs.spec import Spec
from gridood.studies.sweep import run_grid
from gridood.sweeps.executor import Executor, Folders
from gridood.sweeps.launch import choose_executor, plan_grid, unfinished
from gridood.sweeps.local import Processes, format_duration
from gridood.sweeps.slurm import Cluster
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
        "several. Put double quotes around a value that holds commas: 'shift=\"500,-30\",900'.",
    )
    text = "The number of seeds for each condition, counting up from --seed. By default 1."
    parser.add_count("--seeds", text, default=1)
    parser.add_path("--out", "The folder for the runs and the report. This flag is required.")
    add_executor_flags(parser)
    return parser


def add_executor_flags(parser: parsing.Parser) -> None:
    text = "Where to compute: cpu, cuda (every GPU) or cuda:N. The default, auto, prefers GPUs."
    parser.add_argument("--device", default="auto", help=text)
    text = "How many runs go at once. By default one for each GPU or core, and no limit on Slurm."
    parser.add_count("--workers", text)
    text = "slurm submits the runs as a job array and waits. local runs them without Slurm."
    parser.add_argument("--cluster", metavar="{slurm,local}", help=text)
    text = "Each job's time limit, %(default)s by default. A longer run is saved and requeued."
    parser.add_count("--minutes", text, default=Cluster.minutes)
    text = "Options to pass to sbatch, such as partition=gpu account=lab mem=8G."
    parser.add_argument(
        "--sbatch", nargs="*", action="extend", default=[], metavar="NAME=VALUE", help=text
    )
    parser.add_switch("--dry-run", "List the runs without starting them.")
    text = "List the runs without starting them, and time a few steps to say how long they take."
    parser.add_switch("--estimate", text)


def executor_of(flags: argparse.Namespace, folder: Path) -> Executor:
    return choose_executor(
        folder,
        device=flags.device,
        workers=flags.workers,
        cluster=flags.cluster,
        minutes=flags.minutes,
        sbatch=flags.sbatch,
    )


def list_runs(flags: argparse.Namespace, needed: Sequence[Spec[Any]], missing: Folders) -> None:
    """Each run's state and command. With --estimate, its time on this machine."""
    here, seconds = Processes(flags.device, flags.workers), {}
    if flags.estimate and missing:
        with show_progress() as progress:
            seconds = dict(zip(missing, here.estimate(missing, progress), strict=True))
    for spec in needed:
        pending = format_duration(seconds[spec]) if spec in seconds else "to do"
        say(f"{pending if spec in missing else 'done':8}{command_of(spec)}")
    if seconds:
        total, workers = sum(seconds.values()), len(here.devices(len(missing)))
        wall = format_duration(max(total / workers, *seconds.values()))
        say(f"About {format_duration(total)} of work: {wall} on {workers} worker(s)")


def refuse_failures(failures: Sequence[str]) -> None:
    for failure in failures:
        tell(failure)
    if failures:
        raise RunError(f"{len(failures)} run(s) failed; the others are kept")
