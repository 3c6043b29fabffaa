import math

import pytest
import torch

import gridood
from gridood.nn import ties
from gridood.tasks.problems import VALIDATION, Problems, Split

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("scores", "credits"),
    [
        ([1, 3, 2, 0], [0, 1, 0, 0]),
        ([5, 5, 5, 5], [1 / 4] * 4),
        ([2, 1, 2, 2], [1 / 3, 0, 1 / 3, 1 / 3]),
        ([30, 30.000004, 29.99, 0], [1 / 2, 1 / 2, 0, 0]),
        ([1e-8, -1e-8, -1e-4, -1], [1 / 2, 1 / 2, 0, 0]),
        ([NAN, -7, NAN, -9], [0, 1, 0, 0]),
        ([NAN] * 4, [1 / 4] * 4),
        ([-INF] * 4, [1 / 4] * 4),
        ([INF, 1e30, INF, NAN], [1 / 2, 0, 1 / 2, 0]),
    ],
)
def test_a_tie_of_k_that_holds_the_answer_earns_one_kth(scores, credits):
    scores = torch.tensor(scores, dtype=torch.float32).expand(4, 4)
    assert ties.credit(scores, torch.arange(4)).tolist() == credits


def test_a_point_that_is_offered_twice_counts_once():
    choices = torch.tensor([[1], [1], [2], [3]]).expand(4, 4, 1)
    found = ties.credit(torch.tensor([9.0, 9, 0, 0]).expand(4, 4), torch.arange(4), choices)
    assert found.tolist() == [1, 1, 0, 0]
    assert ties.credit(torch.zeros(4, 4), torch.arange(4), choices).tolist() == [1 / 3] * 4


def test_a_tie_is_broken_by_neither_order_nor_direction():
    choices = torch.rand(4000, 4, 1).sort(dim=1).values
    picked = ties.pick(torch.zeros(4000, 4), choices)
    assert torch.equal(ties.pick(torch.zeros(4000, 4), choices.flip(1)), 3 - picked)
    assert (picked.bincount() / 4000).tolist() == pytest.approx([1 / 4] * 4, abs=0.03)


def with_the_answer_at(problems, place):
    order = (torch.arange(7) + problems.correct[:, None] - place) % 7
    choices = problems.choices.take_along_dim(order[..., None], dim=1)
    return Problems(problems.context, choices, torch.full_like(problems.correct, place))


@pytest.mark.parametrize("readout", ["choice", "vote", "exact", "coordinates", "regression"])
@pytest.mark.parametrize("weight", [None, 0, NAN])
def test_no_readout_depends_on_the_order_of_the_choices(readout, weight):
    model = gridood.spec("analogy", hidden_size=8, readout=readout).build_model([8]).eval()
    for weights in model.readout.parameters() if weight is not None else ():
        weights.data.fill_(weight)
    problems = model.task.problems(VALIDATION, torch.arange(30))
    first, last = (with_the_answer_at(problems, place) for place in (0, 6))
    torch.testing.assert_close(
        model.measure(first), model.measure(last), rtol=0, atol=0, equal_nan=True
    )
    picked = [p.choices[range(30), model.choose(p.context, p.choices)] for p in (first, last)]
    assert torch.equal(*picked)


def test_place_cells_score_chance_far_away_when_the_answer_is_listed_first():
    model = gridood.spec("analogy", hidden_size=8, code="place").build_model([8]).eval()
    far = with_the_answer_at(model.task.problems(Split("translation", 9), torch.arange(700)), 0)
    assert model.measure(far).tolist() == [1 / 7] * 700
    chosen = model.choose(far.context, far.choices)
    assert (chosen == 0).double().mean() == pytest.approx(1 / 7, abs=0.05)
