"""The one way to start many runs: choose where they are done, and do those that a folder lacks."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gridood._runtime import ranks
from gridood._runtime.progress import Progress
from gridood.errors import RunError, SpecError
from gridood.runs.folder import sweep_folder
from gridood.runs.spec import Spec
from gridood.sweeps.executor import Executor, check_count
from gridood.sweeps.local import Processes
from gridood.sweeps.retesting import in_rounds
from gridood.sweeps.slurm import Cluster
from gridood.sweeps.store import Store, read_store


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
