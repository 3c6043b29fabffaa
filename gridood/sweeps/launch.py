"""The one way to start many runs: plan a grid, choose an executor, and do what a folder lacks."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gridood._runtime import ranks
from gridood._runtime.progress import Progress
from gridood.errors import RunError, SpecError, UnusedSettingWarning
from gridood.runs.folder import sweep_folder
from gridood.runs.spec import Spec, resolve
from gridood.runs.study import study_of
from gridood.sweeps.executor import Executor, check_count, in_rounds
from gridood.sweeps.local import Processes
from gridood.sweeps.slurm import Cluster
from gridood.sweeps.store import Store, read_store

_MAX_RUNS = 100_000


@dataclass(frozen=True)
class Grid:
    varied: tuple[str, ...]
    conditions: list[Spec[Any]]  # each distinct one, at its first seed
    seeds: int
    notes: list[str]  # of the conditions that come to the same run as another

    @property
    def runs(self) -> list[Spec[Any]]:
        """Every condition has one seed before any has two, so an early report has them all."""
        seeds = range(self.seeds)
        return [spec.replace(seed=spec.seed + more) for more in seeds for spec in self.conditions]


def plan_grid(
    settings_with: Callable[[dict[str, Any]], dict[str, Any]],
    vary: Mapping[str, Iterable[Any]],
    seeds: int,
    executor: Executor,
) -> Grid:
    """Check every combination of the varied values. Each is run from the fixed seed upwards.

    `settings_with` takes one combination, and returns all the settings that its run is given.
    """
    check_count("seeds", seeds)
    axes = {name: _values(name, values) for name, values in vary.items()}
    if (count := seeds * math.prod(map(len, axes.values()))) > _MAX_RUNS:
        raise SpecError("vary", f"at most {_MAX_RUNS:,} runs with all seeds", count)
    labels: dict[Spec[Any], str] = {}
    notes, given, used = [], dict[str, Any](), set[str]()
    for combination in itertools.product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        label = ", ".join(f"{name}={value}" for name, value in values.items())
        try:
            spec = resolve(settings_with(values))
            given |= spec.given
            used |= spec.given.keys() - spec.unused
            spec, inputs = study_of(spec).read_inputs(spec)
            study_of(spec).check_parts(spec, inputs)
            executor.check_run(spec.replace(seed=spec.seed + seeds - 1))
        except SpecError as error:
            if label:
                error.message += f" (with {label})"
            raise
        if spec in labels:
            notes.append(f"{label} is the same run as {labels[spec]}, so it is run once")
        labels.setdefault(spec, label)
    for name in axes:
        if name not in used:
            raise SpecError("vary", "only settings that the parts of some condition use", name)
    for name in given:
        if name not in used:
            message = f"{name} has no effect in any condition of this sweep, and is left out"
            warnings.warn(message, UnusedSettingWarning, stacklevel=3)
    return Grid(tuple(axes), list(labels), seeds, notes)


def _values(name: str, values: Iterable[Any]) -> list[Any]:
    if name == "seed":
        raise SpecError("vary", "any setting but the seed, which --seeds and --seed cover", name)
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    if not (listed := list(values) if is_list else []):
        raise SpecError("vary", f"a list of values for {name}", values)
    return listed


def choose_executor(
    folder: Path,
    *,
    device: str = "auto",
    workers: int | None = None,
    cluster: str | None = None,
    minutes: int = Cluster.minutes,
    sbatch: Sequence[str] = (),
) -> Executor:
    """The checked executor that these options name, for a sweep into `folder`."""
    if ranks.launched() > 1:
        raise RunError("a sweep starts its own workers: run it without torchrun")
    check_count("workers", workers)
    executor: Executor = Processes(device, workers)
    if cluster is not None:
        executor = Cluster(cluster, folder, device, minutes, workers, sbatch)
    elif sbatch or minutes != Cluster.minutes:
        raise SpecError("cluster", "slurm, which --sbatch and --minutes need", cluster)
    executor.check()
    return executor


def unfinished(folder: Path, specs: Iterable[Spec[Any]], store: Store) -> dict[Spec[Any], Path]:
    """The folder of each run that is still to do. A result without its weights is finished."""
    missing = (spec for spec in specs if store.as_stored(spec) not in store.runs)
    return {spec: sweep_folder(folder, spec) for spec in missing}


def run_missing(
    specs: Iterable[Spec[Any]], folder: Path, executor: Executor, progress: Progress
) -> list[str]:
    """Do the runs that a claimed folder lacks. Returns a message for each that failed."""
    failures = []
    for together in in_rounds(unfinished(folder, specs, read_store(folder))):
        failures += executor.run(together, progress)
    return failures
