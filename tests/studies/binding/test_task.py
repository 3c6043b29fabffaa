import itertools

import pytest
import torch

from gridood.studies.binding.figures import scene_table
from gridood.studies.binding.network import QUESTIONS, Layout
from gridood.studies.binding.task import RELATIONS, World, draw_splits, trained_swapped


def rows(items):
    return set(map(tuple, items.tolist()))


def test_the_counts_are_the_papers():
    world = World()
    assert (world.objects, world.agent_locations, world.patients, world.inputs) == (
        28,
        416,
        150,
        62_400,
    )


def test_a_small_world_is_dealt_out_whole():
    world = World(grid_size=3, features=4, novel_objects=1)
    train, validation, familiar, _ = draw_splits(world, 5, 43, 16, 16).values()
    trained = set(train[:, 0].tolist())
    expected = {
        (agent, at, patient, patient_at)
        for agent, patient in itertools.permutations(trained, 2)
        for at, patient_at in itertools.permutations(range(9), 2)
        if at // 3 == patient_at // 3 or at % 3 == patient_at % 3
    }
    found = torch.cat([train, validation, familiar])
    assert rows(found) == expected
    assert len(found) == len(expected) == world.inputs


def test_the_splits_keep_apart_what_they_test():
    train, validation, familiar, novel = draw_splits(World(), 0, 300, 20, 640).values()
    assert [len(rows(part)) for part in (train, validation, familiar, novel)] == [
        6000,
        640,
        640,
        640,
    ]
    assert len(rows(train[:, :2])) == 300
    assert not rows(train[:, :2]) & rows(torch.cat([validation, familiar])[:, :2])
    assert not rows(validation) & rows(familiar)
    seen = set(train[:, [0, 2]].flatten().tolist())
    assert len(seen) == 26
    assert not seen & set(novel[:, 0].tolist())
    assert seen >= set(novel[:, 2].tolist())
    assert novel[:, :2].unique(dim=0, return_counts=True)[1].tolist() == [20] * 32


def test_the_tests_depend_on_the_seed_and_not_on_the_patients():
    few, many, other = (
        draw_splits(World(), seed, 400, n, 640) for seed, n in ((0, 4), (0, 40), (1, 4))
    )
    assert all(torch.equal(few[split], many[split]) for split in ("familiar", "novel"))
    assert not torch.equal(few["familiar"], other["familiar"])


def test_swapped_displays_are_found():
    items = torch.tensor([[1, 2, 3, 6], [3, 6, 1, 2], [1, 6, 3, 2]])
    assert trained_swapped(World(), items, items[1:2]).tolist() == [True, False, False]


def test_a_relation_says_where_the_agent_is():
    items = torch.tensor([[0, 5, 1, cell] for cell in (4, 7, 13, 1)])
    found = [RELATIONS[i] for i in World().relations(items)]
    assert found == ["right", "left", "above", "below"]


@pytest.mark.parametrize(
    ("question", "cue", "targets"),
    [
        ("what", {"location": [5]}, {"object": [0, 1]}),
        ("where", {"object": [0, 1]}, {"location": [5]}),
        ("relation-obj", {"object": [0, 1]}, {"location": [5], "relation": [1]}),
        ("relation-loc", {"location": [5]}, {"object": [0, 1], "relation": [1]}),
    ],
)
def test_a_question_shows_its_cue_and_hides_its_targets(question, cue, targets):
    layout, number = Layout(World()), list(QUESTIONS).index(question)
    trials = layout.trials(torch.tensor([[0, 5, 27, 7]]), torch.tensor([number]))

    def on(senders):
        layers = layout.by_layer(senders[0]).items()
        return {name: units.nonzero().flatten().tolist() for name, units in layers if units.any()}

    shown = {"input": [40, 41, 62, 63], "question": [number], **cue}
    assert (on(trials.cued), on(trials.answered)) == (shown, shown | targets)
    assert on(torch.nn.functional.pad(trials.free, (layout.inputs, 0))).keys() == targets.keys()


def test_table_1_is_the_papers():
    assert len(scene_table.confusable()) == 18
    assert scene_table.confusable(scene_table.PAPERS_UNIT) == []
    assert scene_table.encode(("RS", "GC"), scene_table.PAPERS_UNIT) == (1, 1, 0, 1, 1, 0, 0)
    assert scene_table.encode(("GC", "BT"), scene_table.PAPERS_UNIT) == (0, 1, 1, 0, 1, 1, 1)
    assert len(scene_table.confusable(["RC"])) == 10
