"""The choice's loss, and the search for a whole number among phases."""

import math

import torch
from torch.nn import functional

from gridood.studies.relations.readouts.choice import choice_loss
from gridood.studies.relations.readouts.decoders import decode_whole_number

SCORES, CORRECT = torch.tensor([[0.0, -15, -18, -95], [0, -15, -18, -95]]), torch.tensor([0, 3])
FREQUENCIES = 0.3584 / 2 ** (torch.arange(60, dtype=torch.float64) / 2)


def test_the_choice_loss_is_the_cross_entropy_without_negligible_gradients():
    ours, torchs = (
        torch.func.grad_and_value(loss)(SCORES, CORRECT)
        for loss in (choice_loss, functional.cross_entropy)
    )
    assert 0 < torchs[0][0, 3] < torch.finfo(torch.float32).tiny
    torchs[0][0, 2:] = torchs[0][1, 2] = 0
    torch.testing.assert_close(ours, torchs, rtol=0, atol=0)


def test_a_right_choice_that_is_ruled_out_keeps_its_gradient():
    scores = SCORES.clone().requires_grad_()
    choice_loss(scores, CORRECT).backward()
    assert scores.grad[1, 3] == -0.5


def phasors(values, error=0.0):
    angles = math.tau * values[:, None].double() * FREQUENCIES + error
    return torch.stack((angles.cos(), angles.sin()), dim=-1)


def test_the_search_finds_whole_numbers_of_any_size_through_noise_and_wrong_bands():
    torch.manual_seed(0)
    values = torch.cat((torch.randint(-(10**9), 10**9, (200,)), torch.arange(-3, 50)))
    predicted = phasors(values, 0.25 * torch.randn(len(values), 60))
    predicted[:, [17, 40]] *= -1
    reach = torch.full((len(values),), 4e9, dtype=torch.float64)
    assert torch.equal(decode_whole_number(predicted, FREQUENCIES, reach)[:, 0], values)


def test_a_search_does_not_depend_on_how_far_the_others_in_its_batch_reach():
    torch.manual_seed(0)
    predicted = torch.randn(50, 60, 2, dtype=torch.float64) * (FREQUENCIES > 1 / 64)[:, None]
    reach = torch.full((50,), 200.0, dtype=torch.float64)
    alone = decode_whole_number(predicted, FREQUENCIES, reach)
    reach[0] = 4e9
    assert torch.equal(decode_whole_number(predicted, FREQUENCIES, reach)[1:], alone[1:])
    assert alone.abs().max() <= 200
