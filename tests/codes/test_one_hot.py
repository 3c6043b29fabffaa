import copy

import pytest
import torch
from torch import nn

import gridood
from gridood.codes.one_hot import EncodedCode, OneHotCode, SmoothedCode
from gridood.tasks.problems import TRAIN

PLANE = torch.cartesian_prod(torch.arange(12), torch.arange(12))


def one_hots(points):
    return (points[..., None, :] == PLANE).all(-1).float()


@pytest.mark.parametrize("unit_sum", [False, True])
@pytest.mark.parametrize("deviation", [0.5, 3, 100])
def test_a_smoothed_code_equals_its_dense_gaussians_times_the_weights(deviation, unit_sum):
    code, points = SmoothedCode(12, 5, deviation, unit_sum), torch.randint(12, (3, 4, 2))
    dense = torch.exp(-(points[..., None, :] - PLANE).double().square().sum(-1) / 2 / deviation**2)
    dense = dense - dense.amin(-1, keepdim=True)
    dense = dense / (dense.sum(-1, keepdim=True) if unit_sum else dense.amax(-1, keepdim=True))
    found, expected = code(points), dense.float() @ code.weight.flatten(0, 1)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    weights = torch.randn_like(found)
    gradients = (torch.autograd.grad(cells, code.weight, weights) for cells in (found, expected))
    torch.testing.assert_close(*gradients, rtol=0, atol=2e-4)


def test_the_encoder_is_three_layers_on_a_dense_one_hot():
    code = EncodedCode(OneHotCode(12, 5))
    first = one_hots(PLANE) @ code.first.weight.flatten(0, 1) + code.bias
    torch.testing.assert_close(
        code(PLANE), code.rest[3](code.rest[1](first.relu()).relu()).sigmoid()
    )


@pytest.mark.parametrize("task", ["analogy", "arithmetic"])
def test_without_an_encoder_the_model_is_an_lstm_on_dense_one_hots(task):
    spec = gridood.spec(task, code="one-hot", method="none", region_size=4, hidden_size=3)
    model = spec.build_model([0])
    problems, network = model.task.problems(TRAIN, torch.arange(6)), model.network
    weights = network.reasoner.state_dict()
    table = network.embedding.code.weight.flatten(0, 1).T
    weights["weight_ih"] = torch.cat((table, weights["weight_ih"]), dim=1)
    lstm = nn.LSTM(weights["weight_ih"].shape[1], 3)
    lstm.load_state_dict({f"{name}_l0": value for name, value in weights.items()})

    states = network(problems.context, problems.choices, problems.operation)
    for n, c in [(0, 0), (3, 6)]:
        tokens = one_hots(torch.cat((problems.context[n], problems.choices[n, c, None])))
        if task == "arithmetic":
            tokens = torch.cat((tokens, torch.eye(2)[n % 2].expand(3, 2)), dim=1)
        torch.testing.assert_close(states[n, c], lstm(tokens)[0][-1])


@pytest.mark.parametrize("outside", [-1, 12])
def test_a_point_off_the_plane_is_refused(outside):
    model = gridood.spec(
        "analogy", code="one-hot", method="none", region_size=4, hidden_size=3
    ).build_model([0])
    with pytest.raises(ValueError, match=r"choices: .* only 0 to 11"):
        model.choose([[[0, 0]] * 3], [[[0, outside]]])


@pytest.mark.parametrize("deviation", [None, 0.4, 3, 100])
def test_training_within_a_region_gives_the_weights_that_training_all_would(deviation):
    whole = OneHotCode(12, 5) if deviation is None else SmoothedCode(12, 5, deviation, True)
    confined, points = copy.deepcopy(whole), torch.randint(4, (30, 2))
    confined.train_within(4)
    for code in (whole, confined):
        optimizer = torch.optim.SGD(code.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (code(points) - 1).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(confined.state_dict(), whole.state_dict(), rtol=0, atol=1e-3)
    torch.testing.assert_close(confined.eval()(PLANE), whole(PLANE), rtol=0, atol=1e-3)

    confined.load_state_dict({"weight": torch.zeros(12, 12, 5)})
    assert not confined.train()(points).any()
    confined.train_within(None)
    assert [name for name, p in confined.named_parameters() if p.requires_grad] == ["weight"]
