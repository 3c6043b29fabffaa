import copy
import math

import pytest
import torch

import gridood
from gridood.studies.relations.evaluation import Means
from gridood.studies.relations.trainer import RelationsTrainer

TINY = gridood.spec(
    "analogy", hidden_size=8, batch_size=16, steps=7, validate_every=2, validation_problems=20
)


def test_the_rate_is_constant_and_then_falls_linearly():
    spec = gridood.spec("analogy", steps=8, learning_rate=1.0, decay_fraction=0.5)
    model = TINY.build_model([8])
    trainer = RelationsTrainer(spec, model)
    assert [trainer.learning_rate(step) for step in range(8)] == [1] * 5 + [0.75, 0.5, 0.25]
    assert RelationsTrainer(spec.replace(decay_fraction=0), model).learning_rate(7) == 1


@pytest.mark.parametrize(("higher_is_better", "best"), [(True, 1), (False, 2)])
def test_the_weights_that_validate_best_are_kept(monkeypatch, higher_is_better, best):
    values, snapshots = [0.3, 0.9, 0.1, 0.5], []

    def scripted(model, split, count):
        assert (split.name, count) == ("validation", 20)
        snapshots.append(copy.deepcopy(model.state_dict()))
        return Means(values[len(snapshots) - 1], {}, {})

    monkeypatch.setattr("gridood.studies.relations.trainer.evaluate", scripted)
    model = TINY.build_model([8])
    model.readout.higher_is_better = higher_is_better
    trainer = RelationsTrainer(TINY, model)
    best_step, history = trainer.train(), trainer.history

    assert [(v.step, v.value) for v in history] == list(zip([2, 4, 6, 7], values, strict=True))
    assert best_step == history[best].step
    torch.testing.assert_close(model.state_dict(), snapshots[best], rtol=0, atol=0)
    assert not torch.equal(model.readout.score.weight, snapshots[-1]["readout.score.weight"])


def test_divergence_is_an_error_and_not_a_score():
    model = TINY.build_model([8])
    model.readout.score.weight.data[0, 0] = math.nan
    with pytest.raises(FloatingPointError, match="diverged by step 2"):
        RelationsTrainer(TINY, model).train()
