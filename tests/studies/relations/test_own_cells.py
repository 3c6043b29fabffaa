import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch

import gridood
from gridood.cli import main
from gridood.errors import DataError
from gridood.report.curves import Curve
from gridood.runs.study import study_of
from gridood.sweeps.store import read_store

pytestmark = pytest.mark.filterwarnings("ignore::gridood.errors.DataWarning")

SIDE, NAMES = 40, ["coarse", "fine", "middle"]
PLACES = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE))
RATES = gridood.GridCode([0.003, 0.08, 0.01], phase_count=9)(PLACES).numpy()
GROUPS = np.repeat(NAMES, 9)
TINY = {"budget": "smoke", "region_size": 16, "regions": 2, "steps": 4, "validate_every": 2}
TINY |= {"test_problems": 30, "validation_problems": 30}


def write(path, rates=RATES, groups=GROUPS, **more):
    np.savez(path, rates=rates.reshape(SIDE, SIDE, -1), groups=groups, **more)
    return path


def spec_for(table, **settings):
    return gridood.spec("analogy", code="table", table=table, **TINY | settings)


def run(table, **settings):
    return gridood.run(spec_for(table, **settings), progress=False)


def read(table, **settings):
    spec = spec_for(table, **settings)
    return study_of(spec).read_inputs(spec)[0]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write(tmp_path_factory.mktemp("cells") / "cells.npz")


def test_a_table_of_grid_cells_trains_as_the_grid_code_does(table):
    with pytest.warns(UserWarning, match="does not cover translation 2, which"):
        _, ours = run(table, table_scaling="none")
    spec = gridood.spec("analogy", ladder=[0.003, 0.08, 0.01], phase_count=9, **TINY)
    _, theirs = gridood.run(spec, progress=False)
    assert ours.band_scores == pytest.approx(theirs.band_scores, rel=1e-4)
    assert ours.history[-1].loss == pytest.approx(theirs.history[-1].loss, rel=1e-4)
    assert ours.scores == [s for s in theirs.scores if (s.split, s.k) != ("translation", 2)]
    assert "chose band fine" in repr(ours)
    assert "Note: the code does not cover translation 2" in repr(ours)


@pytest.mark.parametrize("method", ["greedy", "dpp"])
def test_a_groups_rates_do_not_decide_the_choice(method, table, tmp_path):
    loud = write(tmp_path / "loud.npz", RATES * np.where(GROUPS == "coarse", 30, 1))
    (_, found), (_, expected) = (run(path, method=method, steps=1) for path in (loud, table))
    assert found.band_scores == pytest.approx(expected.band_scores, rel=1e-3)
    assert list(found.bands) == [NAMES.index("fine")]


def test_every_form_of_the_same_cells_is_one_run(table, tmp_path):
    order = np.random.default_rng(0).permutation(SIDE**2)
    rows = {"rates": RATES[order].astype(float), "locations": PLACES.numpy()[order] * 1.0}
    np.savez_compressed(tmp_path / "rows.npz", groups=GROUPS.astype("S"), **rows)
    sheet = pd.DataFrame(RATES, columns=[f"{name}_{n}" for n, name in enumerate(GROUPS)])
    sheet[["Y", "X"]], sheet["visits"] = PLACES.flip(1).numpy(), 1
    sheet.to_csv(tmp_path / "cells.csv", sep=";", decimal=",", encoding="utf-8-sig")
    sheet.set_axis([*GROUPS, "y", "x", "visits"], axis=1).to_csv(tmp_path / "repeated.csv")
    assert read(tmp_path / "rows.npz") == read(table)
    for name in ("cells.csv", "repeated.csv"):
        with pytest.warns(UserWarning, match="left out column visits"):
            assert read(tmp_path / name) == read(table)
    assert read(write(tmp_path / "rows.npz", RATES * 2)) != read(table)


