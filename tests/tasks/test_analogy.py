import dataclasses

import pytest
import torch

import gridood
from gridood.tasks.analogy import Analogy
from gridood.tasks.blind import nearest_accuracy
from gridood.tasks.problems import TRAIN, VALIDATION, Split
from gridood.tasks.regions import Box, Regions


def points_of(problems):
    return torch.cat((problems.context, problems.choices), dim=1)


def base_points(task, split, count):
    """Problems' points, carried back into the training region."""
    points = points_of(task.problems(split, torch.arange(count)))
    if split.name == "scale":
        assert (points % split.k == 0).all()
        return points // split.k
    return points - (split.k or 0) * task.region_size


@pytest.mark.parametrize(("side", "dimensions"), [(3, 2), (100, 2), (2**31, 2), (50, 1), (20, 3)])
def test_problems_are_analogies_in_their_region_with_distinct_choices(side, dimensions):
    task = Analogy(0, side, dimensions=dimensions)
    assert len(task.test_splits) == 18
    for split in (TRAIN, VALIDATION, *task.test_splits):
        problems = task.problems(split, torch.arange(300))
        a, b, c = problems.context.unbind(1)
        assert torch.equal(problems.choices[torch.arange(300), problems.correct], c + b - a)
        equal = (problems.choices[:, None] == problems.choices[:, :, None]).all(-1)
        assert (equal.sum((1, 2)) == 7).all()
        base = base_points(task, split, 300)
        assert 0 <= base.min() < 0.1 * side
        assert 0.9 * (side - 1) < base.max() < side


def test_a_problem_depends_on_seed_split_and_index_alone():
    indices = torch.tensor([700, 3, 3, 41])
    whole = points_of(Analogy(5).problems(TRAIN, torch.arange(1000)))
    assert torch.equal(points_of(Analogy(5).problems(TRAIN, indices)), whole[indices])
    assert not torch.equal(points_of(Analogy(6).problems(TRAIN, indices)), whole[indices])


@pytest.mark.parametrize("side", [3, 10])
@pytest.mark.slow
def test_the_three_pools_share_no_pair_and_cover_all(side):
    task = Analogy(1, side)

    def pairs(split, count):
        return set(map(tuple, base_points(task, split, count)[:, :2].flatten(1).tolist()))

    train, validation = pairs(TRAIN, 16 * side**4), pairs(VALIDATION, 3 * side**4 + 500)
    test = set().union(*(pairs(split, 2000) for split in task.test_splits))
    assert len(train | validation | test) == len(train) + len(validation) + len(test) == side**4


