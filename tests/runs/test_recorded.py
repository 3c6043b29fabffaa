"""What a result records beside its scores."""

import subprocess

import pytest
import torch

import gridood
from gridood.runs.runner import source_commit
from gridood.tasks.problems import VALIDATION


@pytest.mark.parametrize("readout", ["choice", "regression"])
def test_each_operation_has_its_own_scores_whose_mean_is_the_pooled_one(readout):
    sizes = {"steps": 2, "gate_steps": 30, "regions": 1, "region_size": 20}
    spec = gridood.spec("arithmetic", budget="smoke", readout=readout, **sizes)
    model, result = gridood.run(spec, device="cpu")
    for split, own in result.details["operations"].items():
        pooled = result.by_split()[split][0].value
        assert (own["add"] + own["multiply"]) / 2 == pytest.approx(pooled)
    products = model.task.problems(VALIDATION, torch.arange(1, spec.validation_problems, 2))
    found = result.details["operations"]["validation"]["multiply"]
    assert found == pytest.approx(model.measure(products).double().mean().item(), rel=1e-4)
    assert result.versions.get("commit") == source_commit()


def test_the_commit_is_the_checkouts_own_and_says_if_the_sources_were_edited(tmp_path):
    def git(*words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    read, source = source_commit.__wrapped__, tmp_path / "gridood/a.py"
    source.parent.mkdir()
    source.touch()
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "a"]):
        git(*words)
    commit = git("rev-parse", "HEAD")[:12]
    (tmp_path / "notes.txt").touch()
    assert (read(tmp_path), read(source.parent)) == (commit, None)
    source.write_text("edited")
    assert read(tmp_path) == f"{commit}-dirty"