@pytest.mark.slow
def test_a_run_resumes_loads_and_is_tested_without_its_file(tmp_path, capsys):
    path, out = write(tmp_path / "cells.npz"), tmp_path / "run"
    _, whole = run(path)

    def stop(step, *_):
        if step == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gridood.run(spec_for(path), out, callback=stop, checkpoint_seconds=0, progress=False)
    path.unlink()
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]
    assert not main(["run", "analogy", "--code=table", f"--table={path}", f"--out={out}", *flags])
    printed = capsys.readouterr()
    assert "Bands used: fine" in printed.out
    assert "gridood: warning: the code does not cover translation 2" in printed.err
    model = gridood.load(out.rename(tmp_path / "moved"))
    assert (model.result.history, model.result.scores) == (whole.history, whole.scores)
    assert gridood.evaluate(model).scores == whole.scores
    silent = gridood.evaluate(model, lesion_bands="fine", shift=1000, out=tmp_path / "far")
    assert silent.scores[0].value == pytest.approx(1 / 7)
    assert "translation" not in silent.by_split()
    assert not read_store(tmp_path).unreadable
    assert read(tmp_path / "moved").table_sha256 == whole.config["table_sha256"]
    with pytest.raises(ValueError, match=r"does not cover \(40, 0\)"):
        model.choose([[[0, 0], [1, 1], [2, 2]]], [[[3, 3], [40, 0]]])


@pytest.mark.parametrize("method", ["greedy", "dpp"])
def test_padding_adds_nothing_to_a_score(method, tmp_path):
    # The silent cells widen the last group, and so pad the others.
    rates, groups = np.pad(RATES, ((0, 0), (0, 40))), [*GROUPS, *["middle"] * 40]
    settings = {"method": method, "steps": 1, "scale_kernel": False}  # Scaling counts silent cells.
    even_model, even = run(write(tmp_path / "even.npz"), **settings)
    with pytest.warns(UserWarning, match="have 9 to 49 cells.* --group-size 9"):
        model, padded = run(write(tmp_path / "padded.npz", rates, groups), **settings)
    assert padded.band_scores[:2] == pytest.approx(even.band_scores[:2], abs=0.02)
    cells = model.network.embedding(PLACES)
    torch.testing.assert_close(cells[:, :9], even_model.network.embedding(PLACES))
    assert not cells[:, 9:].any()


@pytest.mark.parametrize("method", ["none", "fixed-band", "greedy-cells", "one-step-bands", "tcn"])
def test_methods_take_negative_embeddings_in_unequal_groups(method, tmp_path):
    _, result = run(write(tmp_path / "t.npz", RATES[:, 2:] * 9 - 2, GROUPS[2:]), method=method)
    assert result.history[-1].loss == pytest.approx(np.log(7), abs=0.3)


def test_regression_is_measured_on_real_cells(tmp_path):
    path = write(tmp_path / "t.npz", RATES[:, 6:], GROUPS[6:])
    model, _ = run(path, method="fixed-band", readout="regression")
    problems = model.task.problems(gridood.tasks.problems.TRAIN, torch.arange(5))
    predicted = model.readout.predict(model.network, problems.context, None)[:, 0, :3]
    errors = predicted - model.network.embedding.code(problems.answers)[:, :3]
    torch.testing.assert_close(model.measure(problems), errors.square().mean(1))


def test_a_report_shows_the_regions_that_all_seeds_have(table):
    _, whole = run(table)
    fewer = dataclasses.replace(whole, scores=[s for s in whole.scores if s.k != 1])
    assert Curve("", (whole, fewer)).regions == {"scale": [2]}


def test_given_frequencies_break_a_tie(tmp_path):
    twins, names = np.tile(RATES[:, 9:18], 2), np.repeat(["a", "b"], 9)
    for frequencies in ([0.1, 0.2], [0.2, 0.1]):
        path = write(tmp_path / f"{frequencies}.npz", twins, names, frequencies=frequencies)
        assert run(path, method="greedy")[1].bands == [np.argmax(frequencies)]


