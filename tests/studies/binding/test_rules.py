import numpy as np
import pytest
import torch
from leabra_reference import HIDDEN, TrialByTrialLeabra
from torch.nn.functional import binary_cross_entropy_with_logits

import gridood
from gridood.studies.binding.evaluation import find_mistakes
from gridood.studies.binding.model import BindingModel
from gridood.studies.binding.network import LAYERS, VISIBLE, Trials
from gridood.studies.binding.rules.leabra import activation_curve
from gridood.studies.binding.trainer import BindingTrainer, epoch_batches

SMALL = gridood.spec(
    "binding",
    grid_size=3,
    features=5,
    agent_locations=66,
    patients=12,
    test_items=24,
    hidden_size=80,
    hidden_winners=12,
    batch_size=32,
)


def some_trials(model, count):
    items = model.splits()["validation"]
    trials = model.layout.numbered(items, torch.arange(count, device=items.device))
    dtype = model.network.up.dtype
    return Trials(*(part.to(dtype) if part.is_floating_point() else part for part in trials))


def weights_of(model):
    return [part.clone() for part in model.network.buffers(recurse=False)]


@pytest.fixture(scope="module")
def trained():
    model = BindingModel(SMALL.replace(trials=32_000))
    BindingTrainer(model).train()
    return model


def like(model, **changes):
    copy = BindingModel(model.spec.replace(**changes))
    copy.load_state_dict(model.state_dict())
    return copy.double()


def test_the_activation_has_the_simulators_values():
    curve = activation_curve(torch.device("cpu"), torch.float64)
    found = np.interp(
        0.25 + np.array([-0.005, 0, 0.005, 0.01, 0.02]), np.linspace(0, 1, len(curve)), curve
    )
    assert found == pytest.approx([0.030, 0.265, 0.654, 0.837, 0.921], abs=6e-4)


@pytest.mark.parametrize("gain", [1, 5, 6])
def test_leabras_effective_weights_start_within_a_quarter_of_a_half(gain):
    rule = BindingModel(SMALL.replace(weight_gain=gain, weight_offset=1.25, weight_range=0.25)).rule
    found = rule.effective(rule.first_weights(torch.tensor([-1.0, 0, 1])))
    assert found.tolist() == pytest.approx([0.25, 0.5, 0.75], abs=1e-5)
    assert rule.effective(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx(
        [0, 1 / (1 + 1.25**gain), 1]
    )


@pytest.mark.slow
def test_full_settling_learns_as_the_reference_does(trained, device_backend):
    model = like(trained, settling="full", hebbian_share=0.05).to(device_backend.device)
    plain, before = TrialByTrialLeabra(model), weights_of(model)
    for trial in some_trials(model, 8).batches(1):
        ((minus, _),) = plain.learn(trial, 0.01, plus_cycles=60)
        state = model.rule.learn(model.network, trial, 0.01)
        senders = np.concatenate([minus.activities[name] for name in LAYERS])
        assert state.senders[0].tolist() == pytest.approx(senders, abs=1e-6)
        assert state.hidden[0].tolist() == pytest.approx(minus.activities[HIDDEN], abs=1e-6)
    expected = (
        np.concatenate([plain.weights[name, HIDDEN] for name in LAYERS]),
        np.concatenate([plain.weights[HIDDEN, name].T for name in VISIBLE]),
        plain.biases[HIDDEN],
        np.concatenate([plain.biases[name] for name in VISIBLE]),
    )
    for old, new, wanted in zip(
        before, weights_of(model), map(torch.tensor, expected), strict=True
    ):
        assert (new.cpu() - wanted).norm() < 1e-6 * (wanted - old.cpu()).norm()


@pytest.mark.slow
@pytest.mark.parametrize(("settling", "agreement"), [(SMALL.settling, 1), ("fast", 0.7)])
def test_a_batch_is_answered_and_learned_as_by_the_reference(trained, settling, agreement):
    model = like(trained, settling=settling)
    plain, trials, before = TrialByTrialLeabra(model), some_trials(model, 64), weights_of(model)
    # At rate 0 every trial meets the batch's weights. One that never rests magnifies any change.
    answers = [[minus.activities[name] for name in LAYERS] for minus, _ in plain.learn(trials, 0)]
    plain.learn(trials, 1e-6)
    expected = find_mistakes(model.layout, trials, torch.tensor(np.block(answers)))[0]
    found = find_mistakes(
        model.layout, trials, model.rule.learn(model.network, trials, 1e-6).senders
    )[0]
    assert 0.2 < expected.float().mean() < 0.8  # so that agreeing is no accident
    assert (found == expected).float().mean() >= agreement
    wanted = torch.tensor(np.concatenate([plain.weights[name, HIDDEN] for name in LAYERS]))
    changes = [(up - before[0]).flatten() for up in (model.network.up, wanted)]
    assert torch.cosine_similarity(*changes, dim=0) > 0.9 * agreement


def logistic(rule, **changes):
    spec = SMALL.replace(rule=rule, cycles=150, weight_range=0.4, weight_decay=0.0, **changes)
    model = BindingModel(spec).double()
    model.network.hidden_bias.normal_(0, 0.3), model.network.visible_bias.normal_(0, 0.3)
    return model, some_trials(model, 12)


GAINS = {"question_gain": 0.5, "location_gain": 2.0, "object_gain": 1.5, "relation_gain": 0.25}


def gains_of(model):
    gains = [model.spec.settings.get(f"{layer}_gain", 1.0) for layer in LAYERS]
    return torch.tensor(gains).repeat_interleave(torch.tensor(model.layout.sizes))


def changes_by(model, trials):
    before = weights_of(model)
    model.rule.learn(model.network, trials, 1.0)
    return [new - old for new, old in zip(weights_of(model), before, strict=True)]


def descent_through_settling(model, trials, cycles):
    """Minus the gradient of the targets' cross-entropy, by autograd through every cycle."""
    up, down, hidden_bias, visible_bias = leaves = [w.requires_grad_() for w in weights_of(model)]
    senders, inputs, gains = trials.cued, model.layout.inputs, gains_of(model)
    for _ in range(cycles):
        net = torch.sigmoid(gains * senders @ up + hidden_bias) @ down.T + visible_bias
        senders = trials.cued + torch.nn.functional.pad(net.sigmoid() * trials.free, (inputs, 0))
    targets = trials.answered[:, inputs:]
    loss = binary_cross_entropy_with_logits(net, targets, trials.free, reduction="sum")
    return list(torch.autograd.grad(-loss, leaves))


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "cycles"), [("almeida-pineda", 80), ("backprop", 1)])
@pytest.mark.parametrize("gains", [{}, GAINS])
def test_the_change_is_the_gradient(rule, cycles, gains):
    model, trials = logistic(rule, **gains)
    model.network.down.add_(0.2 * torch.randn_like(model.network.down))  # so not symmetric
    expected = descent_through_settling(model, trials, cycles)
    torch.testing.assert_close(changes_by(model, trials), expected, rtol=0, atol=1e-7)


