"""Follows a long `greedy_select` on the CPU, and lets Ctrl-C end it."""

import contextvars
import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from gridood.ops import native

_POLL_SECONDS = 0.1
_Result = TypeVar("_Result")


class _SelectionProgress(ctypes.Structure):
    """As in csrc/greedy_select/args.h."""

    _fields_ = (("picks", ctypes.c_int64), ("stopped", ctypes.c_int64))


def watched(selection: Callable[[], _Result], report: Callable[[int], object] | None) -> _Result:
    """Run `selection` on a thread of its own, while this one reports its picks and takes signals.

    An exception here, from a signal or from `report`, stops the kernel.
    """
    state = _SelectionProgress()

    def run() -> _Result:
        ctypes.CDLL(str(native.CPU_LIBRARY)).gridood_watch_selection(ctypes.byref(state))
        return selection()

    with ThreadPoolExecutor(1) as thread:
        try:
            result = thread.submit(contextvars.copy_context().run, run)
            while not wait([result], _POLL_SECONDS).done:
                if report is not None:
                    report(state.picks)
        finally:
            state.stopped = 1
    return result.result()
