"""Tiny whole runs of every part on the pretend GPU, by the path that a real one takes."""

import sys

import numpy as np
import pytest
import torch
from pretend_cuda import pretend_gpu
from pretend_runs import EAGER_STEPS, STEPS, STOP, TINY, check_whole_run, tiny

import gridood
from gridood.cli import main
from gridood.codes.learned import AscentCode
from gridood.runs import results
from gridood.runs.registry import parts_of
from gridood.tasks.analogy import Analogy
from gridood.tasks.problems import TRAIN

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.* of cells.npz")]

TRANSFORMER = {"reasoner": "transformer", "layers": 1, "heads": 2, "head_size": 4, "mlp_size": 8}
# Each run has several parts, and every part is in some run.
RUNS = {
    "dpp": {"foils": "all", "ladder": "fit"},
    "tf32": {"precision": "tf32", "method": "one-step-bands", "readout": "regression"},
    "bfloat16": {"precision": "bfloat16", "method": "l1", "task": "arithmetic", "warp": "log"},
    "transformer": {**TRANSFORMER, "method": "band-attention", "code": "band"},
    "tcn": {"method": "tcn", "code": "place", "task": "rotation"},
    "dropout": {"method": "dropout", "code": "sinusoid"},
    "one-step": {"method": "one-step", "code": "fourier", "reasoner": "mlp"},
    "vote": {"method": "fixed-band", "task": "arithmetic", "warp": "auto", "readout": "vote"},
    "exact": {"method": "random-band", "readout": "exact"},
    "greedy": {"method": "greedy", "task": "rotation", "warp": "log-polar", "ladder": "fit"},
    "greedy-cells": {"method": "greedy-cells", "ladder": "fit"},
    "linear": {"method": "none", "code": "raw", "reasoner": "linear", "readout": "coordinates"},
    **{code: {"method": "none", "code": code} for code in ("one-hot", "smoothed", "learned")},
    **{code: {"method": "none", "code": code} for code in ("smoothed-encoded", "place-learned")},
    "table": {
        "code": "table",
        "table": "cells.npz",
        "table_reach": 1,
        "lesion": 0.5,
        "test_noise": 0.1,
    },
    "views": {"code": "views", "readout": "module-vote", "walk_visits": 4, "encoder_size": 4},
    # Its shapes depend on the batch, so it must find for itself that it cannot be captured.
    "uncaptured": {"method": "one-step", "code": "one-hot-encoded"},
}
RAVEN = {"task": "raven", "readout": "phase-vote", "dimensions": 1, "choices": 8, "region_size": 19}
RUNS["raven"] = {**RAVEN, "ranges": "100", "confounders": 1, "peak_probability": 0.6}
RUNS["vote"] |= {"coarser_bands": 1, "finer_bands": 1}
RUNS["exact"] |= {"validate_every": STEPS}  # Each answer runs the network at every octave.


def tiny_binding(rule):
    sizes = {"grid_size": 2, "features": 4, "novel_objects": 1, "hidden_size": 8, "test_items": 4}
    sizes |= {"agent_locations": 5, "hidden_winners": 2, "batch_size": 8, "cycles": 3}
    return gridood.spec("binding", budget="smoke", rule=rule).replace(**sizes).replace()


@pytest.fixture(autouse=True)
def _scratch_folder_and_brief_fits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rates = np.random.default_rng(0).random((20, 20, 5))
    rates[3, 4] = np.nan
    np.savez("cells.npz", rates=rates, repeat=rates**2, groups=[0, 0, 0, 1, 1])
    for steps in ("_ASCENT_STEPS", "_POWER_STEPS"):  # which no setting shortens
        monkeypatch.setattr(sys.modules[AscentCode.__module__], steps, 2)


def test_every_part_is_in_a_run():
    specs = [tiny(**settings) for settings in RUNS.values()]
    specs += map(tiny_binding, parts_of("rule"))
    for kind in ("task", "code", "method", "reasoner", "readout", "rule"):
        assert {spec.settings.get(kind) for spec in specs} - {None} == set(parts_of(kind))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_on_grid_codes(name, tmp_path, monkeypatch):
    replays = check_whole_run(tiny(**RUNS[name]), tmp_path, monkeypatch)
    assert replays[-1:] == ([] if name == "uncaptured" else [STEPS - STOP - EAGER_STEPS])


@pytest.mark.parametrize("rule", parts_of("rule"))
def test_a_binding_run(rule, tmp_path, monkeypatch):
    check_whole_run(tiny_binding(rule), tmp_path, monkeypatch)


def test_a_run_on_a_file(tmp_path, monkeypatch):
    made = Analogy(9, 10, 4).problems(TRAIN, torch.arange(50))
    np.savez("own.npz", ABC=made.context, D_choices=made.choices, D_correct=made.correct)
    spec = tiny(method="none", data="own.npz", train_problems=40, validation_problems=10)
    assert check_whole_run(spec, tmp_path, monkeypatch) == [STEPS - STOP - EAGER_STEPS]


def command(*flags):
    sizes = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]
    return main(["run", "analogy", "--budget=smoke", "--ladder=fit", *sizes, *flags])


@pytest.mark.parametrize(
    "native_backend",
    ["baseline", pytest.param("emulator", marks=pytest.mark.emulator)],
    indirect=True,
)
def test_the_main_job_from_the_command_line(native_backend, tmp_path):
    with pretend_gpu() as gpu:
        assert command("--out=gpu") == 0
    assert [graph.replays for graph in gpu.graphs] == [13 - EAGER_STEPS, STEPS - EAGER_STEPS]
    found = results.read_result(tmp_path / "gpu")
    assert found.device == "cuda"
    assert found.backends == dict.fromkeys(("grid_code", "gated_logdet", "lstm_step"), "cuda")

    assert command("--out=cpu", "--device=cpu") == 0
    expected = results.read_result(tmp_path / "cpu")
    assert found.band_scores == pytest.approx(expected.band_scores)
    torch.testing.assert_close(*(gridood.load(name).state_dict() for name in ("gpu", "cpu")))
