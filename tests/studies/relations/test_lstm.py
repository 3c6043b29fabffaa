"""The LSTM reasoner in each of its three forms, against nn.LSTM."""

import copy

import pytest
import torch
from step_ops import step_ops
from torch import nn
from torch.autograd import forward_ad

import gridood
from gridood.nn.reasoner import Reasoner
from gridood.ops import lstm_forms
from gridood.studies.relations.reasoners import lstm as lstms
from gridood.studies.relations.reasoners.lstm import LookupLSTMReasoner, LSTMReasoner
from gridood.tasks.problems import TRAIN

FORMS = "plain_lstm", "lstm_layer", "lstm_sequence"
KERNELS = [
    ("cpu", "lstm_layer"),
    ("cpu", "lstm_sequence"),
    pytest.param("emulator", "lstm_sequence", marks=pytest.mark.emulator),
    pytest.param("cuda", "lstm_sequence", marks=pytest.mark.cuda),
]
on_each_kernel = pytest.mark.parametrize(
    ("native_backend", "form"), KERNELS, indirect=["native_backend"]
)
in_each_form = pytest.mark.parametrize(
    ("native_backend", "form"), [*KERNELS, ("cpu", "plain_lstm")], indirect=["native_backend"]
)


def allow_only(form, monkeypatch):
    for other in set(FORMS) - {form}:
        monkeypatch.setattr(lstm_forms, other, None)


@pytest.fixture
def device(native_backend, form, monkeypatch):
    """A device on which an LSTM takes this form, and would fail in any other."""
    allow_only(form, monkeypatch)
    if form == "plain_lstm":
        monkeypatch.setattr(lstm_forms, "is_eager", lambda *_: False)
    elif native_backend.device.type == "cpu":
        monkeypatch.setattr(lstm_forms, "uses_torch_products", lambda *_: form == "lstm_sequence")
    return native_backend.device


class Separately(Reasoner):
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
        torch.testing.assert_close(
            ours.cpu().double(), exact.cpu().double(), rtol=0, atol=tolerance
        )


def sample(kind="shared", length=3, width=12):
    lstm = (LookupLSTMReasoner if kind == "lookup" else LSTMReasoner)(5, width, input_gain=4)
    size = 5 + 4 * width * (kind == "lookup")
    context = torch.randn(4, 7 if kind == "one per choice" else 1, length, size)
    return lstm, [context, torch.randn(4, 7, size), *([torch.rand(size)] * (kind == "gated"))]


@in_each_form
@pytest.mark.parametrize("kind", ["shared", "one per choice", "gated", "lookup"])
@pytest.mark.parametrize(("length", "width"), [(1, 7), (3, 12)])
def test_states_and_gradients_equal_nn_lstm(device, kind, length, width):
    lstm, inputs = sample(kind, length, width)
    expected = states_and_gradients(Separately(lstm), inputs)
    assert_near(states_and_gradients(lstm.to(device), inputs), expected)


@in_each_form
@pytest.mark.parametrize("steps", [range(2, 9, 3), range(7, 8), range(0, 2)], ids=str)
def test_states_along_the_way_and_two_derivatives_equal_nn_lstms(device, steps):
    lstm, tokens, outcomes = LSTMReasoner(5, 19, input_gain=4), torch.randn(4, 9, 5), []
    for each in Separately(lstm), lstm.to(device):
        given = tokens.to(each.weight_hh).requires_grad_()
        states = each.states_after(given, steps)
        wanted = [given, *each.parameters()]
        first = torch.autograd.grad(states.sin().sum(), wanted, retain_graph=True)
        (slope,) = torch.autograd.grad(states.sin().sum(), given, create_graph=True)
        outcomes.append([states, *first, *torch.autograd.grad(slope.square().sum(), given)])
    assert_near(*reversed(outcomes))


@in_each_form
def test_a_trace_holds_the_state_after_each_token(device):
    lstm, (context, choices) = sample()
    exact = Separately(lstm)
    expected = [exact(context[:, :, :at], context[:, :, at]).expand(-1, 7, -1) for at in range(3)]
    found = lstm.to(device).trace(context.to(device), choices.to(device), "ABCD")
    assert_near(found.values(), [*expected, exact(context, choices)])


def test_no_context_no_choices_and_no_problems():
    lstm, (context, choices) = sample(length=0)
    assert_near([lstm(context, choices)], [Separately(lstm)(context, choices)])
    assert lstm(torch.ones(2, 1, 3, 5), torch.ones(2, 0, 5)).shape == (2, 0, 12)
    assert lstm(torch.ones(0, 1, 3, 5), torch.ones(0, 7, 5)).shape == (0, 7, 12)


