"""The CPU kernels of the LSTM and the transformer at each SIMD level, against float64."""

import copy

import pytest
import torch

from gridood.ops.eager import CPU_LOADED
from gridood.studies.relations.reasoners.lstm import LSTMReasoner
from gridood.studies.relations.reasoners.transformer import TransformerReasoner

pytestmark = pytest.mark.skipif(not CPU_LOADED, reason="no native CPU library")


def transformer(width, heads, head_size, mlp_size):
    sizes = {"heads": heads, "head_size": head_size, "mlp_size": mlp_size}
    return TransformerReasoner(5, width, length=4, layers=2, **sizes)


REASONERS = {
    "lstm-3": lambda: LSTMReasoner(5, 3),
    "lstm-37": lambda: LSTMReasoner(5, 37, input_gain=8),
    "transformer-7": lambda: transformer(7, 3, 3, 10),
    "transformer-32": lambda: transformer(32, 2, 8, 64),
}


def sample(name, problems=15, contexts=1, length=3):
    torch.manual_seed(0)
    reasoner = REASONERS[name]()
    for parameter in reasoner.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return reasoner, torch.randn(problems, contexts, length, 5), torch.randn(problems, 7, 5)


def states_and_gradients(reasoner, context, choices, dtype, order=1):
    reasoner = copy.deepcopy(reasoner).to(dtype)
    inputs = [part.to(dtype).requires_grad_() for part in (context, choices)]
    states = reasoner(*inputs)
    loss = (states * torch.arange(states.numel()).view_as(states).sin()).sum()
    if order == 2:
        loss = sum(g.square().sum() for g in torch.autograd.grad(loss, inputs, create_graph=True))
    wanted = [*inputs, *reasoner.parameters()]
    return [states, *torch.autograd.grad(loss, wanted, materialize_grads=True)]


def assert_matches_float64(*case, order=1):
    found = states_and_gradients(*case, torch.float32, order)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = states_and_gradients(*case, torch.float64, order)
    for ours, exact in zip(found, expected, strict=True):
        tolerance = 5e-5 * exact.abs().max().item()
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", REASONERS)
@pytest.mark.parametrize(("problems", "contexts", "length"), [(1, 1, 1), (15, 1, 3), (40, 7, 2)])
@pytest.mark.parametrize("native_backend", ["avx512", "avx2", "baseline"], indirect=True)
def test_native_states_and_gradients_equal_plain_float64(
    native_backend, name, problems, contexts, length
):
    assert_matches_float64(*sample(name, problems, contexts, length))


@pytest.mark.parametrize("name", ["lstm-3", "transformer-7"])
def test_second_derivatives_pass_through(name):
    assert_matches_float64(*sample(name), order=2)


@pytest.mark.parametrize(("name", "op"), [("lstm-3", "lstm_layer"), ("transformer-7", "encoder")])
def test_the_kernels_serve_float32_and_give_way_to_transforms(name, op):
    reasoner, context, choices = sample(name)
    with torch.profiler.profile() as profile:
        states = reasoner(context, choices)
    assert any(f"gridood::{op}" in event.name for event in profile.events())
    mapped = torch.vmap(reasoner)(context[:, None], choices[:, None])[:, 0]
    torch.testing.assert_close(mapped, states, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["lstm-37", "transformer-32"])
def test_a_nan_spoils_its_own_sequence_alone(name):
    reasoner, context, choices = sample(name)
    choices[3, 2, 0] = torch.nan
    assert reasoner(context, choices).isnan().any(-1).nonzero().tolist() == [[3, 2]]


@pytest.mark.parametrize("native_backend", ["avx512", "avx2", "baseline"], indirect=True)
@pytest.mark.parametrize("live", [[], [0], [3, 50, 51, 99], list(range(0, 100, 2))], ids=len)
def test_a_transformer_layer_passes_over_sequences_without_a_gradient(native_backend, live):
    layer, tokens, outcomes = transformer(7, 3, 3, 10).layers[0], torch.randn(100, 4, 7), []
    grad = torch.zeros(100, 2, 7)
    grad[live, 1, 6] = 1
    for each in layer, copy.deepcopy(layer).double():
        inputs = tokens.to(each.norm.weight).requires_grad_()
        updated = each(inputs, 2)
        outcomes.append(
            torch.autograd.grad(updated, [inputs, *each.parameters()], grad.to(updated))
        )
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-4, check_dtype=False)


def test_threads_repeat_bit_for_bit():
    case, threads = sample("transformer-32", problems=60), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        first, second = (states_and_gradients(*case, torch.float32) for _ in range(2))
        assert_matches_float64(*case)
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, first, second))
