"""What release 0.1.0 wrote still loads and resumes."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import gridood
from gridood.cli import main
from gridood.report.plans import runs_needed
from gridood.studies.catalogue import all_plans
from gridood.sweeps.store import read_store

RELEASE = Path(__file__).parent / "0.1.0"
RESULTS = Path(__file__).parents[2] / "results"
COMMANDS = json.loads((RELEASE / "commands.json").read_text())
# The changelog's upgrade step, for the commands whose V is now scaled.
for scaled in "ignored-settings", "data", "dpp":
    COMMANDS[scaled] += " --no-scale-kernel"
UNFINISHED = {
    "ignored-settings": "analogy-dpp-smoke-seed0-e9954823",
    "dropout-mlp": "analogy-dropout-smoke-seed0-1d2e7793",
    "leabra": "binding-leabra-smoke-seed0-4d7c85a8",
}


@pytest.fixture(autouse=True)
def _work_beside_the_problems(tmp_path, monkeypatch):
    shutil.copy(RELEASE / "problems.npz", tmp_path)
    monkeypatch.chdir(tmp_path)


def assert_same_weights(folder, name):
    """They are equal bit for bit on the processor that stored them. Another rounds otherwise.

    One step of Adam moves a weight by 6e-3, and it magnifies the rounding of a gradient near zero,
    so a few weights may stray. A real change moves most of them.
    """
    ours, theirs = (
        safetensors.torch.load_file(Path(place, "weights.safetensors"))
        for place in (folder, RELEASE / "finished" / name)
    )
    assert {k: (t.shape, t.dtype) for k, t in ours.items()} == {
        k: (t.shape, t.dtype) for k, t in theirs.items()
    }
    tolerance = 1e-3 if "bfloat16" in COMMANDS[name] else 1e-4
    close = [torch.isclose(ours[k].double(), theirs[k].double(), 1e-5, tolerance) for k in ours]
    assert torch.cat([each.flatten() for each in close]).double().mean() > 0.97


@pytest.mark.parametrize("name", COMMANDS)
def test_a_finished_run_loads_and_repeats_its_scores(name):
    model = gridood.load(RELEASE / "finished" / name)
    scores, stored = gridood.evaluate(model).scores, model.result.scores
    assert [(s.split, s.k, s.metric) for s in scores] == [(s.split, s.k, s.metric) for s in stored]
    # Another processor may break one near tie the other way.
    pairs = zip(scores, stored, strict=True)
    assert sum(ours.value != pytest.approx(theirs.value, rel=1e-4) for ours, theirs in pairs) <= 1


@pytest.mark.parametrize("change", ["--learning-rate 0.005", "--steps 3", "--seed 4"])
def test_the_comparison_of_weights_can_fail(change):
    assert main(["run", *f"{COMMANDS['dpp']} {change} --device cpu --out run".split()]) == 0
    with pytest.raises(AssertionError):
        assert_same_weights("run", "dpp")


@pytest.mark.parametrize("name", UNFINISHED)
def test_the_same_command_resumes_a_checkpoint_in_its_default_folder(name, capsys):
    shutil.copytree(RELEASE / "unfinished", "runs")
    assert main(["run", *COMMANDS[name].split(), "--device", "cpu"]) == 0
    assert "resumed" in capsys.readouterr().err
    assert {folder.name for folder in Path("runs").iterdir()} == set(UNFINISHED.values())
    assert_same_weights(Path("runs", UNFINISHED[name]), name)


@pytest.mark.slow
def test_a_reused_run_on_a_file_says_that_its_scale_tests_overlap(capsys):
    shutil.copytree(RELEASE / "finished/data", "runs/old")
    command = ["run", *COMMANDS["data"].split(), "--device", "cpu", "--out", "runs/old"]
    for arguments, is_old in ((command, True), ([*command, "--overwrite"], False)):
        assert main(arguments) == 0
        assert ("scale tests overlap" in capsys.readouterr().out) == is_old
        assert main(["report", "runs"]) == 0
        assert ("scale tests overlap" in Path("runs/report.html").read_text()) == is_old
        assert ("scale tests overlap" in capsys.readouterr().out) == is_old


def test_a_run_whose_budget_was_any_label_loads():
    path = shutil.copytree(RELEASE / "finished/dpp", Path("run")) / "result.json"
    path.write_text(path.read_text().replace('"smoke"', '"my own"'))
    assert gridood.evaluate("run", regions=1).config["budget"] == "my own"


@pytest.mark.slow
def test_every_kept_result_is_read_and_found_by_its_figure():
    store = read_store(RESULTS)
    assert not store.unreadable
    assert len(store.runs) == len(list(RESULTS.rglob("result.json"))) > 100
    needed = set(runs_needed(all_plans("quick").values()))
    assert store.runs.keys() == needed | {gridood.spec("analogy", budget="paper")}


@pytest.mark.slow
def test_the_kept_run_at_the_papers_budget_is_whole_and_found_by_its_figure():
    store = read_store(RESULTS)
    spec = gridood.spec("analogy", budget="paper")
    assert not store.unreadable
    assert spec in runs_needed([all_plans("paper")["3"]])
    assert store.runs[spec].history[-1].step == 127_600
