import os
import signal
import threading
import time

import pytest

from gridood._runtime import interrupts, signal_watch


@pytest.fixture(autouse=True)
def _as_in_a_terminal():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def interrupt(times, pause, steps):
    with pytest.raises(KeyboardInterrupt), interrupts.held():  # noqa: PT012
        for _ in range(times):
            signal.raise_signal(signal.SIGINT)
            steps.append("went on")
            time.sleep(pause)


def test_in_a_program_a_second_signal_raises_at_once(monkeypatch, capsys):
    monkeypatch.setattr(signal_watch, "_SECONDS_OF_ONE_REQUEST", 0.1)
    interrupt(2, 0.6, steps := [])
    assert steps == ["went on"]
    assert capsys.readouterr().err.count("Press Ctrl-C again") == 1


def test_one_request_that_arrives_twice_still_waits():
    interrupt(2, 0, steps := [])
    assert steps == ["went on"] * 2


def test_an_event_loop_hears_each_signal_and_gets_its_pipe_back():
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    earlier = signal.set_wakeup_fd(write_end)
    try:
        interrupt(1, 0, [])
    finally:
        assert signal.set_wakeup_fd(earlier) == write_end
        os.close(write_end)
    with open(read_end, "rb") as pipe:
        assert pipe.read() == bytes([signal.SIGINT])
    assert "gridood signals" not in [thread.name for thread in threading.enumerate()]


def test_a_signal_whose_handler_lets_work_go_on_is_forgotten(monkeypatch):
    monkeypatch.setattr(signal_watch, "_SECONDS_OF_ONE_REQUEST", 0)
    calls = []
    signal.signal(signal.SIGINT, lambda *_: calls.append(1))
    with interrupts.held() as signals:
        for count in range(2):
            signal.raise_signal(signal.SIGINT)
            assert len(calls) == count
            signals.deliver(signal.SIGINT)
    assert len(calls) == 2
