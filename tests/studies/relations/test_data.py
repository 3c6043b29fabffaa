from pathlib import Path

import numpy as np
import pytest
import torch

import gridood
from gridood.cli import main
from gridood.errors import DataError
from gridood.runs import results
from gridood.studies.relations.own_data.loading import with_data
from gridood.tasks.analogy import Analogy
from gridood.tasks.arithmetic import Arithmetic
from gridood.tasks.problems import TRAIN, VALIDATION, Split

SUMS = Arithmetic(9, 20, 4).problems(TRAIN, torch.arange(50))
ANALOGIES = Analogy(9, 20, 4).problems(TRAIN, torch.arange(50))
ARRAYS = {
    "AB": SUMS.context.numpy(),
    "C_choices": SUMS.choices.numpy(),
    "C_correct": SUMS.correct.numpy(),
    "one_hot": np.eye(2)[SUMS.operation.numpy()],
}
SPEC = gridood.spec("arithmetic", data="own.npz", region_size=20)
COMMAND = "run analogy --budget smoke --method fixed-band --steps 2 --region-size 20 --data own.npz"


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_analogies(shift=0):
    context, choices = ANALOGIES.context + shift, ANALOGIES.choices + shift
    np.savez("own.npz", ABC=context, D_choices=choices, D_correct=ANALOGIES.correct)


@pytest.mark.parametrize("dtype", ["u1", "i2", ">i4", "u8", "f2", "f4", "f8"])
def test_every_way_to_store_the_problems_gives_the_same_run(dtype):
    np.savez("own.npz", **ARRAYS)
    plain, _ = with_data(SPEC)
    arrays = {key: np.asfortranarray(array.astype(dtype)) for key, array in ARRAYS.items()}
    np.savez_compressed("own.npz", **arrays, notes=np.array({"an": "object"}))
    spec, task = with_data(SPEC)
    assert spec == plain
    assert (spec.train_problems, spec.validation_problems, spec.choices) == (40, 10, 4)
    for split, rows in ((TRAIN, slice(40)), (VALIDATION, slice(40, 50))):
        found = task.problems(split, torch.arange(len(SUMS.correct[rows])))
        torch.testing.assert_close(vars(found), vars(SUMS.take(torch.arange(50)[rows])))


def test_analogies_are_tested_on_the_files_held_out_problems_moved():
    save_analogies()
    _, task = with_data(SPEC.replace(task="analogy"))
    moved = task.problems(Split("translation", 2), torch.arange(10))
    assert torch.equal(moved.context, ANALOGIES.context[40:] + 40)
    assert torch.equal(
        task.problems(Split("scale", 3), torch.arange(10)).choices, ANALOGIES.choices[40:] * 3 + 20
    )


def test_too_few_problems_to_hold_some_out_are_refused():
    np.savez("own.npz", **{key: array[:4] for key, array in ARRAYS.items()})
    with pytest.raises(DataError, match=r"own\.npz: expected at least 5 problems"):
        with_data(SPEC)


def test_a_missing_or_truncated_file_gets_one_line_and_writes_nothing(capsys):
    assert main(COMMAND.split()) == 1
    assert capsys.readouterr().err == "gridood: cannot read own.npz: No such file or directory\n"
    save_analogies()
    Path("own.npz").write_bytes(Path("own.npz").read_bytes()[:900])
    assert main(COMMAND.split()) == 1
    assert capsys.readouterr().err.startswith("gridood: own.npz is truncated")
    assert not Path("runs").exists()


def test_one_hots_need_the_points_in_the_training_region():
    save_analogies(shift=5)
    with pytest.raises(DataError, match="from 0 to 19, got 5 to 24"):
        with_data(SPEC.replace(task="analogy", code="one-hot", method="none"))


@pytest.mark.slow
def test_a_run_is_tied_to_the_files_problems_and_loads_without_them(capsys):
    save_analogies()
    assert main([*COMMAND.split(), "--out", "run"]) == 0
    save_analogies(shift=1)
    assert main([*COMMAND.split(), "--out", "run"]) == 1
    assert "holds another run (with data_sha256" in capsys.readouterr().err
    Path("own.npz").unlink()
    chosen = gridood.load("run").choose(ANALOGIES.context[40:], ANALOGIES.choices[40:])
    accuracy = (chosen == ANALOGIES.correct[40:]).double().mean()
    assert results.read_result(Path("run")).scores[1].value == accuracy


def test_a_logarithm_refuses_a_file_with_negative_factors():
    np.savez("own.npz", **{**ARRAYS, "AB": -ARRAYS["AB"]})
    spec = gridood.spec("arithmetic", data="own.npz")
    assert with_data(spec)[0].choices == 4
    with pytest.raises(DataError, match="warp log takes no negative points"):
        with_data(spec.replace(warp="log"))
