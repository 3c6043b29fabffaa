"""The signals that ask a process to stop."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

# submitit has Slurm send SIGUSR2 ahead of a time limit.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)
# One request can arrive twice: from the terminal or scheduler, and passed on by torchrun.
_SECONDS_OF_ONE_REQUEST = 1.0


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
        self._asked_at: float | None = None

    def deliver(self, number: int) -> None:
        """Do what the signal would have done, which is usually to raise or to end the process."""
        self.waiting[:] = [other for other in self.waiting if other != number]
        self._asked_at = None
        if number in self.handlers:
            holder = signal.signal(number, self.handlers[number])
            try:
                signal.raise_signal(number)
            finally:
                signal.signal(number, holder)

    def _hold(self, number: int, _: object) -> None:
        self.waiting.append(number)
        if number == signal.SIGUSR2:  # Slurm's warning is nobody's request to stop at once.
            return
        if self._asked_at is None:
            self._asked_at = time.monotonic()
        elif time.monotonic() - self._asked_at > _SECONDS_OF_ONE_REQUEST:
            self.deliver(number)


@contextlib.contextmanager
def held() -> Iterator[HeldSignals]:
    """Hold stop signals back. Those still waiting at the end are delivered then.

    A second request to stop is delivered as soon as Python has control.
    """
    held = HeldSignals()
    with _handled_by(held._hold, _STOP_SIGNALS) as earlier:
        held.handlers = earlier
        yield held
    for number in dict.fromkeys(held.waiting):
        held.deliver(number)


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
