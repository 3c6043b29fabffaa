import csv
import json
from dataclasses import replace

import pytest
import torch

import gridood
from gridood.cli import main
from gridood.runs import results
from gridood.runs.folder import checkpoints_of
from gridood.runs.registry import parts_of
from gridood.runs.runner import execute
from gridood.studies.binding.evaluation import evaluate
from gridood.studies.binding.model import BindingModel

CPU = torch.device("cpu")
SMOKE = ["run", "binding", "--budget", "smoke", "--device", "cpu"]
SMALL = {"grid_size": 3, "features": 5, "agent_locations": 66, "patients": 12, "test_items": 24}


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("rule", parts_of("rule"))
def test_every_rule_learns_a_small_world(rule, device_backend):
    spec = gridood.spec("binding", budget="quick", rule=rule)
    spec = spec.replace(**SMALL, trials=1000 * spec.batch_size)
    _, result = gridood.run(spec, device=device_backend.device)
    assert result.by_split()["train"][0].value < 0.25 < result.history[0].value
    assert result.history[-1].value == result.by_split()["validation"][0].value


@pytest.mark.slow
def test_a_run_is_stored_shown_again_and_loaded(tmp_path, capsys):
    command = [*SMOKE, "--seed", "3", "--rule", "chl"]
    assert main(command) == 0
    folder = tmp_path / "runs/binding-chl-smoke-seed3"
    stored = json.loads((folder / "result.json").read_text())
    assert stored["config"] == gridood.spec("binding", budget="smoke", rule="chl", seed=3).config
    assert [(score["split"], score["metric"]) for score in stored["scores"]] == [
        (split, metric)
        for split in ("train", "validation", "familiar", "novel")
        for metric in ("error", "accuracy")
    ]
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert printed.count("error, relation-obj") == 2
    assert printed.count("already holds this run") == 1

    model = gridood.load(folder)
    assert evaluate(model, model.splits()["novel"]).accuracy == stored["scores"][-1]["value"]
    answer = model.ask("relation-loc", [[0, 5, 27, 7]])
    shapes = {name: tuple(units.shape) for name, units in answer.items()}
    assert shapes == {"object": (1, 8), "relation": (1, 4), "hidden": (1, 200)}
    assert model.ask("what", torch.zeros(0, 4, dtype=torch.int32))["object"].shape == (0, 8)

    assert main(["run", "analogy", "--out", str(folder)]) == 1
    assert "holds another run (with task binding" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_that_diverges_says_so_and_is_never_scored(tmp_path, capsys):
    assert main([*SMOKE, "--rule", "almeida-pineda", "--learning-rate", "900", "--out", "run"]) == 1
    printed = capsys.readouterr()
    assert "diverged by step 100" in printed.err
    assert "%" not in printed.out
    assert results.read_result(tmp_path / "run").scores == []
    with pytest.raises(results.RunError, match="diverged"):
        gridood.load("run")
    assert main(["report", "."]) == 0
    assert "<td>0 (diverged)</td>" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with open("results.csv", encoding="utf-8") as file:
        assert [row["metric"] for row in csv.DictReader(file)] == ["diverged by step"]


@pytest.mark.slow
def test_a_run_that_diverges_replaces_no_earlier_one(tmp_path, capsys):
    assert main([*SMOKE, "--out", "run"]) == 0
    before = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    wild = ["--rule", "almeida-pineda", "--learning-rate", "900", "--overwrite"]
    assert main([*SMOKE, *wild, "--out", "run"]) == 1
    assert "diverged" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in (tmp_path / "run").iterdir()} == before


@pytest.mark.slow
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    spec = gridood.spec("binding", **SMALL, trials=6000)
    checkpoints = checkpoints_of(spec, tmp_path, seconds=0)

    def stop_early(stage, done, total, note=""):
        if done == 4:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        execute(spec, None, CPU, stop_early, checkpoints=checkpoints)
    checkpoint = checkpoints.load()
    assert checkpoint.step == 3
    (model, resumed), (unbroken_model, unbroken) = (
        execute(spec, None, CPU, resumed=start) for start in (checkpoint, None)
    )
    assert torch.equal(model.network.up, unbroken_model.network.up)
    assert replace(resumed, wall_seconds=0) == replace(unbroken, wall_seconds=0)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--agent-locations 500", "--agent-locations: expected 1 to 415, to leave one of the 416"),
        ("--patients 151", "--patients: expected 1 to 150, which is all that an agent has"),
        ("--hidden-winners 200", "--hidden-winners: expected 1 to 199, below the 200 hidden"),
        ("--agent-locations 415", "--test-items: expected 1 to 75, half the 150 untrained"),
        ("--grid-size 3", "one of the 234 agent-locations"),
        ("--features 3", "--novel-objects: expected 1 to 1"),
        ("--rule hebb", "--rule: expected leabra or chl"),
        ("--budget slow", "--budget: expected smoke or quick or paper"),
        ("--inhibition none", "--inhibition: expected kwta or mean or fixed"),
        ("--learning-rate nan", "--learning-rate"),
        ("--weight-range 0.6", "at most 0.5"),
        ("--method dpp", "Unrecognized options for task binding: --method"),
    ],
)
def test_an_impossible_request_names_its_limit(tmp_path, capsys, flags, named):
    assert main(["run", "binding", *flags.split()]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert named in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("question", "item", "named"),
    [
        ("why", [0, 5, 1, 7], "question must be one of what, where"),
        ("what", [0.0, 5, 1, 7], r"\(N, 4\) integers"),
        ("what", [28, 5, 1, 7], "objects from 0 to 27"),
        ("what", [0, -1, 1, 7], "cells from 0 to 15"),
        ("what", [1, 5, 1, 7], "two different objects"),
        ("what", [0, 5, 1, 5], "two cells of one row or column"),
        ("what", [0, 5, 1, 10], "two cells of one row or column"),
    ],
)
def test_a_question_that_has_no_answer_is_refused(question, item, named):
    with pytest.raises(ValueError, match=named):
        BindingModel(gridood.spec("binding")).ask(question, [item])


@pytest.mark.parametrize(
    ("words", "is_binding"),
    [("binding", True), ("--seed 1 binding", True), ("--out binding analogy", False)],
)
def test_help_shows_the_tasks_own_flags(capsys, words, is_binding):
    with pytest.raises(SystemExit, match="0"):
        main(["run", *words.split(), "--help"])
    printed = capsys.readouterr().out
    assert ("--hebbian-share" in printed, "--reasoner" not in printed) == (is_binding, is_binding)
