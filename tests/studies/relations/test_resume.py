import signal
from dataclasses import replace

import pytest
import torch

import gridood
from gridood import dpp
from gridood._runtime import signals
from gridood.errors import RunError
from gridood.runs.folder import checkpoints_of
from gridood.runs.runner import execute

TINY = gridood.spec(
    "analogy",
    budget="smoke",
    region_size=10,
    hidden_size=8,
    batch_size=8,
    gate_steps=3,
    steps=7,
    validate_every=3,
    validation_problems=20,
    test_problems=2,
)


def run_in(folder, spec, device="cpu", progress=lambda *_: None, seconds=None):
    checkpoints = checkpoints_of(spec, folder, seconds)
    given = spec, spec.parts.task.build(), torch.device(device), progress
    return execute(*given, checkpoints=checkpoints, resumed=checkpoints.load())


def stop_at(folder, spec, step, device="cpu"):
    def progress(stage, done, total, note=""):
        if (stage, done, note) == ("train", step, ""):
            signal.raise_signal(signal.SIGTERM)

    with signals.raising_on_sigterm(), pytest.raises(signals.Terminated):
        run_in(folder, spec, device, progress)
    assert checkpoints_of(spec, folder).load().step == step


def assert_same(found, expected):
    assert replace(found[1], wall_seconds=None) == replace(expected[1], wall_seconds=None)
    torch.testing.assert_close(found[0].state_dict(), expected[0].state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "dropout"},
        {"method": "one-step-bands", "readout": "regression", "decay_gates": False},
        {"method": "one-step", "code": "one-hot-encoded"},
        {"method": "none", "code": "smoothed"},
        {"method": "greedy-cells", "precision": "bfloat16"},
        {"task": "arithmetic", "warp": "auto", "readout": "exact"},
    ],
    ids=str,
)
def test_a_run_that_is_stopped_again_and_again_ends_the_same(tmp_path, settings):
    spec = TINY.replace(**settings)
    for step in (1, 3, 5, 7):  # before any validation, at one, between two, and at the end
        stop_at(tmp_path, spec, step)
    assert_same(run_in(tmp_path, spec), gridood.run(spec, device="cpu"))


@pytest.mark.cuda
@pytest.mark.parametrize("method", ["dpp", "dropout"])
def test_a_run_stopped_while_replaying_a_graph_ends_the_same(tmp_path, gpu, method):
    spec = TINY.replace(method=method, steps=40)
    stop_at(tmp_path, spec, 20, gpu)
    assert_same(run_in(tmp_path, spec, gpu), gridood.run(spec, device=gpu))


def test_a_resumed_run_repeats_neither_the_gate_fit_nor_a_step(tmp_path, monkeypatch):
    stop_at(tmp_path, TINY, 4)
    monkeypatch.setattr(dpp, "fit_gates", lambda *_, **__: pytest.fail("the gates were refitted"))
    reports = []
    run_in(tmp_path, TINY, progress=lambda *report: reports.append(report))
    assert [report[1] for report in reports if report[0] == "train" and len(report) == 3] == [
        5,
        6,
        7,
    ]


def test_divergence_leaves_the_last_finite_checkpoint(tmp_path):
    spec = TINY.replace(learning_rate=100, weight_decay=100, steps=50, validate_every=50)
    _, result = run_in(tmp_path, spec, seconds=0)
    assert result.scores == []
    with pytest.raises(RunError, match=r"diverged by step \d+"):
        result.refuse_if_diverged()
    checkpoint = checkpoints_of(spec, tmp_path).load()
    assert 0 < checkpoint.step < result.diverged_step < 50
    assert all(tensor.isfinite().all() for tensor in checkpoint.tensors.values())


def test_a_checkpoint_of_another_shape_is_refused(tmp_path):
    stop_at(tmp_path, TINY, 1)
    wider, resumed = TINY.replace(hidden_size=9), checkpoints_of(TINY, tmp_path).load()
    with pytest.raises(RunError, match="does not fit this model"):
        execute(wider, wider.parts.task.build(), torch.device("cpu"), resumed=resumed)
