"""The route that an LSTM takes on CUDA: on a GPU, and on CPU tensors through the same kernels."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

import gridood
from gridood.nn import fused, reasoners
from gridood.nn.reasoners import LookupLSTMReasoner, LSTMReasoner
from gridood.tasks.task import TRAIN

KERNELS = [
    "cpu",
    pytest.param("emulator", marks=pytest.mark.emulator),
    pytest.param("cuda", marks=pytest.mark.cuda),
]
on_each_kernel = pytest.mark.parametrize("native_backend", KERNELS, indirect=True)


@pytest.fixture
def device(native_backend, monkeypatch):
    """A device on which any LSTM that went step by step would fail."""
    monkeypatch.setattr(fused, "SEQUENCE_DEVICES", {native_backend.device.type})
    monkeypatch.setattr(reasoners, "lstm_step", None)
    return native_backend.device


class Separately(reasoners.Reasoner):
    """nn.LSTM in float64 on each sequence (context, choice), with an LSTMReasoner's weights."""

    def __init__(self, source):
        super().__init__()
        self.width, self.looks_up = source.width, isinstance(source, LookupLSTMReasoner)
        for name, weight in source.named_parameters():
            self.register_parameter(name, nn.Parameter(weight.detach().cpu().double()))

    def forward(self, context, choices):
        weights = {f"{name}_l0": weight for name, weight in self.named_parameters()}
        if self.looks_up:
            weights["weight_ih_l0"] = torch.cat((torch.eye(4 * self.width), self.weight_ih), dim=1)
        context = context.expand(-1, choices.shape[1], -1, -1)
        sequences = torch.cat((context, choices[:, :, None]), dim=2).flatten(0, 1).double()
        lstm = nn.LSTM(sequences.shape[2], self.width, batch_first=True).double()
        outputs, _ = torch.func.functional_call(lstm, weights, (sequences,))
        return outputs[:, -1].unflatten(0, choices.shape[:2])


def states_and_gradients(reasoner, inputs, order=1):
    weight = reasoner.weight_hh
    inputs = [x.detach().to(weight).requires_grad_() for x in inputs]
    states = reasoner.gated(*inputs) if len(inputs) == 3 else reasoner(*inputs)
    loss = (states * torch.arange(states.numel()).view(states.shape).sin().to(weight)).sum()
    if order == 2:
        loss = sum(g.square().sum() for g in torch.autograd.grad(loss, inputs, create_graph=True))
    return [states, *torch.autograd.grad(loss, [*inputs, *reasoner.parameters()])]


def assert_near(found, expected, share=2e-5):
    for ours, exact in zip(found, expected, strict=True):
        tolerance = share * exact.abs().max().item()
        torch.testing.assert_close(ours.cpu().double(), exact.double(), rtol=0, atol=tolerance)


def sample(kind="shared", length=3, width=12):
    lstm = (LookupLSTMReasoner if kind == "lookup" else LSTMReasoner)(5, width, input_gain=4)
    size = 5 + 4 * width * (kind == "lookup")
    context = torch.randn(4, 7 if kind == "one per choice" else 1, length, size)
    return lstm, [context, torch.randn(4, 7, size), *([torch.rand(size)] * (kind == "gated"))]


@on_each_kernel
@pytest.mark.parametrize("kind", ["shared", "one per choice", "gated", "lookup"])
@pytest.mark.parametrize(("length", "width"), [(1, 7), (3, 12)])
def test_states_and_gradients_equal_nn_lstm(device, kind, length, width):
    lstm, inputs = sample(kind, length, width)
    expected = states_and_gradients(Separately(lstm), inputs)
    assert_near(states_and_gradients(lstm.to(device), inputs), expected)


@on_each_kernel
@pytest.mark.parametrize("kind", ["shared", "gated", "lookup"])
def test_bfloat16_autocast_takes_the_kernels_too(device, kind):
    lstm, inputs = sample(kind)
    expected = states_and_gradients(Separately(lstm), inputs)
    with torch.autocast(device.type, torch.bfloat16):
        found = states_and_gradients(lstm.to(device), inputs)
    assert found[0].dtype == torch.bfloat16
    assert_near(found, expected, share=0.02)


@on_each_kernel
def test_second_derivatives_equal_nn_lstms(device):
    lstm, inputs = sample()
    expected = states_and_gradients(Separately(lstm), inputs, order=2)
    assert_near(states_and_gradients(lstm.to(device), inputs, order=2), expected)


@on_each_kernel
def test_batched_gradients(device):
    lstm, inputs = sample(length=1, width=1)
    inputs = tuple(x[:1].to(device) for x in inputs)
    jacobian, lstm = torch.autograd.functional.jacobian, lstm.to(device)
    torch.testing.assert_close(jacobian(lstm, inputs, vectorize=True), jacobian(lstm, inputs))


@on_each_kernel
@pytest.mark.parametrize(
    ("task", "method"), [("analogy", "dpp"), ("arithmetic", "dpp"), ("arithmetic", "l1")]
)
def test_a_models_loss_and_gradients_with_tags_and_gates(device, task, method):
    spec = gridood.spec(task, budget="smoke").replace(hidden_size=8, method=method)
    model = spec.build_model([7, 8])
    exact = copy.deepcopy(model).double()
    exact.network.reasoner = Separately(model.network.reasoner)
    outcomes = []
    for each in model.to(device), exact:
        loss = each.loss(each.task.problems(TRAIN, torch.arange(6, device=each.device)))
        outcomes.append([loss, *torch.autograd.grad(loss, list(each.parameters()))])
    assert_near(*outcomes, share=1e-3)


def test_tokens_are_joined_without_a_copy_only_where_they_lie_in_order():
    rows = torch.randn(12, 3)
    assert reasoners._joined(rows[1:5], rows[5:9]).data_ptr() == rows[1].data_ptr()
    for first, second in ((1, 5), (5, 9)), ((1, 5), (6, 9)), ((5, 9), (1, 5)):
        parts = rows[slice(*first)], rows[slice(*second)]
        assert torch.equal(reasoners._joined(*parts), torch.cat(parts))
    parts = rows[:4], (2 * rows)[4:]
    assert torch.equal(reasoners._joined(*parts), torch.cat(parts))


@pytest.mark.slow
def test_transforms_and_compilation_go_step_by_step(monkeypatch):
    monkeypatch.setattr(fused, "SEQUENCE_DEVICES", {"cpu"})
    lstm, (context, choices) = sample()
    states = lstm(context, choices)
    torch.testing.assert_close(torch.vmap(lstm)(context[:, None], choices[:, None])[:, 0], states)
    compiled = torch.compile(lstm, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(context, choices), states)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_gpus_step_of_the_main_job_has_at_most_45_ops(precision):
    bench = runpy.run_path(str(Path(__file__).parents[2] / "bench/step_ops.py"))
    spec = gridood.spec("analogy", budget="quick").replace(precision=precision, batch_size=8)
    ops = bench["step_ops"](spec)
    assert ops["lstm_step_into"] == ops["lstm_step_backward_into"] == 4
    assert ops["_fused_adamw_"] == 1
    assert ops.total() <= 45