@pytest.mark.parametrize("split", [TRAIN, VALIDATION, Split("translation", 1)])
def test_every_point_is_uniform_over_the_region(split):
    task, count = Analogy(0), 20_000
    points = base_points(task, split, count)
    answers = points[:, 2] + points[:, 1] - points[:, 0]
    for column in torch.cat((points.flatten(1), answers), dim=1).T:
        assert (torch.bincount(column // 10) / count - 0.1).abs().max() < 0.01


@pytest.mark.parametrize("side", [4, 100])
def test_the_choices_alone_do_not_give_the_answer_away(side):
    problems = Analogy(0, side).problems(TRAIN, torch.arange(30_000))
    choices = problems.choices.double()
    numbers = choices[..., 0] + side * choices[..., 1]
    cues = {
        "place in the list": torch.arange(7).expand(30_000, 7),
        "place in the region": numbers,
        "distance from the centre": (choices - (side - 1) / 2).norm(dim=-1),
        "distance from the others": torch.cdist(choices, choices).sum(-1),
        "gap to the next": ((numbers[:, None] - numbers[..., None] - 1) % side**2).amin(-1),
    }
    for name, cue in cues.items():
        ranked = cue.argsort(dim=1, stable=True)
        hits = (ranked == problems.correct[:, None]).double().mean(0)
        assert (hits - 1 / 7).abs().max() < 0.01, name


def test_training_locations_cover_the_region_once():
    points = torch.cat(list(Analogy(0, 7).training_locations(torch.device("cpu"), chunk=10)))
    assert sorted(points.tolist()) == [[x, y] for x in range(7) for y in range(7)]


@pytest.mark.cuda
def test_a_gpu_makes_the_same_problems():
    on_cpu, on_gpu = (
        dataclasses.astuple(Analogy(0).problems(TRAIN, torch.arange(5000, device=device)))
        for device in ("cpu", "cuda")
    )
    torch.testing.assert_close(on_gpu, on_cpu, check_device=False)


def test_impossible_requests_are_refused():
    with pytest.raises(ValueError, match="region_size"):
        Analogy(0, 2**31 + 1)
    with pytest.raises(ValueError, match="choices: expected 2 to 9"):
        Analogy(0, 3, choices=10)
    with pytest.raises(ValueError, match="addition"):
        Analogy(0).problems(Split("addition", 1), torch.arange(2))


def test_a_run_on_a_file_has_each_test_once():
    box = Box((0, 0), (99, 99), 100)
    plain = Analogy(0, regions=Regions(3), fitted=box)
    assert [(s.name, s.k) for s in plain.test_splits if s.name == "scale"] == [
        ("scale", 2),
        ("scale", 3),
    ]
    assert "only translate" in plain.left_out[Split("scale", 1)]

    crowded = Analogy(0, regions=Regions(5, scale=(3,)), fitted=box)
    assert crowded.left_out[Split("scale", 4)] == "it is the same test as scale 3"
    held_out, rows = Analogy(0).problems(VALIDATION, torch.arange(4)), torch.arange(4)
    tests = [crowded.carry(held_out, split, rows).context for split in crowded.test_splits]
    assert len(torch.stack(tests).unique(dim=0)) == len(tests) == 5 + 2


@pytest.mark.parametrize(
    ("side", "dimensions", "longest"), [(4, 2, 1), (100, 2, 10), (100, 1, 97), (20, 3, 5)]
)
def test_short_vectors_keep_their_bound_and_their_pools_in_every_test(side, dimensions, longest):
    task = Analogy(0, side, choices=4, dimensions=dimensions, max_vector_length=longest)
    pairs = {}
    for split in (TRAIN, VALIDATION, Split("translation", 3), Split("scale", 5)):
        problems = task.problems(split, torch.arange(3000))
        a, b, c = problems.context.unbind(1)
        assert torch.equal(problems.answers, c + b - a)
        points = base_points(task, split, 3000)
        assert 0 == points.min() < points.max() == side - 1
        assert 0.9 * longest <= (points[:, 1] - points[:, 0]).abs().max() <= longest
        pairs[split.name] = set(map(tuple, points[:, :2].flatten(1).tolist()))
    assert pairs["train"].isdisjoint(pairs["validation"])
    assert (pairs["train"] | pairs["validation"]).isdisjoint(pairs["translation"] | pairs["scale"])


def test_the_answers_of_short_vectors_are_uniform_so_the_choices_give_no_clue():
    task = Analogy(0, 10, max_vector_length=4)
    counts = task.problems(TRAIN, torch.arange(20_000)).answers.flatten().bincount()
    assert counts.tolist() == pytest.approx([4000] * 10, rel=0.06)


def test_the_choice_nearest_to_c_is_right_more_often_with_short_vectors():
    tasks = (Analogy(0, max_vector_length=longest) for longest in (10, 0))
    found = [nearest_accuracy(task, Split("scale", 4), 4000) for task in tasks]
    assert found == pytest.approx([0.88, 1 / 7], abs=0.04)


@pytest.mark.parametrize("longest", [-1, 98])
def test_a_vector_length_that_the_region_cannot_hold_is_refused(longest):
    with pytest.raises(ValueError, match="max_vector_length: expected 0 to 97"):
        Analogy(0, max_vector_length=longest)
    with pytest.raises(gridood.SpecError, match="max_vector_length"):
        gridood.spec("analogy", max_vector_length=longest)


def test_the_vector_length_reaches_the_task_and_is_recorded_only_where_it_acts():
    part = gridood.spec("analogy", max_vector_length=10).parts.task
    assert part.build().max_vector_length == 10
    assert "nearest to C scores 8" in next(iter(part.notes()))
    assert "max_vector_length" not in gridood.spec("analogy").config
    assert gridood.spec("analogy", max_vector_length=0) == gridood.spec("analogy")
    for task, given in (("analogy", {"data": "problems.csv"}), ("arithmetic", {})):
        with pytest.warns(gridood.UnusedSettingWarning, match="max_vector_length has no effect"):
            gridood.spec(task, max_vector_length=10, **given).warn_of_unused()
