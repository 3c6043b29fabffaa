import math

import pytest
import torch
from torch import nn

from gridood.nn import GridEncoder

PERIODS = (16.0, 8.0, 4.0)


def knowing(dimensions):
    """An encoder whose head passes its observations on, and the observations that are right."""
    width = 2 * dimensions * len(PERIODS)
    encoder = GridEncoder(nn.Identity(), width, PERIODS, dimensions)
    with torch.no_grad():
        encoder.head.weight.copy_(torch.eye(width))
        encoder.head.bias.zero_()
    offsets = torch.rand(len(PERIODS), dimensions)

    def observe(places):
        angles = torch.einsum("...d,mwd->...mw", places, encoder.wavevectors) + offsets
        return torch.stack((angles.cos(), angles.sin()), dim=-1).flatten(-3)

    return encoder, observe


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_the_loss_is_zero_only_where_the_actions_turn_the_phases(dimensions):
    torch.manual_seed(0)
    encoder, observe = knowing(dimensions)
    places = 3 * torch.randn(4, 6, dimensions).cumsum(1)
    seen, actions = observe(places), places.diff(dim=1)
    assert encoder.loss(seen, actions) < 1e-9
    assert encoder.loss(seen, -actions) > 1
    assert encoder.loss(1e-4 * seen, actions) > 0.99  # Shrinking is no way out.
    torch.testing.assert_close(encoder(3 * seen[0]), seen[0])
    cosines = seen[0].view(6, len(PERIODS), dimensions, 2)[..., 0]
    torch.testing.assert_close(encoder.phases(seen[0]).cos(), cosines)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_each_module_has_its_period_along_waves_at_right_angles(dimensions):
    waves = knowing(dimensions)[0].wavevectors * torch.tensor(PERIODS)[:, None, None] / math.tau
    torch.testing.assert_close(waves @ waves.mT, torch.eye(dimensions).expand_as(waves))


def test_a_finer_modules_waves_are_sums_of_a_coarser_ones():
    coarse, *finer = GridEncoder(nn.Identity(), 1, [10, 10 / 2**0.5, 5]).wavevectors
    shares = torch.cat(finer) @ coarse.inverse()
    torch.testing.assert_close(shares, shares.round())


@pytest.mark.slow
@pytest.mark.parametrize("dimensions", [1, 3])
def test_it_learns_the_phases_from_walks(dimensions):
    torch.manual_seed(0)
    mixing = torch.randn(dimensions, 24) / 2
    encoder = GridEncoder(nn.Sequential(nn.Linear(24, 48), nn.GELU()), 48, [12, 6], dimensions)
    optimizer = torch.optim.Adam(encoder.parameters(), 0.01)
    for _ in range(200):
        places = 4 * torch.rand(8, 8, dimensions) - 2
        optimizer.zero_grad()
        encoder.loss((places @ mixing).sin(), places.diff(dim=1)).backward()
        optimizer.step()
    places = 4 * torch.rand(200, dimensions) - 2
    true = torch.einsum("nd,mwd->nmw", places, encoder.wavevectors)
    errors = encoder.phases((places @ mixing).sin()) - true
    assert torch.polar(torch.ones_like(errors), errors).mean(0).abs().min() > 0.97


def test_autocast_rounds_only_the_backbone_and_a_convolution_gets_a_flat_batch():
    torch.manual_seed(0)
    encoder = GridEncoder(nn.Sequential(nn.Conv2d(1, 5, 3), nn.Flatten()), 5, PERIODS)
    frames, actions = torch.randn(2, 4, 1, 3, 3), torch.randint(-3, 4, (2, 3, 2))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = encoder.loss(frames, actions)
    assert rounded.dtype == torch.float32
    assert rounded.item() == pytest.approx(encoder.loss(frames, actions).item(), rel=0.02)
    assert encoder.double()(frames[0].double()).dtype == torch.float64


def test_a_head_that_starts_at_zero_is_not_taken_for_perfect():
    torch.manual_seed(0)
    encoder = GridEncoder(nn.Identity(), 4, PERIODS)
    for weight in encoder.parameters():
        nn.init.zeros_(weight)
    loss = encoder.loss(torch.randn(2, 3, 4), torch.randn(2, 2, 2))
    loss.backward()
    assert loss.item() == pytest.approx(1)
    assert encoder.head.weight.grad.any()


def test_no_cast_or_checkpoint_changes_the_waves():
    def made(periods=PERIODS):
        return GridEncoder(nn.Identity(), 4, periods)

    waves, state = made().wavevectors, made().state_dict()
    assert made().bfloat16().wavevectors.equal(waves)
    loaded = made()
    loaded.load_state_dict({name: tensor.bfloat16() for name, tensor in state.items()})
    assert loaded.wavevectors.equal(waves)
    loaded.to("meta").to_empty(device="cpu").reset_parameters()
    assert loaded.wavevectors.equal(waves)
    with pytest.raises(RuntimeError, match="has other periods"):
        made([32, 16, 8]).load_state_dict(state)


def test_what_is_no_tensor_is_named():
    frames, actions = torch.zeros(2, 3, 4), torch.zeros(2, 2, 2)
    with pytest.raises(TypeError, match="actions: expected a tensor, got ndarray"):
        GridEncoder(nn.Identity(), 4, [8]).loss(frames, actions.numpy())
    with pytest.raises(TypeError, match="backbone: expected it to give a tensor, got tuple"):
        GridEncoder(nn.GRU(4, 4), 4, [8]).loss(frames, actions)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: GridEncoder(nn.Identity(), 4, [8], 4), "dimensions: expected 1, 2 or 3"),
        (lambda _: GridEncoder(nn.Identity(), 4, [8, 0]), "periods: expected"),
        (lambda _: GridEncoder(nn.Identity(), 4, []), "periods: expected"),
        (lambda e: e(torch.zeros(2, 5)), "backbone to give 4"),
        (lambda e: e.loss(torch.zeros(2, 3, 5, 4), torch.zeros(2, 2, 2)), r"got \(6, 5, 4\). Pool"),
        (lambda e: e.loss(torch.zeros(2, 1, 4), torch.zeros(2, 0, 2)), "at least 2 frames"),
        (lambda e: e.loss(torch.zeros(2, 3, 4), torch.zeros(2, 3, 2)), r"shape \(2, 2, 2\)"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(GridEncoder(nn.Identity(), 4, [8]))
