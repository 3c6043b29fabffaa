"""Processes that do one run at a time. One that crashes is replaced, and harms no other."""

import contextlib
import multiprocessing
import os
import queue
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any

import torch

from gridood._runtime.devices import out_of_memory_hint

# CUDA and torch's thread pool do not survive a fork.
CONTEXT = multiprocessing.get_context("spawn")

# Inside a worker: its "device", and the memory that is "shared" with the parent.
worker: dict[str, Any] = {}

Submit = Callable[..., futures.Future[Any]]


_starting = threading.Lock()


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
def start_workers(devices: Sequence[str], shared: Any) -> Iterator[Submit]:
    """Yields `submit(function, *arguments)`. An error inside stops the workers, as SIGTERM does."""
    context = _ContextWithoutMain()
    lifeline, held_end = CONTEXT.Pipe(duplex=False)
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
    worker.update(device=device, shared=shared)

    def end_with_parent() -> None:
        # The pipe closes when the parent is interrupted or killed. A run saves before it ends.
        lifeline.poll(None)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, daemon=True).start()
