"""`gridood reproduce`."""

import dataclasses
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from gridood._runtime import ranks
from gridood._runtime.devices import worker_devices
from gridood._runtime.progress import show_progress
from gridood.cli.parsing import UsageError
from gridood.cli.report import BUDGET_FLAG, check_budget, show_report
from gridood.errors import SpecError
from gridood.experiments.kinds import Spec, kind_of
from gridood.report.plans import runs_needed
from gridood.runs import results
from gridood.runs.executors.slurm import Cluster, run_on_cluster
from gridood.runs.store import read_store, run_folder
from gridood.runs.timing import format_duration
from gridood.studies.catalogue import WITHOUT_RUNS, all_plans
from gridood.studies.relations.figures.survey import (
    SURVEY_PLANS,
    survey_path,
    survey_spec,
    take_survey,
)

_MAX_COUNT = 1024
_GROUPS = ("binding", "beyond")


@dataclass(frozen=True)
class Reproduce:
    """Run what the papers' figures need, skipping finished runs, then draw and judge them."""

    figures: Annotated[tyro.conf.Positional[list[str]], tyro.conf.arg(metavar="FIGURE")]
    """3 to 19, controls, code, 7.2, binding-3 and so on, or all. binding and beyond name groups."""
    budget: Annotated[str, BUDGET_FLAG] = "quick"
    """Sets the runs' sizes, their seeds and the values of λ."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """The folder of the runs and the report. By default reports/BUDGET."""
    seeds: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Run seeds 0 to N - 1, and not the budget's."""
    device: str = "auto"
    """cpu, cuda (every GPU) or cuda:N. auto takes the GPUs if there are any."""
    workers: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Runs at a time. By default one for each GPU or core, or as many as Slurm allows."""
    cluster: Annotated[str | None, tyro.conf.arg(metavar="{slurm,local}")] = None
    """Submit the runs as a Slurm array, and wait. local tries the same jobs on this machine."""
    minutes: int = Cluster.minutes
    """The time limit of a job. A run that needs longer saves and is requeued."""
    sbatch: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME=VALUE")] = ()
    """Options of each job, such as partition=gpu account=lab mem=8G."""
    dry_run: tyro.conf.FlagCreatePairsOff[bool] = False
    """List the runs, and write nothing."""
    estimate: tyro.conf.FlagCreatePairsOff[bool] = False
    """A dry run that also times a few steps of each kind of run."""

    def execute(self, arguments: list[str]) -> None:
        check_budget(self.budget)
        if ranks.launched() > 1:
            raise UsageError("reproduce starts its own workers: run it without torchrun")
        for name, count in (("seeds", self.seeds), ("workers", self.workers)):
            if count is not None and not 1 <= count <= _MAX_COUNT:
                raise SpecError(name, f"a value from 1 to {_MAX_COUNT}", count)
        folder = self.out or Path("reports", self.budget)
        finished = read_store(folder).runs
        plans = all_plans(self.budget, finished)
        names = self._names([*plans, *WITHOUT_RUNS])
        cluster = self._cluster(folder)
        needed = runs_needed([plans[name] for name in names if name in plans], self.seeds)
        missing = {spec: run_folder(folder, spec) for spec in needed if spec not in finished}
        # The machine that submits need not have the jobs' GPUs.
        device = "auto" if self.cluster == "slurm" and not self.estimate else self.device
        devices = worker_devices(device, self.workers)[: len(missing)]

        print(f"{len(needed)} run(s) at the {self.budget} budget, {len(missing)} to do", flush=True)
        if self.dry_run or self.estimate:
            self._list(needed, missing, devices)
            return
        with results.claim_folder(folder):
            survey = survey_path(folder, self.budget)
            if SURVEY_PLANS.keys() & names and not survey.exists():
                with show_progress() as progress:
                    results.write_survey(survey, take_survey(survey_spec(self.budget), progress))
            failures = _run_all(missing, devices, cluster) if missing else []
            show_report(folder, read_store(folder), self.budget, names)
        for failure in failures:
            print(f"gridood: {failure}", file=sys.stderr)
        if failures:
            raise results.RunError(f"{len(failures)} run(s) failed; the others are kept")

    def _cluster(self, folder: Path) -> Cluster | None:
        if self.cluster is None:
            if self.sbatch or self.minutes != Cluster.minutes:
                raise UsageError("--sbatch and --minutes need --cluster slurm")
            return None
        cluster = Cluster(
            self.cluster, folder, self.device, self.minutes, self.workers, self.sbatch
        )
        cluster.check()
        return cluster

    def _names(self, known: list[str]) -> list[str]:
        groups = {group: [n for n in known if n.startswith(f"{group}-")] for group in _GROUPS}
        meanings = {"all": known, **groups, **{name: [name] for name in known}}
        wrong = [name for name in self.figures if name not in meanings]
        if wrong or not self.figures:
            found = repr(wrong[0]) if wrong else "none"
            raise UsageError(f"figures: expected any of {' '.join(meanings)}, got {found}")
        return [name for given in self.figures for name in meanings[given]]

    def _list(self, needed: list[Spec], missing: dict[Spec, Path], devices: list[str]) -> None:
        seconds = _estimate(missing, devices) if self.estimate and missing else {}
        for spec in needed:
            pending = format_duration(seconds[spec]) if spec in seconds else "to do"
            print(f"{pending if spec in missing else 'done':8}{_command(spec)}")
        if seconds:
            total = sum(seconds.values())
            wall = format_duration(max(total / len(devices), *seconds.values()))
            print(f"About {format_duration(total)} of work: {wall} on {len(devices)} worker(s)")


def _estimate(folders: dict[Spec, Path], devices: list[str]) -> dict[Spec, float]:
    from gridood.runs.sweep import start_sweep  # slow to import

    with start_sweep(folders, devices) as sweep, show_progress() as progress:
        return dict(zip(folders, sweep.estimate(progress), strict=True))


def _run_all(folders: dict[Spec, Path], devices: list[str], cluster: Cluster | None) -> list[str]:
    from gridood.runs.sweep import start_sweep

    if cluster:
        with show_progress() as progress:
            return run_on_cluster(cluster, folders, progress)
    with start_sweep(folders, devices) as sweep, show_progress() as progress:
        return sweep.run(sweep.estimate(progress), progress)


def _command(spec: Spec) -> str:
    """The command that does this run alone."""
    kind = kind_of(spec)
    plain = kind.budget_spec(spec)
    words = ["gridood run", spec.task]
    for name, value in dataclasses.asdict(spec).items():
        if name in ("budget", *kind.variant) or value != getattr(plain, name):
            flag = name.replace("_", "-")
            switch = f"--{flag}" if value else f"--no-{flag}"
            words.append(switch if isinstance(value, bool) else f"--{flag} {value}")
    return " ".join(words)
