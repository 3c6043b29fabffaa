import pytest
import torch

import gridood
from gridood import GridCode
from gridood.tasks.problems import TRAIN, VALIDATION, Split
from gridood.tasks.rotation import turned

INDICES = torch.arange(1500)


def task_of(name="analogy", **settings):
    return gridood.spec(name, **settings).parts.task.build()


def true_answers(name, problems):
    if name == "arithmetic":
        a, b = problems.context.unbind(1)
        return torch.where(problems.operation[:, None] == 1, a * b, a + b)
    if name == "analogy":
        a, b, c = problems.context.unbind(1)
        return c + b - a
    return turned(*problems.context.unbind(1))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("analogy", {"shift": "1e9,-5e8", "scale": "1000,-3", "spread": 10**9}),
        ("analogy", {"dimensions": 1, "choices": 12}),
        ("analogy", {"dimensions": 4, "space_size": 10**9}),
        ("arithmetic", {"shift": "-1e9,7000", "scale": "9999,-20"}),
        ("arithmetic", {"dimensions": 3, "shift": "1e9"}),
        ("rotation", {}),
    ],
)
def test_every_split_has_one_right_answer_among_distinct_choices(name, settings):
    task = task_of(name, regions=2, foils="all", **settings)
    for split in task.test_splits:
        problems = task.problems(split, INDICES[:700])
        assert torch.equal(problems.answers, true_answers(name, problems))
        same = (problems.choices[:, :, None] == problems.choices[:, None]).all(-1)
        assert (same.sum(-1) == 1).all()
        assert problems.correct.bincount(minlength=task.choices).min() > 400 / task.choices
        assert torch.equal(task.problems(split, INDICES[5:9]).choices, problems.choices[5:9])
        if split.foils == "uniform":
            low, high = task.bounds(split)
            points = torch.cat((problems.context, problems.choices), dim=1)
            assert low <= points.min() <= points.max() < high


def test_the_farthest_region_is_where_the_settings_say():
    task = task_of(shift="1e9,-3000", scale="1000,-3", spread=10**9)
    moved, scaled, spread = (
        task.problems(Split(kind, 9), INDICES).choices.flatten(0, 1) for kind in task.kinds
    )
    assert [part.tolist() for part in moved.aminmax(dim=0)] == [[10**9, -3000], [10**9 + 99, -2901]]
    assert [part.tolist() for part in scaled.aminmax(dim=0)] == [[0, -297], [99_000, 0]]
    assert spread.max() > 0.99e9
    assert len((spread % 10).unique()) == 10


def test_a_space_of_ten_regions_is_the_papers():
    for name in ("analogy", "arithmetic", "rotation"):
        paper, spaced = task_of(name), task_of(name, space_size=1000)
        assert paper.test_splits == spaced.test_splits
        assert all(paper.bounds(split) == spaced.bounds(split) for split in paper.test_splits)


@pytest.mark.parametrize(
    ("task", "name"),
    [
        *(("analogy", name) for name in ("translation/near", "scale/near", "scale/lattice")),
        *(("arithmetic", name) for name in ("addition/near", "multiplication/near")),
        *(("rotation", name) for name in ("radius", "radius/near")),
    ],
)
def test_the_choices_alone_do_not_give_the_answer_away(task, name):
    far = task_of(task, scale="1000", foils="all")
    problems = far.problems(Split(name, 9), torch.arange(6000))
    choices = problems.choices.double()
    off_centre = (choices - choices.mean(1, keepdim=True)).norm(dim=-1)
    outlying = (choices - choices.mean((0, 1))).norm(dim=-1)
    for clue in (off_centre, outlying, choices.sum(-1), (choices % 1000).sum(-1)):
        for guess in (clue.argmin(1), clue.argmax(1)):
            assert (guess == problems.correct).float().mean() == pytest.approx(1 / 7, abs=0.02)


def test_each_policy_puts_its_foils_where_it_says():
    task = task_of(foils="all")
    near, lattice, relation = (
        task.problems(Split(f"translation/{foils}", 3), INDICES)
        for foils in ("near", "lattice", "relation")
    )
    assert (near.choices - near.answers[:, None]).abs().max() == 3
    code = GridCode(bands=[8])
    assert (code(lattice.choices) - code(lattice.answers)[:, None]).abs().max() < 0.25
    a, b, c = relation.context.unbind(1)
    assert (relation.choices == (c - b + a)[:, None]).all(-1).any(1).all()


def test_rotation_is_a_turn_and_a_stretch_and_seldom_trivial():
    task = task_of("rotation")
    problems = task.problems(Split("radius", 9), INDICES)
    a, b, c = torch.view_as_complex(problems.context.double()).unbind(1)
    miss = torch.view_as_real(c * b / a) - problems.answers
    assert miss.abs().max() <= 0.5
    assert problems.answers.max() > 990
    assert (a == c).float().mean() < 0.05
    assert (c + b - a != torch.view_as_complex(problems.answers.double())).float().mean() > 0.95

    small = task_of("rotation", region_size=10)
    train, validation = (
        {tuple(row) for row in torch.cat((p.context[:, 2], p.answers), dim=1).tolist()}
        for p in (small.problems(split, INDICES) for split in (TRAIN, VALIDATION))
    )
    assert not train & validation
