import itertools
import operator

import pytest
import torch

from gridood.tasks.arithmetic import Arithmetic
from gridood.tasks.problems import TRAIN, VALIDATION, Split

SPLITS = (TRAIN, VALIDATION, *Arithmetic.test_splits)


def distinct(problems):
    rows = torch.cat((problems.operation[:, None], problems.context.flatten(1)), dim=1)
    return set(map(tuple, rows.unique(dim=0).tolist()))


def every_problem(low, high):
    """(operation, Ax, Ay, Bx, By) of every problem whose answer lies in [low, high)²."""
    found = set()
    for index, apply in enumerate((operator.add, operator.mul)):
        pairs = [(a, b) for a in range(high) for b in range(high) if low <= apply(a, b) < high]
        found |= {(index, x[0], y[0], x[1], y[1]) for x, y in itertools.product(pairs, pairs)}
    return found


@pytest.mark.parametrize("side", [3, 100, 1000])
def test_the_answer_is_right_and_all_choices_are_distinct_points_of_its_region(side):
    for split in SPLITS:
        problems = Arithmetic(0, side).problems(split, torch.arange(400))
        a, b = problems.context.unbind(1)
        expected = torch.where(problems.operation[:, None] == 0, a + b, a * b)
        assert torch.equal(problems.choices[torch.arange(400), problems.correct], expected)
        assert (problems.choices // side == (split.k or 0)).all()
        assert 0 <= problems.context.min() <= problems.context.max() < ((split.k or 0) + 1) * side
        equal = (problems.choices[:, None] == problems.choices[:, :, None]).all(-1)
        assert (equal.sum((1, 2)) == 7).all()
        products = {"addition": 0, "multiplication": 400}.get(split.name, 200)
        assert problems.operation.sum() == products


@pytest.mark.slow
@pytest.mark.slow
def test_training_and_validation_share_no_problem_and_cover_all():
    task = Arithmetic(2, 7)
    train, validation = (distinct(task.problems(s, torch.arange(150_000))) for s in SPLITS[:2])
    assert not train & validation
    assert train | validation == every_problem(0, 7)
    assert 0.18 < len(validation) / len(train | validation) < 0.24


def test_a_test_region_reaches_every_problem_that_it_has():
    task, indices = Arithmetic(0, 4), torch.arange(20_000)
    found = [task.problems(Split(name, 1), indices) for name in ("addition", "multiplication")]
    assert distinct(found[0]) | distinct(found[1]) == every_problem(4, 8)


def test_a_problem_depends_on_seed_split_and_index_alone():
    indices = torch.tensor([700, 3, 3, 41])
    whole = Arithmetic(5).problems(TRAIN, torch.arange(1000))
    assert torch.equal(Arithmetic(5).problems(TRAIN, indices).choices, whole.choices[indices])
    assert torch.equal(Arithmetic(5).problems(TRAIN, indices).context, whole.context[indices])
    assert not torch.equal(Arithmetic(6).problems(TRAIN, indices).context, whole.context[indices])


def test_an_unknown_split_is_refused():
    with pytest.raises(ValueError, match="scale"):
        Arithmetic(0).problems(Split("scale", 1), torch.arange(2))
