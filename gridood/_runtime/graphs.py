"""Steps that a GPU replays from a CUDA graph, with one launch each and no wait for the host."""

import contextlib
import gc
import os
import warnings
from collections.abc import Callable, Iterator

import torch

# DistributedDataParallel needs 11. They are real steps, so none is wasted.
_EAGER_STEPS = 11
_SWITCH = "GRIDOOD_CUDA_GRAPHS"


def enabled(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get(_SWITCH) != "0"


@contextlib.contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """Leave the default stream, which cannot be captured. Set up and run a `Replayed` inside."""
    if not enabled(device):
        yield
        return
    outer, stream = torch.cuda.current_stream(device), torch.cuda.Stream(device)
    stream.wait_stream(outer)
    try:
        with torch.cuda.device(device), torch.cuda.stream(stream):
            yield
    finally:
        # The GPU waits, and not the host: a collective with a dead peer never ends.
        outer.wait_stream(stream)


@contextlib.contextmanager
def capturing(graph: torch.cuda.CUDAGraph, stream: "torch.cuda.Stream | None") -> Iterator[None]:
    """`torch.cuda.graph`, with no garbage collection: freeing a dead graph breaks a capture."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        # NCCL's watchdog thread makes calls that the default mode would count as faults.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            yield
    finally:
        if was_collecting:
            gc.enable()


class Replayed:
    """Runs a step as it is a few times, and from a graph after that.

    What changes between steps must be in tensors that are updated in place. A step that is seen
    to wait for the GPU cannot be captured, and goes on running as it is.
    """

    def __init__(self, step: Callable[[], None]) -> None:
        self._step = step
        self._calls = 0
        self._waits = False
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        self._calls += 1
        if self._waits or self._calls < _EAGER_STEPS:
            self._step()
        elif self._calls == _EAGER_STEPS:
            self._waits = _waits_for_gpu(self._step)
        else:
            self.graph = self.graph or self._capture()
            self.graph.replay()

    def _capture(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        try:
            with capturing(graph, torch.cuda.current_stream()):
                self._step()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise RuntimeError(
                f"the step cannot be captured in a CUDA graph; {_SWITCH}=0 runs it without one"
            ) from error
        return graph


def _waits_for_gpu(step: Callable[[], None]) -> bool:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("called a synchronizing" in str(warning.message) for warning in caught)
