import errno
import os
import pickle
import signal
import threading

import pytest
import safetensors.torch
import torch

from gridood._runtime import signals
from gridood.errors import RunError
from gridood.runs import checkpoints
from gridood.runs.checkpoints import Checkpoint, Checkpoints, grouped

CONFIG = {"seed": 3, "sizes": [1, 2]}
WEIGHT = torch.arange(6.0).view(2, 3)


def checkpoints_in(folder, config, **options):
    def compare(stored):
        return {name: value for name, value in stored.items() if value != config[name]}

    return Checkpoints(folder, config, compare=compare, **options)


@pytest.fixture
def saved(tmp_path):
    store = checkpoints_in(tmp_path, CONFIG)
    tensors = grouped(now={"a/b": WEIGHT.T, "none": WEIGHT[:0]}, best={"a/b": WEIGHT.bfloat16()})
    store.save(Checkpoint(5, tensors, {"history": [0.1]}))
    return store


def test_what_is_saved_comes_back(saved):
    found = checkpoints_in(saved.path.parent, CONFIG).load()
    assert (found.step, found.notes) == (5, {"history": [0.1]})
    torch.testing.assert_close(found.group("now"), {"a/b": WEIGHT.T, "none": WEIGHT[:0]})
    torch.testing.assert_close(found.group("best"), {"a/b": WEIGHT.bfloat16()})
    saved.discard()
    assert saved.load() is None


def test_another_config_is_refused(saved, tmp_path):
    with pytest.raises(RunError, match=r"another, unfinished run \(with seed 3\)"):
        checkpoints_in(tmp_path, {**CONFIG, "seed": 4}).load()


@pytest.mark.slow
def test_damage_anywhere_is_found(saved):
    whole = saved.path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole))]
    foreign = safetensors.torch.save({"a": WEIGHT})
    for contents in (*flipped, whole[:-1], whole[:20], b"", foreign):
        saved.path.write_bytes(contents)
        with pytest.raises(RunError, match="is damaged"):
            saved.load()


def test_a_pickle_is_not_run(saved, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    saved.path.write_bytes(pickle.dumps(Planted()))
    with pytest.raises(RunError, match="is damaged"):
        saved.load()
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_is_named(saved):
    saved.path.write_bytes(safetensors.torch.save({}, {"format": str(checkpoints.FORMAT + 1)}))
    with pytest.raises(RunError, match=r"newer than this release's .* upgrade gridood"):
        saved.load()


def test_a_full_disk_leaves_the_last_checkpoint(saved, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match="No space left"):
        saved.save(Checkpoint(6, {}))
    assert saved.load().step == 5
    assert list(saved.path.parent.iterdir()) == [saved.path]


@pytest.mark.parametrize(("seconds", "expected"), [(0, [1, 2]), (1000, [0, 0])])
def test_saves_come_at_the_start_when_due_and_at_the_end(tmp_path, seconds, expected):
    store, step, seen = checkpoints_in(tmp_path, CONFIG, seconds=seconds), [0], []
    with store.autosave(lambda: Checkpoint(step[0], {})) as between_steps:
        for step[0] in (1, 2):
            between_steps()
            seen.append(store.load().step)
    assert (seen, store.load().step) == (expected, 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_reaches_its_handler_once_and_after_a_save(tmp_path, number):
    store, step, seen = checkpoints_in(tmp_path, CONFIG, seconds=1000), [0], []

    def handler(*_):
        seen.append(store.load().step)

    earlier = signal.signal(number, handler)
    try:
        with store.autosave(lambda: Checkpoint(step[0], {})) as between_steps:
            for done in (1, 2):
                signal.raise_signal(number)
                signal.raise_signal(number)
                step[0] = done
                between_steps()
            signal.raise_signal(number)
            step[0] = 3
        assert (seen, signal.getsignal(number)) == ([1, 2, 3], handler)
    finally:
        signal.signal(number, earlier)


def test_a_thread_holds_no_signals():
    handlers = []

    def work():
        with signals.held() as held:
            handlers.append(held.handlers)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert handlers == [{}]
