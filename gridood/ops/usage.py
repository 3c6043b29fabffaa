"""Records which ops a piece of work calls, so that its result can list their backends."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch
from torch import Tensor

from gridood.ops import native

_calls: ContextVar[set[tuple[str, torch.device]] | None] = ContextVar("calls", default=None)


def note(op: str, first: Tensor) -> None:
    """Each op's function calls this with its first argument. Compiled code records nothing."""
    if not torch.compiler.is_compiling() and (calls := _calls.get()) is not None:
        calls.add((op, first.device))


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Record this thread's calls in a `with` block, or in each call of a decorated function."""
    outer = _calls.set(set())
    try:
        yield
    finally:
        _calls.reset(outer)


def backends_called() -> dict[str, str]:
    """The backend of each op recorded so far. An op that ran on a GPU too is given for the GPU."""
    calls = sorted(_calls.get() or (), key=lambda call: call[1].type != "cpu")
    devices = {op: device for op, device in calls if device.type != "meta"}
    return {op: native.backend(op, devices[op]).name for op in native.OPS if op in devices}