def test_files_of_problems_must_lie_in_the_table(table, tmp_path):
    task = gridood.spec("analogy", region_size=16).parts.task.build()
    problems = task.problems(gridood.tasks.problems.TRAIN, torch.arange(50))
    context, choices, correct = problems.context, problems.choices, problems.correct
    for name, shift in (("near", 0.5), ("far", 30)):
        np.savez(tmp_path / name, ABC=context + shift, D_choices=choices + shift, D_correct=correct)
    near, far, sizes = tmp_path / "near.npz", tmp_path / "far.npz", {"validation_problems": 10}
    assert len(run(table, data=near, **sizes)[1].scores) > 2
    with pytest.raises(DataError, match=r"problems of .*far\.npz, the table does not cover"):
        read(table, data=far, **sizes)
    with pytest.raises(DataError, match="problems of far, the table does not cover"):
        read(table, test_data=far)


def test_what_a_table_cannot_do_is_refused(table, tmp_path):
    holed = RATES.copy()
    holed[SIDE + 3] = np.nan
    holed, negative = write(tmp_path / "holed.npz", holed), write(tmp_path / "neg.npz", -RATES)
    (tmp_path / "plain.csv").write_text("x,y,a,b\n0,0,1,2\n0,1,2,3\n")
    with pytest.warns(UserWarning, match="1 of the 1,600 locations .* count as unvisited"):
        read(holed, table_reach=1)
    for path, settings, message in [
        (holed, {}, r"training region, the table does not cover \(1, 3\).* nearest is 1 away"),
        (table, {"region_size": 41}, "Change --region-size"),
        (table, {"dimensions": 3}, "has 2 dimensions, but the run has 3"),
        (table, {"readout": "vote"}, "readout: expected choice or regression"),
        (negative, {"readout": "regression"}, "predicts rates from 0 to 1"),
        (write(tmp_path / "o.npz", groups=GROUPS.astype(object)), {}, "dtype=str"),
        (tmp_path / "plain.csv", {}, "GROUP_NUMBER for each cell, got x, y, a, b"),
        (tmp_path / "gone.npz", {}, "there is no table"),
        ("", {}, "table: expected a file of cells"),
    ]:
        with pytest.raises((DataError, gridood.SpecError), match=message):
            read(path, **settings)


def test_a_repeat_keeps_noise_from_winning_and_is_stored(tmp_path):
    maps = gridood.GridCode([0.08, 0.12, 0.08], phase_count=9)(PLACES).numpy()
    maps[:, 18:] = 0
    noise = np.repeat([0.02, 0.08, 1.0], 9) * np.random.default_rng(0).normal(size=(2, *maps.shape))
    noise[..., 18:] = np.sign(noise[..., 18:])
    first, second = maps + noise
    second[-1, 0] = np.nan
    groups = np.repeat(["steady", "finer", "noise"], 9)

    def chosen(result):
        return result.details["band_names"][result.bands[0]]

    assert chosen(run(write(tmp_path / "once.npz", first, groups))[1]) == "noise"
    twice = write(tmp_path / "twice.npz", first, groups, repeat=second.reshape(SIDE, SIDE, -1))
    _, result = gridood.run(spec_for(twice, band_tolerance=0.5), tmp_path / "run", progress=False)
    assert chosen(result) == "steady"
    assert result.band_scores[1] > 0.5 * result.band_scores[0] > 2 * result.band_scores[2]
    twice.unlink()
    assert not gridood.gates(tmp_path / "run", refit=True).mismatch
    code = gridood.load(tmp_path / "run").network.embedding.code
    assert code.covers(PLACES[-2:]).tolist() == [True, False]
    with pytest.raises(DataError, match="repeat: expected the shape of rates"):
        read(write(tmp_path / "wrong.npz", repeat=second))


def test_a_repeat_that_is_misnamed_or_unlike_the_rates_is_not_passed_over(tmp_path):
    maps = gridood.GridCode([0.08, 0.12], phase_count=9)(PLACES).numpy()
    groups, again = np.repeat([0, 1], 9), maps.reshape(SIDE, SIDE, -1)

    def cautions(name, **arrays):
        return spec_for(write(tmp_path / name, maps, groups, **arrays)).with_files().cautions

    assert not cautions("like.npz", repeat=3 * again)
    shuffled = np.random.default_rng(0).permutation(maps).reshape(again.shape)
    assert "correlates with its repeat" in cautions("unlike.npz", repeat=shuffled)[0]
    with pytest.raises(DataError, match="name a second measurement repeat"):
        cautions("misnamed.npz", repeats=again)
