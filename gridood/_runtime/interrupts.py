"""The signals that ask a process to stop."""

import contextlib
import signal
import threading
from collections.abc import Iterable, Iterator
from typing import Any

# submitit has Slurm send SIGUSR2 ahead of a time limit.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds a program as Ctrl-C does."""


@contextlib.contextmanager
def raising_on_sigterm() -> Iterator[None]:
    def terminate(*_: object) -> None:
        raise Terminated

    with _handled_by(terminate, [signal.SIGTERM]):
        yield


class HeldSignals:
    """Signals that have arrived, and wait for a moment at which the work can be saved."""

    def __init__(self) -> None:
        self.waiting: list[int] = []
        self.handlers: dict[int, Any] = {}

    def deliver(self, number: int) -> None:
        """Do what the signal would have done, which is usually to raise or to end the process."""
        self.waiting[:] = [other for other in self.waiting if other != number]
        if number in self.handlers:
            holder = signal.signal(number, self.handlers[number])
            try:
                signal.raise_signal(number)
            finally:
                signal.signal(number, holder)


@contextlib.contextmanager
def held() -> Iterator[HeldSignals]:
    """Hold stop signals back. Those still waiting at the end are delivered then."""
    signals = HeldSignals()
    with _handled_by(lambda number, _: signals.waiting.append(number), _STOP_SIGNALS) as earlier:
        signals.handlers = earlier
        yield signals
    for number in dict.fromkeys(signals.waiting):
        signal.raise_signal(number)


@contextlib.contextmanager
def _handled_by(handler: Any, numbers: Iterable[int]) -> Iterator[dict[int, Any]]:
    """Yields the earlier handlers. A signal that is ignored, or handled by C code, stays so."""
    earlier = {}
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                earlier[number] = signal.signal(number, handler)
    try:
        yield earlier
    finally:
        for number, restored in earlier.items():
            signal.signal(number, restored)
