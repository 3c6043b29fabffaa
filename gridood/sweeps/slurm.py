"""A sweep as a Slurm array, through submitit. A job that is pre-empted saves and is requeued."""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from gridood._runtime.devices import out_of_memory_hint, resolve_device
from gridood._runtime.progress import Progress
from gridood.errors import RunError, SpecError, one_line
from gridood.runs import results
from gridood.runs.spec import Spec
from gridood.runs.study import study_of
from gridood.sweeps.executor import Executor, Folders, finish_in_sweep, refuse_edits
from gridood.sweeps.store import read_store

CLUSTERS = ("slurm", "local")
# Options that the array, its logs or its requeueing depend on.
_OURS = {"array", "error", "job_name", "no_requeue", "open_mode", "output", "signal", "time"}
_LARGEST_ARRAY = 1000  # Slurm's default limit
_MOST_TIMEOUTS = 20  # of one run; pre-emptions are not counted
_SECONDS_BETWEEN_LOOKS = {"slurm": 15.0, "local": 0.2}
_ERROR_PREFIX = "gridood: "
_MORE_MEMORY = "ask for more, as with --sbatch mem=16G, or choose a smaller --budget"
Options = Mapping[str, str | bool]
_GPU_COUNTS = ("gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task")
_RESOURCE_LISTS = ("gres", "tres_per_task")
# A whole card or a share of one, as in gpu, gpu:h100:2, gres/gpu=1 or shard:4.
_GPU_RESOURCE = re.compile(r"(gres[/:])?(gpu|mps|shard)($|[:=(])")
# sbatch reads an option from SBATCH_ and its name in capitals, except for these.
_VARIABLE_NAMES = {"array": "ARRAY_INX", "mem": "MEM_PER_NODE", "time": "TIMELIMIT"}
# These say how to reach the cluster, and nothing about the job that the caller is in.
_CLIENT_SETTINGS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


@dataclass(frozen=True)
class Cluster(Executor):
    """Where jobs go, and what each asks for. "local" is submitit's stand-in on this machine."""

    kind: str
    folder: Path  # of the sweep
    device: str = "auto"
    minutes: int = 240
    workers: int | None = None
    sbatch: Sequence[str] = ()  # "name=value" or "name"

    @property
    def logs(self) -> Path:
        return self.folder.resolve() / "jobs"

    @property
    def job_name(self) -> str:
        """The same for every submission into the folder, so that a later command finds them."""
        return f"gridood-{hashlib.sha256(bytes(self.logs)).hexdigest()[:8]}"

    def check(self) -> None:
        if self.kind not in CLUSTERS:
            raise SpecError("cluster", " or ".join(CLUSTERS), self.kind)
        if self.device not in ("auto", "cpu", "cuda"):
            raise SpecError("device", "auto, cpu or cuda with --cluster", self.device)
        # A job is told to save and leave 90 seconds before its limit.
        if not 3 <= self.minutes <= 525_600:
            raise SpecError("minutes", "a value from 3 to 525600", self.minutes)
        # Slurm expands % and \ in the names of logs, and a new line would end a directive.
        if re.search(r"[%\\]", str(self.logs)) or not str(self.logs).isprintable():
            expected = "a path without %, \\ or control characters with --cluster"
            raise SpecError("out", expected, str(self.logs.parent))
        self.options()
        if self.kind == "local":
            resolve_device(self.device)
        try:
            import submitit  # noqa: F401
        except ImportError:
            raise RunError("--cluster needs submitit: pip install submitit") from None
        if self.kind == "slurm" and not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
            raise RunError("--cluster slurm needs Slurm's sbatch, srun and squeue on PATH")

    def check_run(self, spec: Spec[Any]) -> None:
        # The machine that submits to Slurm need not have the jobs' GPUs or memory.
        if self.kind == "local":
            study_of(spec).check_device(spec, resolve_device(self.device))

    def run(self, folders: Folders, progress: Progress) -> list[str]:
        def report(note: str = "") -> None:
            done = sum((folder / results.RESULT_FILE).exists() for folder in folders.values())
            progress("runs", done, len(folders), note)

        def wait(busy: Callable[[], bool]) -> None:
            while busy():
                report()
                time.sleep(_SECONDS_BETWEEN_LOOKS[self.kind])

        stop = f"they outlive this command, and `scancel --name {self.job_name}` ends them"
        if self.kind == "slurm" and _queued(self):
            report(f"waiting for the jobs submitted earlier; {stop}")
            wait(lambda: _queued(self, if_unknown=True))
        jobs = [
            Job(spec, folder.resolve(), self.device)
            for spec, folder in folders.items()
            if not _finished(spec, folder)
        ]
        if self.kind == "slurm":
            submitted = _submit_arrays(self, jobs)
            report(f"submitted {len(jobs)} job(s); {stop}")
            wait(lambda: _queued(self, if_unknown=True))
        else:
            submitted = _run_locally(self, jobs, wait)
        report("the jobs have ended")
        pairs = zip(jobs, submitted, strict=True)
        return [
            f"{job.folder}: {_cause(sent)}"
            for job, sent in pairs
            if not _finished(job.spec, job.folder)
        ]

    def options(self) -> dict[str, str | bool]:
        options: dict[str, str | bool] = {}
        for text in self.sbatch:
            match = re.fullmatch(r"([a-z][a-z_-]*)(?:=(.+))?", text)
            if not match or not text.isprintable():
                raise SpecError("sbatch", "name=value or name, such as partition=gpu", text)
            if (name := match[1].replace("-", "_")) in _OURS:
                raise SpecError("sbatch", "an option that gridood does not set itself", text)
            options[name] = match[2] or True
        return options


