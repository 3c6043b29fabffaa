import numpy as np
import pytest
import torch

import gridood
from gridood.tasks.problems import VALIDATION

CONTEXT = torch.zeros(4, 3, 2, dtype=torch.int64)
CHOICES = torch.zeros(4, 7, 2, dtype=torch.int64)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return gridood.spec("analogy", hidden_size=8).build_model([8]).eval()


def test_choose_takes_the_best_score_across_chunks(model):
    problems = model.task.problems(VALIDATION, torch.arange(700))
    chosen = model.choose(problems.context, problems.choices)
    assert torch.equal(chosen, model(problems.context, problems.choices).argmax(-1))
    assert len(chosen.unique()) == 7


@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.tolist,
        torch.Tensor.int,
        lambda points: points.numpy().astype(np.uint16),
        lambda points: points.numpy().astype(">i4"),
        lambda points: points.flip(0).numpy()[::-1],
    ],
)
def test_choose_takes_any_integer_array(model, convert):
    problems = model.task.problems(VALIDATION, torch.arange(20))
    chosen = model.choose(convert(problems.context), convert(problems.choices))
    assert torch.equal(chosen, model.choose(problems.context, problems.choices))


def test_choose_refuses_floats_too_coarse_for_the_code(model):
    problems = model.task.problems(VALIDATION, torch.arange(20))
    context, choices = problems.context + 10**6, problems.choices + 10**6
    assert torch.equal(
        model.choose(context.float(), choices.float()), model.choose(context, choices)
    )
    with pytest.raises(ValueError, match=r"^choices: .*float32 is too coarse"):
        model.choose(context, (choices + 10**9).float())


def test_choose_takes_no_problems_and_any_number_of_choices(model):
    assert model.choose(CONTEXT[:0], CHOICES[:0]).shape == (0,)
    assert model.choose(CONTEXT, CHOICES[:, :1]).tolist() == [0] * 4


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((CONTEXT[0], CHOICES), ValueError, r"context: .*\(N, 3, 2\), got \(3, 2\)"),
        ((CONTEXT[:, :2], CHOICES), ValueError, r"context: .*got \(4, 2, 2\)"),
        ((CONTEXT, CHOICES[:3]), ValueError, r"choices: .*\(4, C, 2\).*got \(3, 7, 2\)"),
        ((CONTEXT, CHOICES[..., :1]), ValueError, "choices: expected shape"),
        ((CONTEXT, CHOICES[:, :0]), ValueError, "at least 1"),
        ((CONTEXT / 0, CHOICES), ValueError, "context: .*nan"),
        ((CONTEXT, CHOICES.bool()), TypeError, "choices: expected integers"),
        (([[1, 2], [3]], CHOICES), TypeError, "context: expected a rectangular array"),
        ((None, CHOICES), TypeError, "context: .*NoneType"),
        ((CONTEXT, CHOICES + 2**31 + 1), ValueError, r"choices: .*2\^31"),
        ((CONTEXT, CHOICES.numpy().astype(np.uint64) - 1), ValueError, r"choices: .*2\^31"),
        ((CONTEXT, CHOICES, "add"), ValueError, "operation: expected None.*'add'"),
    ],
)
def test_choose_names_bad_input(model, arguments, error, message):
    with pytest.raises(error, match=message):
        model.choose(*arguments)


def test_standardized_cells_have_mean_0_and_deviation_1_over_the_bands():
    model = gridood.spec("analogy", hidden_size=8, region_size=30).build_model([2, 8])
    locations = list(model.task.training_locations(model.device, chunk=256))
    model.network.embedding.standardize(locations)
    cells = model.network.embedding(torch.cat(locations))
    assert [cells.mean().item(), cells.std().item()] == pytest.approx([0, 1 / 2], abs=1e-4)


def test_points_whose_dtype_skips_whole_numbers_are_refused(model):
    problems = model.task.problems(VALIDATION, torch.arange(20))
    points = problems.context + 10**9, problems.choices + 10**9
    with pytest.raises(ValueError, match=r"float32 is too coarse .* below 16,777,216"):
        model.choose(*(each.float() for each in points))
    assert torch.equal(model.choose(*(each.double() for each in points)), model.choose(*points))
