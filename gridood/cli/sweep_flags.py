"""What `sweep` and `reproduce` share: where their runs are done, and how they are listed."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gridood._runtime.progress import show_progress
from gridood.cli import parsing
from gridood.cli.output import say, tell
from gridood.errors import RunError
from gridood.report.entries import command_of
from gridood.runs.spec import Spec
from gridood.sweeps.executor import Executor, Folders
from gridood.sweeps.launch import choose_executor
from gridood.sweeps.local import Processes, format_duration
from gridood.sweeps.slurm import Cluster


def add_executor_flags(parser: parsing.Parser) -> None:
    add = parser.add_argument
    text = "Where to compute: cpu, cuda (every GPU) or cuda:N. The default, auto, prefers GPUs."
    add("--device", default="auto", help=text)
    text = "How many runs go at once. By default one for each GPU or core, and no limit on Slurm."
    add("--workers", type=parsing.whole, metavar="N", help=text)
    text = "slurm submits the runs as a job array and waits. local runs them without Slurm."
    add("--cluster", metavar="{slurm,local}", help=text)
    text = "Each job's time limit, %(default)s by default. A longer run is saved and requeued."
    add("--minutes", type=parsing.whole, default=Cluster.minutes, metavar="N", help=text)
    text = "Options to pass to sbatch, such as partition=gpu account=lab mem=8G."
    add("--sbatch", nargs="*", action="extend", default=[], metavar="NAME=VALUE", help=text)
    add("--dry-run", action="store_true", help="List the runs without starting them.")
    text = "List the runs without starting them, and time a few steps to say how long they take."
    add("--estimate", action="store_true", help=text)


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
