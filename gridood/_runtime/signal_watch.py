"""A thread that answers Ctrl-C and SIGTERM while the main thread is inside a long native call.

Python runs its handlers only between calls, but it writes each signal to a pipe at once.
"""

import contextlib
import multiprocessing
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

# Work that stops sooner than this needs no notice.
_SECONDS_TO_NOTICE = 0.2
# One request can arrive twice: from the terminal or scheduler, and passed on by torchrun.
_SECONDS_OF_ONE_REQUEST = 1.0
_COUNTED = (signal.SIGINT, signal.SIGTERM)
_NO_SIGNAL = b"\0"  # wakes the thread

_current: "Watch | None" = None


class Watch:
    def __init__(self, pipe: int, earlier_pipe: int, may_exit: bool) -> None:
        self.notice = ""
        self._pipe, self._earlier_pipe, self._may_exit = pipe, earlier_pipe, may_exit
        self._lock = threading.RLock()  # A handler can interrupt another.
        self._first: tuple[int, float] | None = None  # its number and time
        self._repeated = self._noticed = self.ended = False

    def is_repeated(self) -> bool:
        """Take in the signals that have arrived, and say whether a stop has been asked twice."""
        with self._lock, contextlib.suppress(BlockingIOError):
            numbers, now = os.read(self._pipe, 256), time.monotonic()
            if self._earlier_pipe >= 0:  # An event loop is listening too.
                os.write(self._earlier_pipe, numbers.replace(_NO_SIGNAL, b""))
            for number in (number for number in numbers if number in _COUNTED):
                self._first = self._first or (number, now)
                if now - self._first[1] > _SECONDS_OF_ONE_REQUEST:
                    self._repeated = True
                    if self._may_exit:
                        _exit_at_once(number)
        return self._repeated

    @contextlib.contextmanager
    def delivering(self) -> Iterator[None]:
        """A signal that is raised inside is no new request. If work goes on, the count restarts."""
        pipe, self._noticed = signal.set_wakeup_fd(-1), True
        try:
            yield
        finally:
            signal.set_wakeup_fd(pipe)
        with self._lock:
            self._first, self._repeated, self._noticed = None, False, False

    def listen(self) -> None:
        while not self.ended:
            first = None if self._noticed else self._first
            # The main thread may have emptied the pipe first, so look up now and then.
            select.select([self._pipe], [], [], _SECONDS_TO_NOTICE / 2)
            self.is_repeated()
            if first and not self.ended and time.monotonic() - first[1] > _SECONDS_TO_NOTICE:
                self._noticed = True
                again = "Press Ctrl-C" if first[0] == signal.SIGINT else "Send the signal"
                if os.environ.get("RANK", "0") == "0":
                    line = f"gridood: {self.notice}. {again} again to stop without waiting."
                    print(line, file=sys.stderr, flush=True)


@contextlib.contextmanager
def watching(notice: str, may_exit: bool = False) -> Iterator[Watch | None]:
    """Print `notice` if a stop signal has to wait. With `may_exit`, a second ends the process.

    Only the main thread gets signals, and a worker leaves the answering to its parent.
    """
    if threading.current_thread() is not threading.main_thread() or (
        multiprocessing.parent_process()
    ):
        yield None
        return
    with contextlib.nullcontext(_current) if _current else _started(may_exit) as watch:
        outer, watch.notice = watch.notice, notice
        try:
            yield watch
        finally:
            watch.notice = outer or notice


@contextlib.contextmanager
def _started(may_exit: bool) -> Iterator[Watch]:
    global _current
    ends = read_end, write_end = os.pipe()
    for end in ends:
        os.set_blocking(end, False)
    earlier_pipe = signal.set_wakeup_fd(write_end)
    watch = _current = Watch(read_end, earlier_pipe, may_exit)
    thread = threading.Thread(target=watch.listen, name="gridood signals", daemon=True)
    thread.start()
    try:
        yield watch
    finally:
        _current = None
        signal.set_wakeup_fd(earlier_pipe)
        watch.ended = True
        os.write(write_end, _NO_SIGNAL)
        thread.join()
        for end in ends:
            os.close(end)


def _exit_at_once(number: int) -> NoReturn:
    """Files are replaced by renaming, so the last checkpoint is whole even during a save."""
    for worker in multiprocessing.active_children():
        worker.kill()
    with contextlib.suppress(OSError):
        show_cursor = b"\x1b[?25h\n" if os.isatty(2) else b""  # Progress bars hide it.
        os.write(2, show_cursor + b"gridood: stopped at once; the same command resumes\n")
    os._exit(128 + number)


def _leave_to_the_parent() -> None:
    global _current
    if _current:
        _current = None
        signal.set_wakeup_fd(-1)


os.register_at_fork(after_in_child=_leave_to_the_parent)