def test_symmetric_almeida_pineda_takes_the_mean_of_both_directions():
    model, trials = logistic("almeida-pineda-symmetric")
    up, down, *_ = descent_through_settling(model, trials, 80)
    torch.testing.assert_close(changes_by(model, trials)[1], (up[-len(down) :] + down) / 2)
    assert torch.equal(model.network.feedback, model.network.down)


def test_almeida_pineda_limits_the_errors_of_a_network_that_never_rests():
    def bias_change(limit):
        model, trials = logistic("almeida-pineda")
        model.rule.spec = model.spec.replace(error_limit=limit)
        model.network.feedback.mul_(8)
        model.network.down.copy_(-model.network.feedback)
        return changes_by(model, trials)[3].abs().max() / len(trials.cued)

    assert bias_change(1.5) <= 1.5 < bias_change(1e9)


def test_chl_descends_the_gap_between_its_phases_free_energies():
    model, trials = logistic("chl")
    answers = model(trials).senders
    up, _, hidden_bias, visible_bias = (w.requires_grad_() for w in weights_of(model))

    def harmony(senders):  # With the hidden units at their best, and less a constant.
        hidden = torch.nn.functional.softplus(senders @ up + hidden_bias)
        return hidden.sum() + (model.network.visible(senders) @ visible_bias).sum()

    gap = harmony(trials.answered) - harmony(answers)
    found = changes_by(model, trials)
    del found[1]
    torch.testing.assert_close(
        found, list(torch.autograd.grad(gap, (up, hidden_bias, visible_bias)))
    )
    assert torch.equal(model.network.feedback, model.network.down)


def test_chl_hears_each_layer_at_its_gain_in_both_phases():
    model, trials = logistic("chl", **GAINS)
    network, minus = model.network, model(trials)
    expected, plus = (
        torch.sigmoid(gains_of(model) * senders @ network.up + network.hidden_bias)
        for senders in (minus.senders, trials.answered)
    )
    torch.testing.assert_close(minus.hidden, expected)
    change = trials.answered.T @ plus - minus.senders.T @ minus.hidden
    torch.testing.assert_close(changes_by(model, trials)[0], change)


def test_logistic_units_start_with_the_biases_asked_for():
    spec = SMALL.replace(rule="backprop", first_hidden_bias=-1.5, first_answer_bias=2.0)
    network = BindingModel(spec).network
    assert (set(network.hidden_bias.tolist()), set(network.visible_bias.tolist())) == ({-1.5}, {2})


def test_weight_decay_is_per_trial():
    (model, trials), (decayed, _) = logistic("chl"), logistic("chl")
    decayed.load_state_dict(model.state_dict())
    decayed.rule.spec = model.spec.replace(weight_decay=0.01)
    shrunk = (0.99**12 - 1) * model.network.up
    torch.testing.assert_close(
        changes_by(decayed, trials)[0], changes_by(model, trials)[0] + shrunk
    )


def test_only_kwta_holds_the_hidden_activity_down(trained):
    def activity(**changes):
        model = like(trained, **changes)
        return model(some_trials(model, 32)).hidden.mean()

    assert activity() < 0.25 < activity(inhibition="mean")
    assert activity(inhibition="fixed", fixed_inhibition=0.0) > 0.9


def test_an_epoch_asks_each_item_each_question_once():
    model = BindingModel(SMALL)
    items = model.splits()["train"]
    first, second = (
        torch.cat([t.answered for t in epoch_batches(model, items, e)]) for e in (0, 1)
    )
    assert len(first) == len(first.unique(dim=0)) == 4 * len(items)
    assert not torch.equal(first, second)
