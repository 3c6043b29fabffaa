"""The signals that ask a process to stop."""

import contextlib
import signal
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from gridood._runtime.signal_watch import Watch, watching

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

    def __init__(self, watch: Watch | None = None) -> None:
        self.waiting: list[int] = []
        self.handlers: dict[int, Any] = {}
        self._watch = watch

    def deliver(self, number: int) -> None:
        """Do what the signal would have done, which is usually to raise or to end the process."""
        self.waiting[:] = [other for other in self.waiting if other != number]
        if number in self.handlers:
            holder = signal.signal(number, self.handlers[number])
            try:
                with self._watch.delivering() if self._watch else contextlib.nullcontext():
                    signal.raise_signal(number)
            finally:
                signal.signal(number, holder)

    def _hold(self, number: int, _: object) -> None:
        self.waiting.append(number)
        if self._watch and self._watch.is_repeated():
            self.deliver(number)


@contextlib.contextmanager
def held() -> Iterator[HeldSignals]:
    """Hold stop signals back. Those still waiting at the end are delivered then.

    A signal that is repeated is delivered as soon as Python has control.
    """
    with watching("stopping when this step is done and saved") as watch:
        signals = HeldSignals(watch)
        with _handled_by(signals._hold, _STOP_SIGNALS) as earlier:
            signals.handlers = earlier
            yield signals
        for number in dict.fromkeys(signals.waiting):
            signals.deliver(number)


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