@pytest.mark.parametrize("kind", ["shared", "one per choice", "gated", "lookup"])
@pytest.mark.parametrize(
    ("has_bfloat16", "mixed", "form"),
    [(True, False, "lstm_layer"), (False, True, "lstm_layer"), (True, True, "lstm_sequence")],
)
def test_the_form_that_a_cpu_takes(monkeypatch, kind, has_bfloat16, mixed, form):
    allow_only(form, monkeypatch)
    monkeypatch.setattr(lstm_forms.native, "CPU_HAS_BFLOAT16", has_bfloat16)
    lstm, inputs = sample(kind)
    with torch.autocast("cpu", enabled=mixed):
        found = states_and_gradients(lstm, inputs)
    error = (found[0] - states_and_gradients(Separately(lstm), inputs)[0]).abs().max()
    assert 1e-4 < error < 0.02 if mixed else error < 1e-5


@on_each_kernel
@pytest.mark.parametrize("kind", ["shared", "gated", "lookup"])
def test_bfloat16_autocast_takes_the_kernels_too(device, kind):
    lstm, inputs = sample(kind)
    expected = states_and_gradients(Separately(lstm), inputs)
    with torch.autocast(device.type, torch.bfloat16):
        found = states_and_gradients(lstm.to(device), inputs)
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


@on_each_kernel
def test_a_gradient_with_a_graph_works_under_hooks_on_saved_tensors(device):
    lstm, tokens = sample()
    tokens, weights = [part.to(device) for part in tokens], list(lstm.to(device).parameters())
    expected = torch.autograd.grad(lstm(*tokens).sin().sum(), weights)
    with torch.autograd.graph.save_on_cpu():
        found = torch.autograd.grad(lstm(*tokens).sin().sum(), weights, create_graph=True)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_tangent_on_the_bias_alone_comes_through():
    lstm, tokens = sample()
    bias, tangent = lstm.bias_ih.detach(), torch.randn(48)

    def states(bias):
        return torch.func.functional_call(lstm, {"bias_ih": bias}, tuple(tokens))

    with forward_ad.dual_level():
        found = forward_ad.unpack_dual(states(forward_ad.make_dual(bias, tangent))).tangent
    torch.testing.assert_close(found, torch.func.jvp(states, (bias,), (tangent,))[1])


@pytest.mark.parametrize("watched", ["network", "network.reasoner", "readout.score"])
def test_a_hook_sees_the_states_that_scoring_would_otherwise_not_store(watched):
    model = gridood.spec("analogy", budget="smoke").build_model([8])
    problems, seen = model.task.problems(TRAIN, torch.arange(5)), []
    unwatched = model(problems.context, problems.choices)
    model.get_submodule(watched).register_forward_hook(lambda *call: seen.append(call[-1].shape))
    torch.testing.assert_close(model(problems.context, problems.choices), unwatched)
    assert seen == [(5, 7, 1 if watched == "readout.score" else 32)]


@pytest.mark.slow
def test_a_model_is_exported_for_any_batch():
    model = gridood.spec("analogy", budget="smoke").build_model([8]).eval()
    few, more = (model.task.problems(TRAIN, torch.arange(count)) for count in (5, 9))
    batch = ({0: torch.export.Dim("batch")},) * 2
    exported = torch.export.export(model, (few.context, few.choices), dynamic_shapes=batch).module()
    torch.testing.assert_close(*(each(more.context, more.choices) for each in (exported, model)))


@pytest.mark.slow
def test_a_compiled_reasoner_is_called():
    model, graphs = gridood.spec("analogy", budget="smoke").build_model([8]), []
    model.network.reasoner.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    model.loss(model.task.problems(TRAIN, torch.arange(5)))
    assert graphs


def test_tokens_are_joined_without_a_copy_only_where_they_lie_in_order():
    rows = torch.randn(12, 3)
    assert lstms._joined(rows[1:5], rows[5:9]).data_ptr() == rows[1].data_ptr()
    for first, second in ((1, 5), (5, 9)), ((1, 5), (6, 9)), ((5, 9), (1, 5)):
        parts = rows[slice(*first)], rows[slice(*second)]
        assert torch.equal(lstms._joined(*parts), torch.cat(parts))
    parts = rows[:4], (2 * rows)[4:]
    assert torch.equal(lstms._joined(*parts), torch.cat(parts))


@pytest.mark.slow
def test_transforms_and_compilation_take_the_plain_form():
    lstm, (context, choices) = sample()
    states = lstm(context, choices)
    torch.testing.assert_close(torch.vmap(lstm)(context[:, None], choices[:, None])[:, 0], states)
    compiled = torch.compile(lstm, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(context, choices), states)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_gpus_step_of_the_main_job_has_at_most_45_ops(precision):
    spec = gridood.spec("analogy", budget="quick").replace(precision=precision, batch_size=8)
    ops = step_ops(spec)
    assert ops["lstm_step_into"] == ops["lstm_step_backward_into"] == 4
    assert ops["_fused_adamw_"] == 1
    assert ops.total() <= 45
