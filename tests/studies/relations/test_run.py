from dataclasses import dataclass, replace

import pytest
import torch
from torch import nn

import gridood
from gridood import ops, parts
from gridood.errors import SpecError
from gridood.nn.attention import Attention
from gridood.studies.relations.bands import BandChoice
from gridood.tasks.analogy import Analogy
from gridood.tasks.problems import VALIDATION, Split

TINY = gridood.spec(
    "analogy", budget="smoke", region_size=20, gate_steps=5, steps=4, test_problems=20
)


@pytest.mark.slow
def test_dpp_attention_learns_and_carries_over_to_every_region():
    spec = gridood.spec("analogy", steps=300, decay_fraction=0.2, gate_steps=200)
    model, result = gridood.run(
        spec.replace(validation_problems=500, test_problems=300), device="cpu"
    )
    assert result.bands == [8]
    assert len(result.scores) == 20
    assert min(score.value for score in result.scores) > 0.8

    problems = model.task.problems(VALIDATION, torch.arange(300))
    far = model.choose(problems.context + 10**9, problems.choices + 10**9)
    assert (far == problems.correct).float().mean() > 0.8
    shuffled = model.choose(problems.context.roll(1, 0), problems.choices)
    assert (shuffled == problems.correct).float().mean() < 0.25


GPU = pytest.param("cuda", marks=pytest.mark.cuda)


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_a_seed_decides_the_result(device):
    (model, result), (same_model, same), (_, other) = (
        gridood.run(TINY.replace(seed=seed), device=device) for seed in (3, 3, 4)
    )
    assert replace(same, wall_seconds=None) == replace(result, wall_seconds=None)
    torch.testing.assert_close(same_model.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert other.band_scores != result.band_scores
    assert other.history != result.history
    assert (model.device.type, result.device) == (device, device)
    assert result.backends["gated_logdet"] == ops.backend("gated_logdet", device).name


def test_without_attention_the_reasoner_sees_all_cells():
    model, result = gridood.run(TINY.replace(method="none"), device="cpu")
    assert (result.bands, result.band_scores) == (list(range(9)), [])
    assert model.network.reasoner.weight_ih.shape[1] == 900


@pytest.mark.usefixtures("registry_restored")
def test_a_new_method_chooses_bands_and_adds_to_the_loss():
    class Penalized(Attention):
        def __init__(self, width):
            super().__init__(width)
            self.level = nn.Parameter(torch.ones(()))

        def penalty(self):
            return self.level

    @gridood.register("method", "penalized")
    class TwoBands(parts.Method):
        def choose_bands(self, code, task, progress):
            return BandChoice((2, 5))

        def build(self, cells):
            return Penalized(cells.width)

    model, result = gridood.run(TINY.replace(method="penalized"), device="cpu")
    assert result.bands == [2, 5]
    assert model.network.attention.level < 1


@pytest.mark.usefixtures("registry_restored")
def test_a_new_task_can_have_operations():
    @dataclass(frozen=True)
    class Tagged(Analogy):
        operations = ("even", "odd")
        test_splits = (Split("scale", 20),)

        def problems(self, split, indices):
            return replace(super().problems(split, indices), operation=indices % 2)

    @gridood.register("task", "tagged")
    class TaggedPart(parts.TaskPart):
        def build(self):
            return Tagged(self.spec.seed, self.region_size)

    model, result = gridood.run(TINY.replace(task="tagged"), device="cpu")
    assert (result.scores[-1].split, result.scores[-1].k) == ("scale", 20)

    problems = model.task.problems(VALIDATION, torch.arange(500))
    even, odd = (model.choose(problems.context, problems.choices, op) for op in Tagged.operations)
    assert not torch.equal(even, odd)
    with pytest.raises(ValueError, match="expected 'even' or 'odd', got None"):
        model.choose(problems.context, problems.choices)


@pytest.mark.parametrize(
    "change",
    [{"steps": 0}, {"steps": 2.5}, {"seed": True}, {"method": "tcnn"}, {"choices": 10}],
)
def test_a_bad_spec_is_refused(change):
    with pytest.raises(SpecError, match=f"^{next(iter(change))}: expected"):
        gridood.run(TINY.replace(region_size=3, **change))
