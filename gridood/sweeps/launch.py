"""Where the runs of a sweep are done: in processes here, or as Slurm jobs."""

from collections.abc import Sequence
from pathlib import Path

from gridood._runtime import ranks
from gridood.errors import RunError, SpecError
from gridood.sweeps.executor import Executor, check_count
from gridood.sweeps.local import Processes
from gridood.sweeps.slurm import Cluster


def choose_executor(
    folder: Path,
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
