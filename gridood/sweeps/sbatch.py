"""What a Slurm job asks for, and which of the caller's variables it may inherit."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping

from gridood.errors import RunError, SpecError

Options = Mapping[str, str | bool]

_GPU_COUNTS = ("gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task")
_RESOURCE_LISTS = ("gres", "tres_per_task")
# A whole card or a share of one, as in gpu, gpu:h100:2, gres/gpu=1 or shard:4.
_GPU_RESOURCE = re.compile(r"(gres[/:])?(gpu|mps|shard)($|[:=(])")
# sbatch reads an option from SBATCH_ and its name in capitals, except for these.
_VARIABLE_NAMES = {"array": "ARRAY_INX", "mem": "MEM_PER_NODE", "time": "TIMELIMIT"}
# These say how to reach the cluster, and nothing about the job that the caller is in.
_CLIENT_SETTINGS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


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
    answer = query("sinfo", "--format=%P %G")
    if answer.returncode:
        cause = " ".join(answer.stderr.split())
        raise RunError(f"sinfo does not say which partitions have GPUs ({cause}): give --device")
    return any(
        any(map(_GPU_RESOURCE.match, resources.strip().split(",")))
        and (name.rstrip("*") in partitions.split(",") if partitions else name.endswith("*"))
        for name, _, resources in (row.partition(" ") for row in answer.stdout.splitlines())
    )


def query(program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run sinfo or squeue, without the filters that a user keeps in SINFO_* or SQUEUE_*."""
    own = program.upper() + "_"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    command = [program, "--noheader", "--all", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@contextlib.contextmanager
def submission_environment(options: Iterable[str] = ()) -> Iterator[None]:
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
