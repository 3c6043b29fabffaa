"""How a run tells its caller how far it has come."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Protocol

import rich.progress
from rich.console import Console

from gridood._runtime import ranks
from gridood._runtime.text import printable

_SECONDS_BETWEEN_LINES = 30


class Progress(Protocol):
    def __call__(self, stage: str, done: int, total: int, note: str = "") -> None:
        """`done` of the stage's `total` units are finished. A note carries news worth a line."""


def silent(stage: str, done: int, total: int, note: str = "") -> None:
    """Progress that goes nowhere."""


@contextlib.contextmanager
def show_progress() -> Iterator[Progress]:
    """Bars on a terminal, and plain lines anywhere else. Both go to stderr."""
    console = Console(stderr=True)
    if not console.is_interactive:
        yield _Lines()
        return
    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(bar_width=16),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True, compact=True),
        rich.progress.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        refresh_per_second=4,
    ) as bars:
        yield _Bars(bars)


def reporting(progress: bool | Progress) -> contextlib.AbstractContextManager[Progress]:
    """What the `progress` argument of a public call stands for. Only the first rank shows it."""
    if callable(progress):
        return contextlib.nullcontext(progress)
    return show_progress() if progress and ranks.is_first() else contextlib.nullcontext(silent)


class _Bars:
    def __init__(self, bars: rich.progress.Progress) -> None:
        self._bars = bars
        self._stages: dict[str, rich.progress.TaskID] = {}

    def __call__(self, stage: str, done: int, total: int, note: str = "") -> None:
        if stage not in self._stages:
            self._stages[stage] = self._bars.add_task(stage, total=total, note="")
        self._bars.update(self._stages[stage], completed=done)
        if note:
            self._bars.update(self._stages[stage], note=printable(note))


class _Lines:
    """A line for each note, and one now and then to show that a long stage is alive."""

    def __init__(self) -> None:
        self._start = self._last = time.monotonic()

    def __call__(self, stage: str, done: int, total: int, note: str = "") -> None:
        now = time.monotonic()
        if note or now - self._last > _SECONDS_BETWEEN_LINES:
            self._last = now
            line = f"[{now - self._start:4.0f} s] {stage} {done}/{total}  {note}"
            print(printable(line.rstrip()), file=sys.stderr, flush=True)
