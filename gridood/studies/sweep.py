"""`gridood.sweep`: run a grid of settings and seeds, and report on it."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from gridood._runtime.files import folder_from
from gridood._runtime.progress import Progress, reporting
from gridood.errors import RunError, SpecError
from gridood.report.curves import Curve
from gridood.report.presenter import presenter_of
from gridood.runs import results
from gridood.runs.api import read_config
from gridood.runs.results import Result
from gridood.runs.spec import Spec
from gridood.studies.report import Report, budget_to_report, make_report
from gridood.sweeps.executor import Executor
from gridood.sweeps.launch import Grid, choose_executor, plan_grid, run_missing, unfinished
from gridood.sweeps.local import ThisProcess
from gridood.sweeps.slurm import Cluster
from gridood.sweeps.store import condition_of, extend_manifest, read_store

if TYPE_CHECKING:
    from pandas import DataFrame


_Path = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class SweepResult:
    """What a sweep found.

    Attributes:
        varied: the names of the settings that were varied.
        folders: the folder of each run, by its spec. `gridood.load` takes it.
        results: the result of each finished run, by its spec. One that diverged has no scores.
        page: the report's HTML page, or None after a dry run.
    """

    varied: tuple[str, ...]
    folders: dict[Spec[Any], Path]
    results: dict[Spec[Any], Result]
    page: Path | None = None

    def __repr__(self) -> str:
        page = f", reported in {self.page}" if self.page else ""
        count = len(self._under_trained())
        flag = f", {count} condition(s) under-trained" if count else ""
        return f"<sweep with {len(self.results)} of {len(self.folders)} runs finished{flag}{page}>"

    def _under_trained(self) -> set[str]:
        seeds: dict[str, list[Result]] = {}
        for spec, result in self.results.items():
            if result.scores:
                seeds.setdefault(condition_of(spec), []).append(result)
        return {name for name, runs in seeds.items() if Curve(name, tuple(runs)).under_trained}

    def to_frame(self) -> "DataFrame":
        """A row for each score of each run, with its seed and a column for each varied setting.

        `outside` says whether the score is of a test outside the training range, and
        `under_trained` whether its condition failed to learn its training set.
        """
        import pandas

        names, flagged = [*self.varied, "seed"], self._under_trained()
        columns = ["split", "k", "metric", "value", "outside", "under_trained"]
        presenters = {spec: presenter_of(result) for spec, result in self.results.items()}
        rows = [
            [
                *map(spec.settings.get, names),
                *astuple(score),
                presenter.is_outside(score),
                condition_of(spec) in flagged,
            ]
            for spec, presenter in presenters.items()
            for score in presenter.result.scores
        ]
        names = [f"setting_{name}" if name in columns else name for name in names]
        return pandas.DataFrame(rows, columns=names + columns).astype({"k": "Int64"})


def sweep(
    task: str | Spec[Any] | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    out: _Path,
    seeds: int = 1,
    config: _Path | None = None,
    device: str | torch.device = "auto",
    workers: int | None = None,
    cluster: str | None = None,
    minutes: int = Cluster.minutes,
    sbatch: Sequence[str] = (),
    dry_run: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> SweepResult:
    """Run every combination of some settings with several seeds, and write a report.

    Each combination is called a condition. Finished runs in `out` are kept, and unfinished ones
    are resumed.

    Args:
        task: the name of a task, or a spec whose settings apply to every condition.
        vary: the settings to vary, each with its values, such as `{"hidden_size": [8, 32]}`.
        out: the folder for the runs and the report.
        seeds: how many seeds each condition gets, counting up from the setting `seed`.
        config: a TOML file, or an earlier run's folder or result.json, to read settings from.
            `vary` and `settings` override it.
        device: cpu, cuda (every GPU) or cuda:N. The default, auto, uses the GPUs if there are any.
        workers: how many runs go at once. By default one for each GPU or core, or as many as
            Slurm allows.
        cluster: "slurm" submits the runs and waits. "local" tries the same jobs on this machine.
        minutes: each job's time limit. A run that needs longer is saved and requeued.
        sbatch: options to pass to sbatch, such as `["partition=gpu", "mem=8G"]`.
        dry_run: check every condition and name its folders, but run and write nothing.
        progress: whether to show progress, or a function to report it to.
        settings: settings that apply to every condition, as for `gridood.spec`.

    Returns:
        A `SweepResult`, with each run's result and folder and the path of the report.

    Raises:
        SpecError: a condition cannot be run, or none uses a varied setting. No run has started.
        RunError: some runs failed. The others are kept and reported.
    """
    if not isinstance(vary, Mapping | None):
        raise SpecError("vary", "a mapping from settings to lists of values", vary)
    vary = {name.replace("-", "_"): values for name, values in (vary or {}).items()}
    if both := [name for name in vary if name in settings]:
        raise SpecError("vary", "a setting that is not also given a fixed value", both[0])
    fixed = {}
    if isinstance(task, Spec):
        fixed = {name: value for name, value in task.given.items() if name not in task.unused}
    elif task is not None:
        fixed["task"] = task
    folder, sbatch = folder_from(out), [sbatch] if isinstance(sbatch, str) else sbatch
    executor = choose_executor(
        folder, device=str(device), workers=workers, cluster=cluster, minutes=minutes, sbatch=sbatch
    )

    def settings_with(values: dict[str, Any]) -> dict[str, Any]:
        given = fixed | settings | values
        return given if config is None else read_config(config, given) | given

    grid = plan_grid(settings_with, vary, seeds, executor)
    if part := _part_of_this_program(grid):
        if cluster or (workers or 1) > 1:
            raise RunError(
                f"{part} is defined where a worker cannot import it: move it to a file "
                "and import that, or leave out workers and cluster to run the sweep in this process"
            )
        executor = ThisProcess(str(device))
    for note in grid.notes:
        warnings.warn(note, stacklevel=2)

    page = None
    if not dry_run:
        report, failures = run_grid(grid, folder, executor, progress)
        for note in (*report.notes, *(note for s in report.entries for note in s.notes)):
            warnings.warn(note, stacklevel=2)
        if failures:
            listed = "".join(f"\n{failure}" for failure in failures)
            raise RunError(f"{len(failures)} run(s) failed; the others are kept{listed}")
        page = report.page
    store, runs = read_store(folder), grid.runs
    folders = store.folders | unfinished(folder, runs, store)
    stored = {spec: store.as_stored(spec) for spec in runs}
    found = {spec: store.runs[own] for spec, own in stored.items() if own in store.runs}
    return SweepResult(grid.varied, {s: folders[own] for s, own in stored.items()}, found, page)


def run_grid(
    grid: Grid, folder: Path, executor: Executor, progress: bool | Progress = True
) -> tuple[Report, list[str]]:
    """Do the runs that the folder lacks. Returns the report, and a message for each failure."""
    with results.claim_folder(folder):
        runs, store = grid.runs, read_store(folder)
        extend_manifest(folder, grid.varied, map(store.as_stored, runs), grid.seeds)
        with reporting(progress) as show:
            failures = run_missing(runs, folder, executor, show)
        store = read_store(folder)
        budget = budget_to_report(folder, store) or grid.conditions[0].budget
        return make_report(folder, store, budget), failures


def _part_of_this_program(grid: Grid) -> str:
    """A part that a notebook, the running script or a function defines, if the grid has one."""
    for spec in grid.conditions:
        for kind, part in spec.plugin_parts.items():
            if (
                not spec.sources[kind]
                or part.__module__ == "__main__"
                or "<locals>" in part.__qualname__
            ):
                return f"{kind} {spec.settings[kind]}"
    return ""
