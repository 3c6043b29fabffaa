"""The released commands: dataclasses for tyro to parse, which hand over to the command line."""

import contextlib
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro
from rich.text import Text

from gridood._compat.conversion import to_core
from gridood._compat.kinds import Spec, kind_of
from gridood._compat.specs import TASK, BindingSpec, RunSpec
from gridood._compat.sweeps import core_store
from gridood._compat.tables import TASKS
from gridood.cli import doctor, report, reproduce, run
from gridood.cli.parsing import UsageError, flag_of
from gridood.runs import naming
from gridood.runs.executors.slurm import Cluster
from gridood.runs.settings import whole_number
from gridood.runs.spec import BUDGETS
from gridood.runs.store import Store

BUDGET_FLAG = tyro.conf.arg(metavar="{" + ",".join(BUDGETS) + "}")
LargeInt = Annotated[
    int,
    tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="INT",
        instance_from_str=lambda words: whole_number("value", words[0]),
        is_instance=lambda value: isinstance(value, int),
        str_from_instance=lambda value: [str(value)],
    ),
]


def parse(kind: Any, arguments: list[str], **options: Any) -> Any:
    """`tyro.cli`, which raises UsageError with all that tyro says, on one line."""
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            return tyro.cli(kind, args=arguments, **options)
        except SystemExit as stop:
            if not stop.code:
                raise
    raise UsageError(re.sub(r"[\s─-╿]+", " ", Text.from_ansi(said.getvalue()).plain).strip())


def _flags(command: object, *names: str) -> list[str]:
    values = {flag_of(name): getattr(command, name) for name in names}
    given = {flag: v for flag, v in values.items() if v is not None and v is not False}
    return [flag if value is True else f"{flag}={value}" for flag, value in given.items()]


@dataclass(frozen=True)
class _Command:
    out: Path | None = None
    device: str = "auto"
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    checkpoint_seconds: float | None = None

    def __new__(cls, *values: Any, **named: Any) -> Any:
        return object.__new__(cls)  # without the warning: here the budget is more than a label

    def execute(self: Any, arguments: list[str]) -> None:
        """The settings are those of `arguments`, over the budget and parts of this command."""
        task = [] if self.task in arguments else [self.task]
        chosen = _flags(self, "budget", *kind_of(self).variant)
        own = _flags(self, "out", "device", "overwrite", "checkpoint_seconds")
        run.main([*task, *chosen, *arguments, *own])


@dataclass(frozen=True)
class Run(_Command, RunSpec):
    """Train on a task in its training region, then test far outside it."""

    task: tyro.conf.Positional[str] = tyro.MISSING
    region_size: LargeInt = RunSpec.region_size
    space_size: LargeInt = RunSpec.space_size
    spread: LargeInt = RunSpec.spread
    data_sha256: tyro.conf.Suppress[str] = RunSpec.data_sha256


@dataclass(frozen=True)
class RunBinding(_Command, BindingSpec):
    """Train a network to bind objects, places and relations, then test it on new ones."""

    task: tyro.conf.Positional[str] = tyro.MISSING


def run_command(arguments: list[str]) -> Any:
    """The subcommand whose flags go with the task that the arguments name."""
    words = zip(["", *arguments], arguments, strict=False)
    tasks = [w for flag, w in words if w in (TASK, *TASKS) and flag not in ("--out", "--data")]
    return Annotated[RunBinding if tasks[:1] == [TASK] else Run, tyro.conf.subcommand("run")]


def default_folder(spec: Spec) -> Path:
    return naming.default_folder(to_core(spec))


@dataclass(frozen=True)
class Reproduce:
    """Run what the papers' figures need, skipping finished runs, then draw and judge them."""

    figures: tyro.conf.Positional[list[str]]
    budget: Annotated[str, BUDGET_FLAG] = "quick"
    out: Path | None = None
    seeds: int | None = None
    device: str = "auto"
    workers: int | None = None
    cluster: str | None = None
    minutes: int = Cluster.minutes
    sbatch: tuple[str, ...] = ()
    dry_run: tyro.conf.FlagCreatePairsOff[bool] = False
    estimate: tyro.conf.FlagCreatePairsOff[bool] = False

    def execute(self, arguments: list[str]) -> None:
        flags = _flags(self, *(name for name in vars(self) if name not in ("figures", "sbatch")))
        reproduce.main(
            [*self.figures, *flags, *(["--sbatch", *self.sbatch] if self.sbatch else [])]
        )


@dataclass(frozen=True)
class Report:
    """Redraw the figures, the HTML page and the CSV from the results stored under a folder."""

    folder: tyro.conf.Positional[Path]
    budget: Annotated[str | None, BUDGET_FLAG] = None

    def execute(self, arguments: list[str]) -> None:
        report.main([*_flags(self, "budget"), "--", str(self.folder)])


def show_report(folder: Path, store: Store, budget: str, only: Collection[str] = ()) -> None:
    report.show_report(folder, core_store(store), budget, only)


@dataclass(frozen=True)
class Doctor:
    """Say which backend each op will use on each kind of device, and why."""

    def execute(self, arguments: list[str]) -> None:
        doctor.main([])
