"""The kernel that takes a whole LSTM on the CPU, against the plain form in float64."""

import pytest
import torch

from gridood import ops
from gridood.ops.lstm_layer import lstm_layer
from gridood.ops.lstm_plain import plain_lstm

pytestmark = pytest.mark.skipif(ops.backend("lstm_step").name == "reference", reason="no library")
on_each_level = pytest.mark.parametrize(
    "native_backend", ["avx512", "avx2", "baseline"], indirect=True
)


def sample(steps=3, count=9, choices=7, inputs=5, width=20, rest=None, scored=False):
    """With `rest`, three fifths of the inputs have that value. With no inputs, tokens are terms."""
    tokens = torch.randn((steps + choices) * count, inputs or 4 * width)
    if rest is not None:
        tokens = (tokens - 0.25).relu() + rest
    shapes = (4 * width, inputs), (4 * width, width), (4 * width,), (width * scored,)
    weights = [torch.randn(shape) / max(inputs, width) ** 0.5 for shape in shapes]
    tensors = [tensor.requires_grad_() if tensor.numel() else None for tensor in (tokens, *weights)]
    return [*tensors, steps, count]


def exact(*arguments):
    return plain_lstm(*(x.double() if torch.is_tensor(x) else x for x in arguments))


def outcome(lstm, arguments, last_grad, earlier_grad=None):
    states = lstm(*arguments)
    wanted = [x for x in arguments if torch.is_tensor(x) and x.requires_grad]
    pairs = zip(states, (last_grad, earlier_grad), strict=True)
    loss = sum((state * grad).sum() for state, grad in pairs if grad is not None)
    return [*states, *torch.autograd.grad(loss, wanted, materialize_grads=True)]


def assert_right(*case):
    for ours, theirs in zip(outcome(lstm_layer, *case), outcome(exact, *case), strict=True):
        tolerance = 2e-5 * theirs.abs().max().item()
        torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=tolerance)


# Sizes on both sides of a vector, a panel, a word of bits, a run of rows, a block and a part.
@on_each_level
@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 1, 1, 1),
        (3, 9, 7, 100, 64),
        (2, 139, 2, 17, 21),
        (4, 5, 130, 9, 147),
        (1, 3, 2, 3, 530),
        (2, 70, 3, 0, 5),
        (3, 29, 7, 100, 32, -0.7),
        (1, 13, 7, 49, 3, 0.0),
        (2, 11, 3, 64, 17, 0.3),
        (2, 11, 3, 601, 9, -0.1),
    ],
    ids=str,
)
@pytest.mark.parametrize("share", [1, 0.2])
@pytest.mark.parametrize("scored", [False, True])
def test_states_and_gradients(native_backend, sizes, share, scored):
    arguments = sample(*sizes, scored=scored)
    grad = torch.randn(*sizes[1:3], sizes[4]) * (torch.rand(*sizes[1:3], 1) < share)
    assert_right(arguments, grad[..., 0] if scored else grad)
    with torch.no_grad():
        untaped = lstm_layer(*arguments)
    assert all(map(torch.equal, untaped, lstm_layer(*arguments)))


@on_each_level
@pytest.mark.parametrize("last_grad", [None, torch.zeros(9, 7, 20), torch.ones(9, 7, 20)])
def test_gradients_of_the_earlier_states(native_backend, last_grad):
    assert_right(sample(), last_grad, torch.randn(3, 9, 20))


@on_each_level
@pytest.mark.parametrize("place", [None, (0, 0, 0), (255, 1, 20), (299, 0, 17)], ids=str)
def test_a_single_tiny_gradient_counts_and_none_gives_zeros(native_backend, place):
    arguments, grad = sample(count=300, choices=2, width=21), torch.ones(300, 2, 21)
    outcome(lstm_layer, arguments, grad)  # It leaves numbers in the kernel's scratch memory.
    grad.zero_()
    if place:
        grad[place] = -1e-20
    assert_right(arguments, grad)


@on_each_level
@pytest.mark.parametrize("rest", [None, -0.5])
@pytest.mark.parametrize("sequence", [0, 3])
def test_a_nan_comes_through_and_spoils_no_other_sequence(native_backend, rest, sequence):
    arguments, grad = sample(inputs=60, rest=rest), torch.zeros(9, 7, 20)
    grad[4, 2, 19] = torch.nan
    assert all(found.isnan().any() for found in outcome(lstm_layer, arguments, grad)[2:])
    arguments[0].data[sequence, 0] = torch.nan
    spoilt = lstm_layer(*arguments)[0].isnan().flatten(1).double().mean(1)
    assert spoilt.tolist() == [row == sequence for row in range(9)]


def test_a_large_filler_in_most_sequences_costs_the_others_no_digits():
    arguments = sample(count=8, inputs=60)
    arguments[0].data[:24].view(3, 8, 60)[:, :6] = -1e6
    arguments[0].data[24:].view(8, 7, 60)[:6] = -1e6
    found, expected = (lstm(*arguments)[0][6:].double() for lstm in (lstm_layer, exact))
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("rest", [None, -0.5])
def test_tokens_too_many_to_transpose_at_once(rest):
    assert_right(sample(2, 70, 99, 601, 3, rest), torch.randn(70, 99, 3))


@on_each_level
def test_saturated_gates_stay_finite(native_backend):
    arguments = sample(1, 1, 1, 0, 7)
    arguments[0] = torch.tensor([-1e30, -100, -20, 0, 20, 100, torch.inf]).repeat(2, 4)
    torch.testing.assert_close(lstm_layer(*arguments), plain_lstm(*arguments))


@pytest.mark.parametrize("rest", [None, -0.5])
@pytest.mark.parametrize("scored", [False, True])
def test_the_number_of_threads_changes_no_bit(rest, scored):
    arguments, before, found = sample(3, 300, 7, 60, 150, rest, scored), torch.get_num_threads(), []
    grad = torch.randn(300, 7, 150) * (torch.rand(300, 7, 1) < 0.3)
    grad = grad[..., 0] if scored else grad
    try:
        for count in 1, 3, 64:
            torch.set_num_threads(count)
            found.append(outcome(lstm_layer, arguments, grad))
    finally:
        torch.set_num_threads(before)
    assert all(all(map(torch.equal, found[0], other)) for other in found[1:])


@pytest.mark.parametrize("learned", range(5))
def test_strided_tensors_of_which_one_needs_a_gradient(learned):
    *tensors, steps, count = sample(scored=True)
    tensors = [tensor.detach().repeat_interleave(2, dim=-1)[..., ::2] for tensor in tensors]
    tensors[learned].requires_grad_()
    assert_right([*tensors, steps, count], torch.randn(7).expand(9, 7))


@pytest.mark.parametrize(
    ("position", "name"),
    list(enumerate(["tokens", "input_weights", "hidden_weights", "bias", "score_weights"])),
)
def test_a_bad_argument_is_named(position, name):
    for spoil in torch.Tensor.double, lambda tensor: tensor[:0], lambda tensor: tensor[None]:
        arguments = sample(scored=True)
        arguments[position] = spoil(arguments[position])
        with pytest.raises(RuntimeError, match=f"lstm_layer: {name} must"):
            lstm_layer(*arguments)
