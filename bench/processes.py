"""Work in other processes, whose time and peak memory are their own."""

import contextlib
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class FinishedRun:
    seconds: float  # from the start of the process to its end
    megabytes: float
    result: dict[str, Any]


def peak_megabytes(usage: resource.struct_rusage | None = None) -> float:
    """Of this process, unless another's usage is given."""
    peak = (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def run_command(arguments: str, folder: str | Path) -> list[str]:
    return [sys.executable, "-m", "gridood", "run", *arguments.split(), "--out", str(folder)]


def whole_run(
    arguments: str, checkout: Path | None = None, environment: Mapping[str, str] | None = None
) -> FinishedRun:
    """`gridood run`, with the installed package or that of a checkout."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command, start = run_command(arguments, folder), time.perf_counter()
        child = subprocess.Popen(command, cwd=checkout, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, status
        if status:
            log.seek(0)
            raise AssertionError(f"gridood run {arguments} failed:\n{log.read()}")
        result = json.loads(Path(folder, "result.json").read_text("utf-8"))
    return FinishedRun(seconds, peak_megabytes(usage), result)


def alone(function: Callable[..., T], *arguments: object) -> T:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


@contextlib.contextmanager
def two_cores() -> Iterator[None]:
    """Keeps this thread, and the processes that it starts, on two cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other_program:
        try:
            yield
        finally:
            other_program.kill()
