"""Runs on this machine: in worker processes, or one after another in this process.

A worker does one run at a time. One that crashes is replaced, and harms no other.
"""

import contextlib
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnContext, SpawnProcess
from pathlib import Path
from typing import Any

import torch

from gridood._runtime.devices import out_of_memory_hint, resolve_device, worker_devices
from gridood._runtime.progress import Progress
from gridood.errors import one_line
from gridood.runs.spec import Spec
from gridood.runs.study import study_of
from gridood.sweeps.executor import Executor, Folders, finish_in_sweep, refuse_edits, retests_among

# CUDA and torch's thread pool do not survive a fork.
_CONTEXT = multiprocessing.get_context("spawn")
# Inside a worker: its "device", and the memory that is "shared" with the parent.
_worker: dict[str, Any] = {}
_Submit = Callable[..., futures.Future[Any]]
_starting = threading.Lock()
# The estimate follows the measured pace more and more once this much time has passed.
_SECONDS_OF_TRUST = 30


@dataclass(frozen=True)
class Processes(Executor):
    """Worker processes: by default one for each GPU, or for each core."""

    device: str = "auto"
    workers: int | None = None

    def check(self) -> None:
        resolve_device(self.device)

    def check_run(self, spec: Spec[Any]) -> None:
        study_of(spec).check_device(spec, resolve_device(self.device))

    def devices(self, runs: int) -> list[str]:
        return worker_devices(self.device, self.workers)[:runs]

    def estimate(self, folders: Folders, progress: Progress) -> list[float]:
        with _start_sweep(folders, self.devices(len(folders))) as sweep:
            return sweep.estimate(progress)

    def run(self, folders: Folders, progress: Progress) -> list[str]:
        with _start_sweep(folders, self.devices(len(folders))) as sweep:
            return sweep.run(sweep.estimate(progress), progress)


class ThisProcess(Processes):
    """For parts that no worker could import, such as those of a notebook."""

    def run(self, folders: Folders, progress: Progress) -> list[str]:
        failures = []
        for done, (spec, folder) in enumerate(folders.items()):
            progress("runs", done, len(folders), folder.name)
            try:
                finish_in_sweep(spec, folder, self.device, progress)
            except Exception as error:
                failures.append(f"{folder}: {one_line(error)}")
        progress("runs", len(folders), len(folders))
        return failures


@dataclass(frozen=True)
class _Sweep:
    """The runs to do, each with its folder, and the processes that do them."""

    folders: Folders
    workers: int
    submit: _Submit
    trained: Any  # the fraction of each run's steps that is done, in shared memory

    def estimate(self, progress: Progress) -> list[float]:
        """Each run's seconds on one worker. A run that fails counts as 1, and fails again later."""
        retests = retests_among(self.folders)
        classes = [(_cost_class(spec), spec in retests) for spec in self.folders]
        timings = {kind: self.submit(_estimate, *kind) for kind in dict.fromkeys(classes)}
        for done, _ in enumerate(futures.as_completed(timings.values()), start=1):
            progress("timing", done, len(timings))
        of_runs = [timings[kind] for kind in classes]
        return [1.0 if timing.exception() else timing.result() for timing in of_runs]

    def run(self, seconds: Sequence[float], progress: Progress) -> list[str]:
        """Do every run, whatever becomes of the others. Returns a message for each that failed."""
        jobs = {
            self.submit(_train, place, spec, folder): (place, folder)
            for place, (spec, folder) in enumerate(self.folders.items())
        }
        failures, waiting, total, started = [], set(jobs), sum(seconds), time.monotonic()

        def report(news: str) -> None:
            done = sum(cost * part for cost, part in zip(seconds, self.trained, strict=True))
            elapsed = time.monotonic() - started
            pace = (done + _SECONDS_OF_TRUST * self.workers) / (elapsed + _SECONDS_OF_TRUST)
            note = f"{news}; about {format_duration((total - done) / pace)} left" if news else ""
            progress("seconds of work", round(done), round(total), note)

        report(f"{len(jobs)} run(s) on {self.workers} worker(s)")
        while waiting:
            ended, waiting = futures.wait(waiting, 1, futures.FIRST_COMPLETED)
            for job in ended:
                place, folder = jobs[job]
                self.trained[place] = 1
                if error := job.exception():
                    failures.append(f"{folder}: {one_line(error)}")
                outcome = "failed" if error else job.result()
                report(f"run {len(jobs) - len(waiting)} of {len(jobs)} {outcome}: {folder.name}")
            report("")
        return failures


