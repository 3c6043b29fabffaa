import pytest
import torch

import gridood
from gridood.nn.attention import Attention
from gridood.studies.relations.methods.baselines import (
    BandAttention,
    LockedDropout,
    TemporalContextNorm,
)
from gridood.studies.relations.methods.gates import DPPGates
from gridood.tasks.problems import TRAIN

SPEC = gridood.spec("analogy", hidden_size=4, region_size=12, ladder="paper", band_count=2)


def plain_kernel(rates):
    rates = rates.double() + 1e-5
    rates = rates / rates.norm(dim=1, keepdim=True)
    quality = torch.exp(rates.var(0) + 0.1).sqrt()
    scale = 10_000 / len(rates) * rates.shape[1] / 900
    return scale * (rates * quality).T @ (rates * quality)


def plain_objective(kernel, gates):
    identity = torch.eye(len(gates), dtype=torch.float64)
    return torch.logdet(torch.diag(gates.double()) @ (kernel - identity) + identity)


def prepared(**settings):
    model = SPEC.replace(penalty_weight=0.3, encoder_size=6, **settings).build_model([0, 1])
    locations = model.task.training_locations(model.device, chunk=50)
    model.network.attention.prepare(model.network.embedding, locations)
    return model, model.task.problems(TRAIN, torch.arange(16))


def penalty_in_loss(model, problems):
    return model.loss(problems) - model.readout.loss(model.network, problems)


def test_locked_dropout_has_one_mask_per_candidate_and_none_when_testing():
    dropout, cells = LockedDropout(500), (torch.ones(4, 1, 3, 500), torch.ones(4, 7, 500))
    context, choices = dropout(*cells)
    assert torch.equal(context, choices[:, :, None].expand(-1, -1, 3, -1))
    assert len(choices.flatten(0, 1).unique(dim=0)) == 28
    assert choices.unique().tolist() == [0, 2]
    assert choices.mean() == pytest.approx(1, abs=0.03)
    torch.testing.assert_close(dropout.eval()(*cells), cells)


def test_tcn_normalises_each_candidate_sequence_over_its_steps():
    tcn = TemporalContextNorm(5, 6, length=4).double()
    tcn.scale.data.normal_(), tcn.shift.data.normal_()
    context, choices = torch.randn(2, 1, 3, 5).double(), torch.randn(2, 7, 5).double()
    new_context, new_choices = tcn(context, choices)
    for n, c in [(0, 0), (1, 5)]:
        steps = tcn.encoder(torch.cat((context[n, 0], choices[n, c, None])))
        steps = (steps - steps.mean(0)) / (steps.var(0) + 1e-8).sqrt() * tcn.scale + tcn.shift
        found = torch.cat((new_context[n, c], new_choices[n, c, None]))
        torch.testing.assert_close(found, torch.cat((steps, torch.eye(4)), dim=1))


def test_band_attention_weights_whole_bands_by_the_context():
    attention, context, choices = BandAttention(6, 3), torch.rand(2, 1, 3, 6), torch.rand(2, 7, 6)
    new_context, new_choices = attention(context, choices)
    for n in range(2):
        a, b, c = 3 * attention.score(context[n, 0].mean(0)).softmax(0)
        weights = torch.stack((a, a, b, b, c, c))
        torch.testing.assert_close(new_context[n], context[n] * weights)
        torch.testing.assert_close(new_choices[n], choices[n] * weights)


def test_l1_gates_the_cells_and_adds_their_sum_to_the_loss():
    model, problems = prepared(method="l1")
    gates = model.network.attention.logits.sigmoid()
    torch.testing.assert_close(penalty_in_loss(model, problems), 0.3 * gates.sum())
    for gated in model.network.attention(torch.ones(200), torch.ones(200)):
        torch.testing.assert_close(gated, gates)


@pytest.mark.parametrize(
    ("method", "blocks"),
    [("one-step", [slice(200)]), ("one-step-bands", [slice(100), slice(100, 200)])],
)
def test_one_step_subtracts_the_objective_of_the_regions_kernel(method, blocks):
    model, problems = prepared(method=method)
    points = torch.cartesian_prod(torch.arange(12), torch.arange(12))
    kernel = plain_kernel(gridood.GridCode(bands=[0, 1])(points))
    logits = model.network.attention.logits
    expected = -0.3 * sum(plain_objective(kernel[b, b], logits[b].sigmoid()) for b in blocks)
    found = penalty_in_loss(model, problems)
    torch.testing.assert_close(found, expected.float())
    torch.testing.assert_close(*(torch.autograd.grad(value, logits) for value in (found, expected)))


def test_a_learned_codes_kernel_is_that_of_the_batchs_distinct_points():
    model, problems = prepared(method="one-step", code="one-hot-encoded")
    code, gates = model.double().network.embedding.code, model.network.attention.logits.sigmoid()
    code.first.weight.data.normal_()
    model.network.embedding.standardize(model.task.training_locations(model.device))
    assert model.network.embedding.mean == pytest.approx(0.5, abs=0.1)
    points = torch.cat((problems.context, problems.choices), dim=1).flatten(0, 1).unique(dim=0)
    assert len(points) < 160
    expected = -0.3 * plain_objective(plain_kernel(code(points)), gates)
    found = penalty_in_loss(model, problems)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(value, code.first.weight) for value in (found, expected))
    )


def test_regression_trains_on_every_band_and_is_measured_on_one():
    model, problems = prepared(method="none", readout="regression")
    model.readout.measured_band.fill_(1)
    code, lstm = gridood.GridCode(bands=[0, 1]), torch.nn.LSTM(200, 4, batch_first=True)
    lstm.load_state_dict({f"{k}_l0": v for k, v in model.network.reasoner.state_dict().items()})
    predicted = model.readout.rates(lstm(code(problems.context))[0][:, -1]).sigmoid()
    a, b, c = problems.context.unbind(1)
    errors = (predicted - code(c + b - a)).square()
    torch.testing.assert_close(model.loss(problems), errors.mean())
    torch.testing.assert_close(model.measure(problems), errors[:, 100:].mean(1))
    nearest = (predicted[:, None] - code(problems.choices))[..., 100:].norm(dim=-1).argmin(1)
    assert torch.equal(model.choose(problems.context, problems.choices), nearest)


def test_a_method_observes_batches_if_it_defines_observe_and_does_not_deny_it():
    class Watching:
        def observe(self, embedding, points, cells): ...

    class Mixed(Watching, Attention): ...

    class Logging(Mixed):
        observes_batches = False

    class WatchingGates(Watching, DPPGates): ...

    found = [kind(4).observes_batches for kind in (Attention, LockedDropout, Mixed, Logging)]
    assert found == [False, False, True, False]
    for code, observes in (("grid", False), ("one-hot-encoded", True)):
        network = prepared(method="one-step", code=code)[0].network
        assert network.attention.observes_batches == observes
        assert WatchingGates(network.embedding, 0.3, 1).observes_batches
