"""A tiny run on the pretend GPU, and what must hold for it."""

import signal
from dataclasses import replace

import pytest
import torch
from pretend_cuda import pretend_gpu

import gridood
from gridood._runtime import signals

EAGER_STEPS = 11
# Stopped after 3 steps, so that the resumed run captures at another step than an unbroken one.
STEPS, STOP = 17, 3
TINY = {"region_size": 10, "hidden_size": 8, "batch_size": 4, "band_count": 2, "phase_count": 9}
TINY |= {"gate_steps": 13, "steps": STEPS, "validate_every": 16, "train_problems": 18}
TINY |= {"validation_problems": 8, "test_problems": 2, "regions": 1}


def tiny(**settings):
    # The second `replace` drops the sizes that these parts do not use.
    return gridood.spec("analogy", budget="smoke").replace(**(TINY | settings)).replace()


def stopped_and_resumed(spec, folder):
    def stop(stage, done, total, note=""):
        if (stage, done) == ("train", STOP):
            signal.raise_signal(signal.SIGTERM)

    with signals.raising_on_sigterm(), pytest.raises(signals.Terminated):
        gridood.run(spec, folder, "cuda", progress=stop)
    reports = []
    _, result = gridood.run(spec, folder, "cuda", progress=lambda *report: reports.append(report))
    assert [report[1] for report in reports if report[-1] == "resumed"] == [STOP]
    return result


def assert_same_weights(found, expected):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=0)


def check_whole_run(spec, folder, monkeypatch):
    """A run that is stopped, resumed, saved and loaded equals an unbroken one without graphs.

    Returns how many times each graph was replayed.
    """
    with pretend_gpu() as gpu:
        result = stopped_and_resumed(spec, folder)
        loaded = gridood.load(folder, "cuda")
        assert all(tensor.is_cuda for tensor in (*loaded.parameters(), *loaded.buffers()))
        replays = [graph.replays for graph in gpu.graphs]
        monkeypatch.setenv("GRIDOOD_CUDA_GRAPHS", "0")
        eager, expected = gridood.run(spec, device="cuda", progress=False)
    assert (len(gpu.graphs), result.hardware) == (len(replays), "pretend GPU")
    assert result.scores
    timeless = [
        replace(each, wall_seconds=None, weights_sha256=None) for each in (result, expected)
    ]
    assert timeless[0] == timeless[1], "the results differ with and without graphs"
    assert_same_weights(loaded, eager)
    return replays