@contextlib.contextmanager
def _start_sweep(folders: Folders, devices: Sequence[str]) -> Iterator[_Sweep]:
    trained = _CONTEXT.RawArray("d", len(folders))
    with start_workers(devices, trained) as submit:
        yield _Sweep(folders, len(devices), submit, trained)


def _estimate(spec: Spec[Any], is_retest: bool) -> float:
    refuse_edits(spec)
    return study_of(spec).estimate_seconds(spec, _worker["device"], trains=not is_retest)


def _train(place: int, spec: Spec[Any], folder: Path) -> str:
    """Says how the run ended."""

    def progress(stage: str, done: int, total: int, note: str = "") -> None:
        if stage == "train":
            _worker["shared"][place] = done / total

    refuse_edits(spec)
    result = finish_in_sweep(spec, folder, _worker["device"], progress)
    return "done" if result.diverged_step is None else "diverged"


def _cost_class(spec: Spec[Any]) -> Spec[Any]:
    """One spec for all those that differ only in settings that cost nothing."""
    free = ("seed", *study_of(spec).cost_free_settings)
    return spec.stored({name: v for name, v in spec.settings.items() if name not in free})


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class _ProcessWithoutMain(SpawnProcess):
    """It does not run the caller's script again, so that script needs no `__main__` guard."""

    def start(self) -> None:
        with _starting:
            main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
            try:
                super().start()
            finally:
                sys.modules["__main__"] = main


class _ContextWithoutMain(SpawnContext):
    Process = _ProcessWithoutMain


@contextlib.contextmanager
def start_workers(devices: Sequence[str], shared: Any) -> Iterator[_Submit]:
    """Yields `submit(function, *arguments)`. An error inside stops the workers, as SIGTERM does."""
    context = _ContextWithoutMain()
    lifeline, held_end = _CONTEXT.Pipe(duplex=False)
    threads = max(1, torch.get_num_threads() // len(devices))
    free: queue.SimpleQueue[tuple[str, futures.Executor]] = queue.SimpleQueue()

    def process_on(device: str) -> futures.Executor:
        # A pool of one, because a pool fails all its jobs when any of its processes dies.
        return futures.ProcessPoolExecutor(1, context, _start, (device, threads, shared, lifeline))

    @out_of_memory_hint("lower --workers, or choose a smaller --budget")
    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        # Ctrl-C is the parent's to handle. A worker inherits this mask, so it holds from its start.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        device, process = free.get()
        try:
            return process.submit(function, *arguments).result()
        except BrokenProcessPool as error:
            process.shutdown()
            process = process_on(device)
            raise ChildProcessError("its process was killed, perhaps for lack of memory") from error
        except RuntimeError:
            if device != "cpu":  # After a CUDA error, every later call in that process can fail.
                process.shutdown()
                process = process_on(device)
            raise
        finally:
            free.put((device, process))

    for device in devices:
        free.put((device, process_on(device)))
    callers = futures.ThreadPoolExecutor(len(devices))
    try:
        yield lambda *job: callers.submit(call, *job)
    except BaseException:
        callers.shutdown(wait=False, cancel_futures=True)
        held_end.close()
        raise
    finally:
        callers.shutdown()
        while not free.empty():
            free.get()[1].shutdown()


def _start(device: str, threads: int, shared: Any, lifeline: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(threads)
    if device.startswith("cuda:"):
        torch.cuda.set_device(device)  # or calls that name no device would take memory on GPU 0
    _worker.update(device=device, shared=shared)

    def end_with_parent() -> None:
        # The pipe closes when the parent is interrupted or killed. A run saves before it ends.
        lifeline.poll(None)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, daemon=True).start()
