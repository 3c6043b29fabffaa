import signal
import time

import pytest

from gridood._runtime import signals


@pytest.fixture(autouse=True)
def _as_in_a_terminal():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def interrupt(times, pause, steps):
    with pytest.raises(KeyboardInterrupt), signals.held():  # noqa: PT012
        for _ in range(times):
            signal.raise_signal(signal.SIGINT)
            steps.append("went on")
            time.sleep(pause)


def test_a_second_request_does_not_wait(monkeypatch):
    monkeypatch.setattr(signals, "_SECONDS_OF_ONE_REQUEST", 0.01)
    interrupt(2, 0.05, steps := [])
    assert steps == ["went on"]


def test_one_request_that_arrives_twice_still_waits():
    interrupt(2, 0, steps := [])
    assert steps == ["went on"] * 2


def test_slurms_warning_does_not_count_as_the_first_request(monkeypatch):
    monkeypatch.setattr(signals, "_SECONDS_OF_ONE_REQUEST", 0)
    with pytest.raises(KeyboardInterrupt), signals.held() as held:  # noqa: PT012
        signal.raise_signal(signal.SIGUSR2)
        held.waiting.clear()
        signal.raise_signal(signal.SIGINT)
        waiting = list(held.waiting)
    assert waiting == [signal.SIGINT]


def test_a_signal_whose_handler_lets_work_go_on_is_forgotten(monkeypatch):
    monkeypatch.setattr(signals, "_SECONDS_OF_ONE_REQUEST", 0)
    calls = []
    signal.signal(signal.SIGINT, lambda *_: calls.append(1))
    with signals.held() as held:
        for count in range(2):
            signal.raise_signal(signal.SIGINT)
            assert len(calls) == count
            held.deliver(signal.SIGINT)
    assert len(calls) == 2