@dataclass(frozen=True)
class Job:
    spec: Spec[Any]
    folder: Path
    device: str
    card: str | None = None  # of this machine, as CUDA_VISIBLE_DEVICES names it

    def __call__(self) -> None:
        if self.card is not None:
            # submitit's local executor cannot pass on a card that is named by its UUID.
            os.environ["CUDA_VISIBLE_DEVICES"] = self.card
        if cores := os.environ.get("SLURM_CPUS_PER_TASK"):
            torch.set_num_threads(int(cores))
        try:
            refuse_edits(self.spec)
            with out_of_memory_hint(_MORE_MEMORY):
                finish_in_sweep(self.spec, self.folder, self.device, _log)
        except Exception as error:
            print(_ERROR_PREFIX + one_line(error), file=sys.stderr)
            raise

    def checkpoint(self) -> Any:
        """submitit asks this before it requeues. The run's folder holds all that is needed."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _log(stage: str, done: int, total: int, note: str = "") -> None:
    if note:
        print(f"{stage} {done}/{total}  {note}", flush=True)


def _submit_arrays(cluster: Cluster, jobs: list[Job]) -> list[Any]:
    import submitit

    options, device = with_gpu_request(cluster.options(), cluster.device)
    jobs = [replace(job, device=device) for job in jobs]
    executor = submitit.SlurmExecutor(cluster.logs, max_num_timeout=_MOST_TIMEOUTS)
    executor.update_parameters(
        job_name=cluster.job_name,
        time=cluster.minutes,
        array_parallelism=cluster.workers or _LARGEST_ARRAY,
        additional_parameters={"requeue": True, **options},
    )
    submitted: list[Any] = []
    try:
        with _submission_environment([*_OURS, *options]):
            for start in range(0, len(jobs), _LARGEST_ARRAY):
                submitted += executor.submit_array(list(jobs[start : start + _LARGEST_ARRAY]))
    except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
        raise RunError(f"Slurm refused the jobs: {one_line(error)}") from error
    return submitted


def _run_locally(
    cluster: Cluster, jobs: list[Job], wait: Callable[[Callable[[], bool]], None]
) -> list[Any]:
    import submitit

    executor = submitit.LocalExecutor(cluster.logs, max_num_timeout=_MOST_TIMEOUTS)
    executor.update_parameters(timeout_min=cluster.minutes)  # which hides every card from a job
    if cluster.device != "cpu" and (cards := _visible_cards()):
        jobs = [replace(j, device="cuda", card=cards[i % len(cards)]) for i, j in enumerate(jobs)]
    # This executor has no queue: it starts at once all that it is given.
    together = cluster.workers or 1
    submitted: list[Any] = []
    try:
        for start in range(0, len(jobs), together):
            with _submission_environment():
                submitted.extend(executor.submit_array(list(jobs[start : start + together])))
            wait(lambda: not all(job.done() for job in submitted))
    finally:
        for job in submitted:
            job.cancel()
    return submitted


def _visible_cards() -> list[str]:
    count = torch.cuda.device_count()
    if listed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        # CUDA reads the list up to its first entry that is no card.
        return [card.strip() for card in listed.split(",")][:count]
    return [str(index) for index in range(count)]


def _finished(spec: Spec[Any], folder: Path) -> bool:
    return spec in read_store(folder).runs


def _queued(cluster: Cluster, if_unknown: bool | None = None) -> bool:
    """Asks squeue, since submitit's states need job accounting, which a cluster may lack."""
    answer = _query("squeue", "--format=%i", f"--name={cluster.job_name}")
    if not answer.returncode:
        return bool(answer.stdout.strip())
    if if_unknown is None:
        raise RunError(f"Slurm does not answer: {' '.join(answer.stderr.split())}")
    return if_unknown  # a busy controller drops requests, and the jobs go on


