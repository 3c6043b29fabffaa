"""The settings that make the baselines fair: first weights, a detached V and undecayed gates."""

import pytest
import torch

import gridood
from gridood.runs.spec import stored_spec
from gridood.studies.relations.trainer import RelationsTrainer
from gridood.tasks.problems import TRAIN

SPEC = gridood.spec("analogy", hidden_size=16, region_size=10)


@pytest.mark.parametrize("code", ["one-hot", "smoothed"])
@pytest.mark.parametrize("gain", [1, 8])
def test_one_hot_weights_start_as_those_of_an_lstm_on_dense_inputs(code, gain):
    spec = SPEC.replace(method="none", code=code, input_gain=gain, lstm_init=True)
    table = spec.build_model([0]).network.embedding.code.weight
    dense = torch.nn.LSTM(30 * 30, 16).weight_ih_l0
    assert table.std().item() == pytest.approx(gain * dense.std().item(), rel=0.02)
    assert not spec.unused
    assert spec.replace(lstm_init=False, input_gain=gain).unused == ("input_gain",)


@pytest.mark.parametrize("code", ["grid", "one-hot"])
def test_the_forget_bias_moves_the_forget_gates_alone(code):
    def weights(bias):
        torch.manual_seed(0)
        spec = SPEC.replace(method="none", code=code, forget_bias=bias)
        return spec.build_model([0]).network.reasoner.state_dict()

    plain, moved = weights(0), weights(3)
    plain["bias_ih"].view(4, 16)[1] += 3  # torch's order is input, forget, candidate, output
    torch.testing.assert_close(moved, plain)


def test_the_encoders_first_weights_follow_their_gain():
    spec = SPEC.replace(method="none", code="one-hot-encoded", encoder_size=64, encoder_gain=5)
    table = spec.build_model([0]).network.embedding.code.first.weight
    dense = torch.nn.Linear(30 * 30, 64).weight
    assert table.std().item() == pytest.approx(5 * dense.std().item(), rel=0.02)


@pytest.mark.parametrize("detach", [False, True])
def test_a_detached_kernel_trains_the_gates_alone(detach):
    spec = SPEC.replace(method="one-step", code="one-hot-encoded", encoder_size=6)
    model = spec.replace(detach_kernel=detach).build_model([0])
    model.loss(model.task.problems(TRAIN, torch.arange(8)))
    model.network.attention.penalty().backward()
    trained = {name for name, weight in model.network.named_parameters() if weight.grad is not None}
    assert "attention.logits" in trained
    assert ("embedding.code.first.weight" in trained) != detach


def test_a_fixed_code_has_no_use_for_a_detached_kernel():
    assert SPEC.replace(method="one-step", detach_kernel=True).unused == ("detach_kernel",)


@pytest.mark.parametrize("method", ["l1", "one-step", "one-step-bands"])
@pytest.mark.parametrize(("settings", "factor"), [({}, 1), ({"decay_gates": True}, 0.9)])
def test_weight_decay_spares_the_gates_and_nothing_else(method, settings, factor):
    spec = SPEC.replace(method=method, learning_rate=1, weight_decay=0.1, **settings)
    model = spec.build_model([0])
    before = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)
    RelationsTrainer(spec, model).optimizer.step()
    for name, weight in model.named_parameters():
        expected = before[name] * (factor if name.endswith("attention.logits") else 0.9)
        torch.testing.assert_close(weight.detach(), expected)


def test_the_paper_budget_is_the_published_one():
    spec = gridood.spec("analogy", budget="paper")
    assert (spec.hidden_size, spec.batch_size, spec.learning_rate) == (512, 256, 1e-3)
    assert (spec.steps, spec.gate_steps, spec.steps / spec.validate_every) == (127_600, 127_600, 50)
    sizes = (spec.train_problems, spec.validation_problems, spec.test_problems)
    assert sizes == (653_216, 163_304, 20_000)
    assert (spec.standardize, spec.decay_fraction) == (False, 0)


def test_the_paper_budget_follows_the_authors_scripts():
    paper = gridood.spec("analogy", budget="paper", method="none")
    assert paper.replace(code="one-hot").lstm_init
    assert paper.replace(code="smoothed").lstm_init
    encoded = paper.replace(code="smoothed-encoded", method="one-step")
    assert (encoded.detach_kernel, encoded.encoder_gain) == (True, 1)


@pytest.mark.parametrize(
    ("config", "name", "meaning"),
    [
        ({"method": "l1"}, "decay_gates", True),
        ({"method": "none", "code": "one-hot"}, "lstm_init", False),
        ({"method": "none", "code": "one-hot"}, "forget_bias", 0),
        (
            {"method": "one-step", "code": "one-hot-encoded", "budget": "paper"},
            "detach_kernel",
            False,
        ),
    ],
)
def test_a_stored_run_keeps_its_meaning(config, name, meaning):
    stored = stored_spec({"task": "analogy", **config})
    assert getattr(gridood.spec("analogy", **config), name) != meaning
    assert getattr(stored, name) == getattr(stored.replace(seed=1), name) == meaning
