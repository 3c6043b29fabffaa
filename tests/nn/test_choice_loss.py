import torch
from torch.nn import functional

from gridood.studies.relations.readouts.choice import choice_loss

SCORES, CORRECT = torch.tensor([[0.0, -15, -18, -95], [0, -15, -18, -95]]), torch.tensor([0, 3])


def test_it_is_the_cross_entropy_without_negligible_gradients():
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
