import pytest
import torch

import gridood
from gridood.studies.binding import evaluation
from gridood.studies.binding.evaluation import Mistakes, break_down, evaluate, find_mistakes
from gridood.studies.binding.model import BindingModel
from gridood.studies.binding.network import Layout
from gridood.studies.binding.task import World, draw_splits

LAYOUT = Layout(World())


@pytest.mark.parametrize(
    ("objects", "wrong", "outranked"),
    [
        ([0.9, 0.6, 0.4], False, False),
        ([0.9, 0.4, 0.3], True, False),
        ([0.9, 0.8, 0.6], True, False),
        ([0.9, 0.6, 0.7], True, True),
        ([0.9, 0.5, 0.5], True, True),
        ([0.9, torch.nan, 0.0], True, True),
    ],
)
def test_a_trial_is_wrong_if_any_target_unit_is_on_the_wrong_side(objects, wrong, outranked):
    trials = LAYOUT.trials(torch.tensor([[0, 5, 27, 7]]), torch.tensor([0]))  # what: units 0 and 1
    senders = torch.ones_like(trials.cued)  # The layers that were not asked for do not count.
    LAYOUT.by_layer(senders)["object"][0] = torch.tensor(objects + [0.0] * 5)
    assert [bool(found) for found in find_mistakes(LAYOUT, trials, senders)] == [wrong, outranked]


@pytest.mark.parametrize("level", [0.0, 0.3, 0.95])
def test_winner_take_k_gains_nothing_from_the_order_of_tied_units(level):
    items = draw_splits(World(), 0, 400, 1, 1)["train"]  # Every unit is a target in some trial.
    trials = LAYOUT.numbered(items, torch.arange(4 * len(items)))
    assert not find_mistakes(LAYOUT, trials, trials.answered)[1].any()
    assert find_mistakes(LAYOUT, trials, torch.full_like(trials.answered, level))[1].all()
    # One rival, before or after the targets, is as active as they are.
    for shift in (-1, 1):
        layers = LAYOUT.by_layer(trials.answered).values()
        tied = torch.cat([layer.maximum(layer.roll(shift, 1)) for layer in layers], 1)
        assert find_mistakes(LAYOUT, trials, level * tied)[1].all()


def test_errors_are_broken_down_by_question_and_display():
    items = torch.tensor([[0, 5, 1, 7], [0, 5, 27, 7]])  # Objects 0 and 1 share feature 0.
    wrong = torch.tensor([[1, 0, 1, 1], [0, 0, 1, 0]]).bool()
    found = break_down(LAYOUT, items, torch.tensor([[27, 7, 0, 5]]), Mistakes(wrong, wrong))
    assert found == {
        **{"what": 0.5, "where": 0, "relation-obj": 1, "relation-loc": 0.5},
        **{"shared feature": 0.75, "no shared feature": 0.25},
        **{"trained swapped": 0.25, "not trained swapped": 0.75},
    }


def test_a_network_of_nans_is_not_scored():
    model = BindingModel(gridood.spec("binding"))
    model.network.up.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match="diverged"):
        evaluate(model, torch.tensor([[0, 5, 1, 7]]))


def test_planted_units_are_told_apart():
    world = World()
    items = draw_splits(world, 0, 400, 5, 1)["train"]
    here, feature = items[:, 1] < 8, (world.object_features()[items[:, 0]] < 2).any(1)
    planted = {
        "conjunctive": here & feature,
        "location": here,
        "object": feature,
        "relation": world.relations(items) == 0,
        "untuned": torch.rand(len(items)),
        "silent": 0.01 * here,
    }
    activity = torch.stack([values.float() for values in planted.values()], 1)
    explained = evaluation.explained_variance(world, items, activity)
    assert [evaluation.KINDS[kind] for kind in evaluation.classify(activity, explained)] == list(
        planted
    )
    assert explained[0, 1] == pytest.approx(1)
    assert explained[:, 4].abs().max() < 0.05


@pytest.mark.parametrize("rule", ["leabra", "chl"])
def test_units_planted_in_the_weights_are_found_by_activity_and_by_weights(rule):
    model = BindingModel(gridood.spec("binding", rule=rule, patients=2))
    weak, strong = model.rule.first_weights(torch.tensor([0.0, 1.0]))
    up = model.network.up
    up.lerp_(weak, 0.8)  # so that the planted units can win against the others
    up[:, :3] = weak
    layers = LAYOUT.by_layer(up.T)
    display = layers["input"].unflatten(1, (16, 8))
    display[0, 5], layers["location"][0, 5] = strong, strong
    for unit, feature in ((1, 3), (2, 6)):
        display[unit, :, feature], layers["object"][unit, feature] = strong, strong
    items = model.splits()["train"]
    found = evaluation.describe_units(model, items)
    assert found["by_weights"] == {
        "location": {"units": 1, "largest_share": 1},
        "object": {"units": 2, "largest_share": 1},
    }
    activity = model.ask("relation-obj", items)["hidden"][:, :3]
    kinds = evaluation.classify(activity, evaluation.explained_variance(World(), items, activity))
    assert [evaluation.KINDS[kind] for kind in kinds] == ["location", "object", "object"]
    assert found["trained"]["object"] >= 2


def test_weights_for_one_feature_in_one_cell_make_neither_kind_of_unit():
    conjunction, flat = torch.eye(128)[43], torch.ones(128)
    shares = evaluation.weight_shares(World(), torch.stack([conjunction, flat]))
    assert shares.T.tolist() == [pytest.approx([15 / 127, 7 / 127]), [0, 0]]
