"""The oldest stored run and checkpoint. Never regenerate them: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import gridood
from gridood.runs.checkpoints import CHECKPOINT_FILE
from gridood.runs.folder import checkpoints_of
from gridood.runs.results import read_result
from gridood.runs.runner import execute
from gridood.runs.spec import stored_spec
from gridood.studies.relations.evaluation import evaluate
from gridood.tasks.problems import Split

FINISHED = Path(__file__).parent / "format-1/finished"
UNFINISHED = Path(__file__).parent / "format-1/unfinished"  # It was stopped at step 4 of 7.


def test_the_run_opens_and_repeats_its_scores():
    state = torch.get_rng_state()
    model, result = gridood.load(str(FINISHED)), read_result(FINISHED)
    assert torch.equal(torch.get_rng_state(), state)
    assert not model.training
    for score in result.scores[::6]:
        assert score.value > 0.5
        # Another processor may round a close call or two the other way.
        assert evaluate(model, Split(score.split, score.k), 500).overall == pytest.approx(
            score.value, abs=0.005
        )


def test_the_checkpoint_resumes(tmp_path):
    expected = json.loads((UNFINISHED / "unbroken.json").read_text())
    shutil.copy(UNFINISHED / CHECKPOINT_FILE, tmp_path)
    spec = stored_spec(expected["config"])
    resumed = checkpoints_of(spec, tmp_path).load()
    assert resumed.step == 4
    _, result = execute(spec, spec.parts.task.build(), torch.device("cpu"), resumed=resumed)
    assert result.band_scores == expected["band_scores"]
    assert result.history[0].loss == expected["losses"][0]
    assert [entry.loss for entry in result.history] == pytest.approx(expected["losses"], rel=1e-5)
