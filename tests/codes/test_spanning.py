import math

import pytest
import torch
from torch import nn

from gridood import GridCode
from gridood.codes import LEARNABLE


def scattered(count, dimensions, side=1000):
    generator = torch.Generator().manual_seed(0)
    return side * torch.rand(count, dimensions, generator=generator, dtype=torch.float64)


@pytest.mark.parametrize("dimensions", [1, 2, 3, 5])
@pytest.mark.parametrize("width", [1, 2, 4, 7, 30, 64, 97])
def test_the_width_is_exact_and_no_cell_repeats_others(width, dimensions):
    code = GridCode.spanning(2, 50, width, dimensions)
    rates = code(scattered(300, dimensions))
    assert code.out_features == width
    assert rates.shape == (300, width)
    assert torch.linalg.matrix_rank(rates, rtol=1e-3) == width
    if width > 1:
        assert code.periods[[0, -1]].tolist() == pytest.approx([50, 2])


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_a_band_repeats_after_its_period(dimensions):
    code = GridCode.spanning(3, 40, 24, dimensions)
    steps = code.periods.log().diff()
    torch.testing.assert_close(steps, steps[0].expand_as(steps))
    first, second = code.wavevectors[0, :2]
    direction = first + second if dimensions == 2 else first - second
    points = scattered(20, dimensions)
    start, half, whole = (
        code.by_band(points + distance * direction / direction.norm())[:, 0]
        for distance in (0, 20, 40)
    )
    torch.testing.assert_close(whole, start)
    assert (half - start).abs().max() > 0.5


@pytest.mark.parametrize(("dimensions", "degrees"), [(2, 2), (3, 15)])
def test_every_direction_has_a_wave_near_it(dimensions, degrees):
    waves = GridCode.spanning(2, 50, 288, dimensions).wavevectors.flatten(0, 1)
    directions = scattered(500, dimensions) - 500
    cosines = torch.cosine_similarity(directions[:, None], waves, dim=-1)
    assert cosines.abs().amax(1).min() > math.cos(math.radians(degrees))


def test_the_origin_is_no_mirror():
    code, points = GridCode.spanning(2, 50, 64), scattered(50, 2)
    assert (code(points) - code(-points)).norm(dim=1).min() > 1


def test_the_seed_alone_decides_the_code():
    before = torch.get_rng_state()
    first, again, other = (GridCode.spanning(2, 50, 16, 3, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(first.wavevectors, again.wavevectors)
    assert not torch.allclose(first.wavevectors, other.wavevectors)


def test_a_code_made_on_the_meta_device_resets_to_the_same_code():
    with torch.device("meta"):
        code = GridCode.spanning(2, 50, 16, 3, learn=LEARNABLE)
    code.to_empty(device="cpu").reset_parameters()
    points = scattered(5, 3)
    assert torch.equal(code(points), GridCode.spanning(2, 50, 16, 3)(points))


def test_a_frozen_code_keeps_what_was_learned_and_has_no_parameters():
    learned = GridCode.spanning(2, 50, 36, phase_count=9, learn=LEARNABLE)
    points = scattered(8, 2, side=10**9)
    start = learned(points)
    start.square().sum().backward()
    torch.optim.Adam(learned.parameters(), lr=0.1).step()

    frozen = learned.frozen()
    assert not list(frozen.parameters())
    assert len(list(learned.parameters())) == 3
    assert frozen.phase_table is not None
    assert not torch.allclose(frozen(points), start)
    torch.testing.assert_close(frozen(points), learned(points), rtol=0, atol=1e-14)

    fixed = nn.Sequential(GridCode.spanning(2, 50, 36, phase_count=9))
    fixed.load_state_dict(nn.Sequential(frozen).state_dict())
    frozen.reset_parameters()
    assert torch.equal(fixed(points), frozen(points))


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("min_period", 0),
        ("min_period", math.nan),
        ("min_period", "2"),
        ("max_period", 1),
        ("max_period", math.inf),
        ("out_features", 0),
        ("out_features", 8.5),
        ("out_features", True),
        ("dimensions", 0),
        ("phase_count", 5),
        ("seed", 0.5),
    ],
)
def test_a_bad_argument_is_named(argument, value):
    with pytest.raises((ValueError, TypeError), match=f"^{argument}: expected"):
        GridCode.spanning(**{"min_period": 2, "max_period": 9, "out_features": 8, argument: value})
