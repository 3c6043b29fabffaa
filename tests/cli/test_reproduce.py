import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import gridood
from gridood._runtime.devices import worker_devices
from gridood.cli import main
from gridood.cli.spec_flags import parse_run, run_parser
from gridood.report.plans import runs_needed
from gridood.runs.checkpoints import stored_config
from gridood.runs.folder import sweep_folder
from gridood.runs.spec import resolve, stored_spec
from gridood.studies.catalogue import all_plans
from gridood.studies.relations import study
from gridood.studies.relations.figures.code_statistics import (
    survey_spec,
    take_survey,
)
from gridood.studies.relations.figures.paper import figure_plans
from gridood.sweeps.executor import finish_in_sweep
from gridood.sweeps.launch import unfinished
from gridood.sweeps.store import read_store
from gridood.tasks.arithmetic import Arithmetic
from gridood.tasks.problems import TRAIN, Split

PLANS = all_plans("smoke")
SMOKE = ["--budget", "smoke", "--device", "cpu", "--out", "."]


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_a_failed_run_does_not_stop_the_others_and_a_damaged_one_is_kept(tmp_path, capsys):
    damaged, healthy = runs_needed([PLANS["4"]])
    path = sweep_folder(tmp_path, damaged) / "result.json"
    path.parent.mkdir(parents=True)
    path.write_text("{")
    assert main(["reproduce", "4", *SMOKE, "--workers", "2"]) == 1
    printed = capsys.readouterr().err
    assert " left" in printed
    assert printed.endswith("gridood: 1 run(s) failed; the others are kept\n")
    assert (path.read_text(), list(read_store(tmp_path).runs)) == ("{", [healthy])


@pytest.mark.slow
def test_ctrl_c_ends_the_workers(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "gridood", "reproduce", "9", *SMOKE, "--seeds", "1000"],
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": os.path.dirname(gridood.__path__[0])},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any("run 1 of 2000 done" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()  # ends only when the workers, which share it, have ended
    assert process.returncode == 130
    assert rest.endswith("gridood: interrupted\n")
    assert "Traceback" not in rest
    stored = read_store(tmp_path)
    assert (bool(stored.runs), stored.unreadable) == (True, [])


@pytest.mark.slow
def test_a_dry_run_writes_nothing_and_lists_the_command_of_each_run(tmp_path, capsys):
    assert main(["reproduce", "7", "6", "--budget", "paper", "--seeds", "1", "--dry-run"]) == 0
    assert not list(tmp_path.iterdir())
    _, *lines = capsys.readouterr().out.splitlines()
    plans = figure_plans("paper")
    needed = runs_needed([plans["7"], plans["6"]], seeds=1)
    assert len(lines) == len(needed) == 1 + 2 * (8 + 3 * 8) + 2
    for line, spec in list(zip(lines, needed, strict=True))[1::5]:
        words = shlex.split(line.partition("gridood run ")[2])
        assert resolve(parse_run(run_parser("run", ""), words)[1]) == spec


def test_an_unfinished_run_of_release_0_1_0_keeps_its_folder(tmp_path):
    released = Path(__file__).parents[1] / "stored/0.1.0/unfinished"
    (source,) = released.glob("binding-*")
    spec = stored_spec(stored_config(source))
    earlier = shutil.copytree(source, tmp_path / "runs/binding-leabra-smoke-seed0-0123abcd")
    notes = []
    assert unfinished(tmp_path, [spec], read_store(tmp_path)) == {spec: earlier}
    finish_in_sweep(spec, earlier, "cpu", lambda *report: notes.extend(report[3:]))
    (earlier / "weights.safetensors").unlink()
    assert "resumed" in notes
    assert unfinished(tmp_path, [spec], read_store(tmp_path)) == {}


@pytest.mark.parametrize("group", ["binding", "beyond"])
def test_a_group_stands_for_its_figures(group, capsys):
    assert main(["reproduce", group, *SMOKE, "--dry-run"]) == 0
    plans = [plan for name, plan in PLANS.items() if name.startswith(group)]
    assert len(capsys.readouterr().out.splitlines()) == 1 + len(runs_needed(plans)) > 10


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("reproduce 2", "got '2'"),
        ("reproduce", "got none"),
        ("reproduce 3 --budget slow", "--budget: expected smoke or quick or paper"),
        ("reproduce 3 --seeds 0", "--seeds"),
        ("reproduce 3 --workers 0", "--workers"),
        ("reproduce 3 --device cuda:99", "--device"),
        ("reproduce 3 --recipe heavy", "--recipe: expected standard or full or long"),
        ("reproduce 3 --recipe full --budget paper", "expected standard at the paper budget"),
        ("reproduce 3 --minutes 9", "--cluster: expected slurm, which --sbatch and --minutes"),
        ("reproduce 3 --out ''", "--out: expected the name of a folder"),
        ("report ''", "expected the name of a folder"),
        ("report nowhere", "nowhere is not a folder"),
        ("report .", "holds no readable results"),
    ],
)
def test_a_wrong_request_gets_one_line_and_writes_nothing(tmp_path, capsys, arguments, named):
    assert main(shlex.split(arguments)) != 0
    (message,) = capsys.readouterr().err.splitlines()
    assert named in message
    assert not list(tmp_path.iterdir())


def test_there_is_a_worker_for_each_gpu_or_core(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert worker_devices("auto", None) == ["cuda:0", "cuda:1"]
    assert worker_devices("cuda", 3) == ["cuda:0", "cuda:1", "cuda:0"]
    assert worker_devices("cuda:1", None) == ["cuda:1"]
    assert worker_devices("cpu", None) == ["cpu"] * 3


def test_the_estimate_scales_a_few_steps_up_to_the_whole_run(monkeypatch):
    # A clock that advances by 1 at each reading: every step takes 1, and so does a validation.
    ticks = iter(range(1000))
    monkeypatch.setattr(study, "time", type(time)("clock"))
    study.time.perf_counter = lambda: next(ticks)
    spec = gridood.spec(
        "analogy", region_size=10, hidden_size=4, steps=1000, gate_steps=300, validate_every=500
    )
    spec = spec.replace(validation_problems=512, test_problems=1024)
    assert study.Relations().estimate_seconds(spec, "cpu") == 1000 + 300 + 3 + 2 * 19
    assert study.Relations().estimate_seconds(spec, "cpu", trains=False) == 1 + 2 * 19


def test_the_survey_equals_plain_histograms_of_the_chosen_band():
    spec = survey_spec("smoke").replace(region_size=30, ladder="paper", gate_steps=30)
    survey = take_survey(spec)
    code, task, indices = (
        gridood.GridCode(bands=[int(survey.band)]),
        Arithmetic(0, 30),
        torch.arange(200),
    )

    def histograms(problems):
        a, b = problems.context.unbind(1)
        rates = code(torch.cat((a, b, a * b))).clamp(max=1).numpy()
        counts = np.array([np.histogram(cell, 10, (0, 1))[0] for cell in rates.T])
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)

    trained = histograms(task.problems(TRAIN, 2 * indices + 1))
    tested = histograms(task.problems(Split("multiplication", 4), indices))
    assert survey.distances[1, 3] == pytest.approx(1 - (trained * tested).sum(1).mean(), rel=1e-3)
    rate = gridood.GridCode().by_band(torch.tensor([3, 7]))[8, 0]
    assert survey.rate_maps[8, 7, 3] == pytest.approx(rate.item(), abs=1e-3)