def _cause(job: Any) -> str:
    log = job.paths.stderr
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    messages = [
        line.removeprefix(_ERROR_PREFIX) for line in lines if line.startswith(_ERROR_PREFIX)
    ]
    return f"{messages[-1] if messages else 'the job was ended from outside'} (see {log})"


def _variable(option: str) -> str:
    return "SBATCH_" + _VARIABLE_NAMES.get(option, option.upper())


def with_gpu_request(given: Options, device: str) -> tuple[Options, str]:
    """The options and the device of each job. A job that asks for a GPU must train on one."""
    names = ("partition", *_RESOURCE_LISTS, *_GPU_COUNTS)
    exported = {name: value for name in names if (value := os.environ.get(_variable(name)))}
    options: dict[str, str | bool] = {**exported, **given}
    if device == "cpu":
        return options, device
    requests = _gpu_requests(options)
    if any(not re.search(r"(^|[:=])0$", request) for request in requests):
        return options, "cuda"
    if requests or options.get("gres") == "none":
        if device == "cuda":
            raise SpecError("device", "cpu or auto, since sbatch's options ask for no GPU", device)
        return options, "cpu"
    if device == "auto" and not _has_gpus(str(options.get("partition", ""))):
        return options, device
    others = [str(options["gres"])] if "gres" in options else []
    return {**options, "gres": ",".join([*others, "gpu:1"])}, "cuda"


def _gpu_requests(options: Options) -> list[str]:
    listed = [item for name in _RESOURCE_LISTS for item in str(options.get(name, "")).split(",")]
    counts = [str(options[name]) for name in _GPU_COUNTS if name in options]
    return [*filter(_GPU_RESOURCE.match, listed), *counts]


def _has_gpus(partitions: str) -> bool:
    """Whether one of these partitions has any, or the default one if none is named."""
    answer = _query("sinfo", "--format=%P %G")
    if answer.returncode:
        cause = " ".join(answer.stderr.split())
        raise RunError(f"sinfo does not say which partitions have GPUs ({cause}): give --device")
    return any(
        any(map(_GPU_RESOURCE.match, resources.strip().split(",")))
        and (name.rstrip("*") in partitions.split(",") if partitions else name.endswith("*"))
        for name, _, resources in (row.partition(" ") for row in answer.stdout.splitlines())
    )


def _query(program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run sinfo or squeue, without the filters that a user keeps in SINFO_* or SQUEUE_*."""
    own = program.upper() + "_"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    command = [program, "--noheader", "--all", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@contextlib.contextmanager
def _submission_environment(options: Iterable[str] = ()) -> Iterator[None]:
    """Hides the variables of the job that the caller is in, which would pin or kill a new one.

    The user's SBATCH_* defaults stay, except those that would override one of `options`.
    """
    from submitit.helpers import clean_env

    defaults = {name for name in os.environ if name.startswith("SBATCH_")}
    names = defaults.difference(map(_variable, options)).union(_CLIENT_SETTINGS)
    kept = {name: os.environ[name] for name in names if name in os.environ}
    with clean_env():
        os.environ.update(kept)
        yield
