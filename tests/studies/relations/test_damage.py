import pytest
import torch

import gridood
from gridood.nn.damage import damaged, random_cells
from gridood.studies.relations.trainer import RelationsTrainer
from gridood.sweeps.local import ThisProcess
from gridood.tasks.problems import VALIDATION

TINY = {"budget": "smoke", "region_size": 12, "phase_count": 16, "ladder": [0.03, 0.06]}
TINY |= {"regions": 1, "test_problems": 100, "validation_problems": 100, "method": "none"}


@pytest.fixture(scope="module")
def model():
    return gridood.run(gridood.spec("analogy", **TINY, steps=120), progress=False)[0]


def rates(model, context, choices):
    embedding = model.network.embedding
    first, second = embedding.of_problems(context, choices)
    return torch.cat((first[:, 0], second), 1) * embedding.deviation + embedding.mean


def points(model, count=400):
    problems = model.task.problems(VALIDATION, torch.arange(count))
    return problems.context, problems.choices


def test_noise_has_its_deviation_and_is_new_at_each_presentation(model):
    context, choices = points(model)
    context[:], choices[:, 0] = 5, 5
    choices[:, 1, 0] = torch.arange(400)  # All the problems differ.
    clean = rates(model, context, choices)
    with damaged(model.network.embedding, 0.25):
        noise = rates(model, context, choices) - clean
    assert (noise.mean().item(), noise.std().item()) == pytest.approx((0, 0.25), abs=0.005)
    same_point = [noise[1:, 0], noise[:-1, 0], noise[1:, 1], noise[1:, 3], noise[1:, 0].roll(1, 1)]
    correlations = torch.stack(same_point).flatten(1).corrcoef() - torch.eye(5)
    assert correlations.abs().max() < 0.05


def test_noise_ignores_chunks_the_order_of_choices_and_the_fused_path(model):
    (context, choices), embedding = points(model, 20), model.network.embedding
    with damaged(embedding, 0.25, seed=1):
        whole = rates(model, context, choices)
        assert rates(model, context[7:9], choices[7:9]).equal(whole[7:9])
        assert rates(model, context, choices.flip(1))[:, 3:].equal(whole[:, 3:].flip(1))
        with embedding.register_forward_hook(lambda *_: None):
            torch.testing.assert_close(rates(model, context, choices), whole)
    with damaged(embedding, 0.25, seed=2):
        assert not rates(model, context, choices).isclose(whole).all(-1).any()


def test_lesions_are_silent_and_nested(model):
    embedding = model.network.embedding
    quarter, half = (random_cells(embedding, share, seed=3) for share in (0.25, 0.5))
    assert (quarter.sum(), half.sum(), (quarter & half).sum()) == (8, 16, 8)
    with damaged(embedding, 0.5, half):
        peaks = rates(model, *points(model)).abs().amax((0, 1))
    assert (peaks < 1e-6).equal(half)


def test_damage_lowers_every_score_and_leaves_the_model_whole(model):
    clean = model.result.scores
    noisy = gridood.evaluate(model, test_noise=3).scores
    assert all(a.value < b.value - 0.1 for a, b in zip(noisy[:2], clean[:2], strict=True))
    assert noisy == gridood.evaluate(model, test_noise=3).scores
    assert noisy != gridood.evaluate(model, test_noise=3, damage_seed=1).scores
    assert all(s.value == pytest.approx(1 / 7) for s in gridood.evaluate(model, lesion=1).scores)
    band = gridood.evaluate(model, lesion_bands=1).scores
    assert clean != band == gridood.evaluate(model, lesion_cells="16-30,31").scores
    assert gridood.evaluate(model).scores == clean


@pytest.mark.parametrize("readout", ["choice", "regression", "vote", "exact", "coordinates"])
def test_each_readout_sees_damage_that_training_does_not(readout):
    settings = TINY | {"method": "fixed-band", "fixed_band": 1, "steps": 2, "readout": readout}
    spec = gridood.spec("analogy", **settings | {"test_problems": 8, "validation_problems": 8})
    (whole, clean), (hurt, result) = (
        gridood.run(each, progress=False) for each in (spec, spec.replace(test_noise=1, lesion=0.5))
    )
    assert result.history == clean.history
    scores = whole(*points(whole, 4))
    assert hurt(*points(hurt, 4)).equal(scores)
    with damaged(hurt.network.embedding, 30.0):
        assert not hurt(*points(hurt, 4)).equal(scores)
    with pytest.warns(gridood.UnusedSettingWarning, match="silences none .* band 1$"):
        gridood.evaluate(whole, lesion_bands=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lesion_bands": 9}, "lesion_bands: expected numbers from 0 to 8"),
        ({"lesion_cells": "5-3"}, "lesion_cells: expected numbers from 0 to 899"),
        ({"test_noise": 0.1, "code": "raw", "method": "none"}, "no cells with fixed rates"),
    ],
)
def test_damage_that_cannot_be_done_is_refused(settings, message):
    with pytest.raises(gridood.SpecError, match=message):
        gridood.spec("analogy", **settings)


@pytest.mark.slow
def test_a_sweep_of_damage_trains_once(model, tmp_path, monkeypatch):
    trainings, train = [], RelationsTrainer.train
    monkeypatch.setattr(
        RelationsTrainer, "train", lambda *a, **k: trainings.append(1) or train(*a, **k)
    )
    monkeypatch.setattr(
        "gridood.studies.sweep.choose_executor", lambda *_, **__: ThisProcess("cpu")
    )
    vary = {"test_noise": [0.5, 0]}
    swept = gridood.sweep("analogy", vary, out=tmp_path, progress=False, **TINY, steps=120)
    noisy, clean = (result.scores for result in swept.results.values())
    assert len(trainings) == 1
    assert (noisy, clean) == (gridood.evaluate(model, test_noise=0.5).scores, model.result.scores)
