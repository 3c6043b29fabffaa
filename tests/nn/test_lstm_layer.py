"""The kernel that takes a wide LSTM whole on the CPU, and when a reasoner uses it."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

from gridood.nn import fused, reasoners
from gridood.nn.reasoners import LookupLSTMReasoner, LSTMReasoner
from gridood.ops.lstm_layer import lstm_layer

pytestmark = pytest.mark.skipif(not fused.serves(torch.ones(1)), reason="no native CPU library")
on_each_level = pytest.mark.parametrize(
    "native_backend", ["avx512", "avx2", "baseline"], indirect=True
)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def calls(monkeypatch, threads):
    """Lists each call that a reasoner makes to the kernel."""
    made = []
    threads(1)
    monkeypatch.setattr(reasoners, "lstm_layer", lambda *x: made.append(x) or lstm_layer(*x))
    return made


def sample(steps=3, count=9, choices=7, inputs=5, width=20):
    tokens = [torch.randn(steps, count, inputs), torch.randn(count, choices, inputs)]
    shapes = (4 * width, inputs), (4 * width, width), (4 * width,)
    return tokens + [(torch.randn(shape) / width**0.5).requires_grad_() for shape in shapes]


def nn_lstm(context, last, input_weights, hidden_weights, bias):
    prefixes = context.transpose(0, 1)[:, None].expand(-1, last.shape[1], -1, -1)
    sequences = torch.cat((prefixes, last[:, :, None]), dim=2).flatten(0, 1).double()
    lstm = nn.LSTM(last.shape[2], hidden_weights.shape[1], batch_first=True).double()
    weights = (weight.double() for weight in (input_weights, hidden_weights, bias, 0 * bias))
    named = dict(zip(lstm.state_dict(), weights, strict=True))
    outputs, _ = torch.func.functional_call(lstm, named, (sequences,))
    return outputs[:, -1].unflatten(0, last.shape[:2])


def assert_near(found, expected):
    for ours, exact in zip(found, expected, strict=True):
        tolerance = 2e-5 * exact.abs().max().item()
        torch.testing.assert_close(ours.double(), exact.double(), rtol=0, atol=tolerance)


def outcome(lstm, inputs, grad):
    states = lstm(*inputs)
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    return [states, *torch.autograd.grad(states, wanted, grad.to(states.dtype))]


# Sizes on both sides of a vector, a part of the hidden states, a run of tokens and a block.
@on_each_level
@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 1, 1, 1), (3, 9, 7, 100, 64), (2, 515, 2, 17, 21), (4, 5, 130, 9, 147)],
    ids=str,
)
@pytest.mark.parametrize("share", [1, 0.2])
def test_states_and_gradients_equal_nn_lstm(native_backend, sizes, share):
    inputs = sample(*sizes)
    grad = torch.randn(*sizes[1:3], sizes[4]) * (torch.rand(*sizes[1:3], 1) < share)
    found = outcome(lstm_layer, inputs, grad)
    assert_near(found, outcome(nn_lstm, inputs, grad))
    with torch.no_grad():
        assert torch.equal(lstm_layer(*inputs), found[0])


@on_each_level
@pytest.mark.parametrize("place", [None, (0, 0, 0), (255, 1, 20), (299, 0, 17)], ids=str)
def test_a_single_tiny_gradient_counts_and_none_gives_zeros(native_backend, place):
    inputs = sample(count=300, choices=2, width=21)
    grad = torch.ones(300, 2, 21)
    outcome(lstm_layer, inputs, grad)  # It leaves numbers in the kernel's scratch memory.
    grad.zero_()
    if place:
        grad[place] = -1e-20
    assert_near(outcome(lstm_layer, inputs, grad), outcome(nn_lstm, inputs, grad))


@on_each_level
def test_a_nan_comes_through(native_backend):
    inputs, grad = sample(), torch.zeros(9, 7, 20)
    grad[4, 2, 19] = torch.nan
    assert all(found.isnan().any() for found in outcome(lstm_layer, inputs, grad)[1:])
    inputs[0][0, 3, 0] = torch.nan
    assert lstm_layer(*inputs).isnan().all(dim=(1, 2)).tolist() == [row == 3 for row in range(9)]


def test_the_number_of_threads_changes_no_bit(threads):
    inputs, grad, found = sample(count=300, width=150), torch.randn(300, 7, 150), []
    for count in 1, 3:
        threads(count)
        found.append(outcome(lstm_layer, inputs, grad))
    assert all(map(torch.equal, *found))


def test_strided_tensors_and_gradients_of_tokens():
    inputs = [tensor.detach().repeat_interleave(2, dim=-1)[..., ::2] for tensor in sample()]
    grad = torch.randn(20).expand(9, 7, 20)
    for tensor in reversed(inputs):
        tensor.requires_grad_()
        assert_near(outcome(lstm_layer, inputs, grad), outcome(nn_lstm, inputs, grad))


def test_second_and_batched_derivatives():
    inputs, found = sample(count=2, choices=2, width=3), []
    for lstm in lstm_layer, nn_lstm:
        states = lstm(*inputs)
        grads = torch.eye(12, dtype=states.dtype).view(12, 2, 2, 3)
        rows = torch.autograd.grad(states, inputs[2:], grads, True, is_grads_batched=True)
        first = torch.autograd.grad(states.square().sum(), inputs[2:], create_graph=True)
        second = torch.autograd.grad(sum(grad.square().sum() for grad in first), inputs[2:])
        found.append([*rows, *second])
    assert_near(*found)


@pytest.mark.parametrize(
    ("position", "name"),
    list(enumerate(["context", "last", "input_weights", "hidden_weights", "bias"])),
)
def test_a_bad_argument_is_named(position, name):
    for spoil in torch.Tensor.double, lambda tensor: tensor[:0], lambda tensor: tensor[None]:
        inputs = sample()
        inputs[position] = spoil(inputs[position])
        with pytest.raises(RuntimeError, match=f"lstm_layer: {name} must"):
            lstm_layer(*inputs)


@pytest.mark.simd("avx2")
@pytest.mark.parametrize("contexts", [1, 2])
def test_a_wide_reasoner_uses_it_with_gates(calls, contexts):
    lstm, found = LSTMReasoner(5, 256), []
    inputs = torch.randn(16, contexts, 3, 5), torch.randn(16, 2, 5), torch.rand(5).requires_grad_()
    for each in lstm, copy.deepcopy(lstm).double():  # In float64 it goes step by step.
        loss = each.gated(*(tensor.to(each.bias_ih) for tensor in inputs)).sin().sum()
        found.append([loss, *torch.autograd.grad(loss, [inputs[2], *each.parameters()])])
    assert len(calls) == 1
    assert_near(*found)


@pytest.mark.parametrize("case", ["narrow", "lookup", "learned", "autocast", "threads"])
def test_other_reasoners_go_step_by_step(calls, monkeypatch, case):
    kind = LookupLSTMReasoner if case == "lookup" else LSTMReasoner
    lstm = kind(5, 128 if case == "narrow" else 256)
    tokens = torch.randn(4, 5, 5 + 1024 * (case == "lookup"), requires_grad=case == "learned")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64 if case == "threads" else 1)
    with torch.autocast("cpu", enabled=case == "autocast"):
        assert lstm(tokens[:, None, :3], tokens[:, 3:]).shape == (4, 2, lstm.width)
    assert not calls


def test_a_tangent_on_the_bias_alone_comes_through():
    lstm, tokens = LSTMReasoner(5, 256), (torch.randn(4, 1, 3, 5), torch.randn(4, 2, 5))
    bias, tangent = lstm.bias_ih.detach(), torch.randn(1024)

    def states(bias):
        return torch.func.functional_call(lstm, {"bias_ih": bias}, tokens)

    with forward_ad.dual_level():
        found = forward_ad.unpack_dual(states(forward_ad.make_dual(bias, tangent))).tangent
    torch.testing.assert_close(found, torch.func.jvp(states, (bias,), (tangent,))[1])
