import math

import pytest
import torch
from torch import nn

from gridood import GridCode
from gridood.codes import LEARNABLE, sphere_points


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


@pytest.mark.parametrize(("dimensions", "width"), [(1, 64), (2, 288), (3, 64)])
def test_full_bands_make_similarity_depend_on_the_offset_alone(dimensions, width):
    code, points = GridCode.spanning(2, 50, width, dimensions), scattered(20, dimensions, side=9)
    here, there = code(points), code(points + 1234.5)
    torch.testing.assert_close(here @ here.T, there @ there.T)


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
    assert torch.equal(code(points), GridCode.spanning(2, 50, 16, 3, learn=LEARNABLE)(points))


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


def on_earth(latitude, longitude):
    return GridCode.spanning(100, 20_000, 64, dimensions=3)(sphere_points(latitude, longitude))


def test_sphere_points_are_in_kilometres():
    points = sphere_points([0, 0, 90], [0, 90, 33])
    torch.testing.assert_close(points, 6371 * torch.eye(3))
    assert sphere_points(torch.zeros(1).double(), 0).dtype == torch.float64


def test_a_place_has_one_code_however_its_longitude_is_written():
    latitudes, longitudes = torch.arange(-90, 91, 10), torch.arange(-180, 181, 30)
    torch.testing.assert_close(on_earth(latitudes, 180), on_earth(latitudes, -180))
    torch.testing.assert_close(on_earth(latitudes, 350), on_earth(latitudes, -10))
    for pole in (90, -90):
        torch.testing.assert_close(on_earth(pole, longitudes), on_earth(pole, 0).expand(13, -1))


@pytest.mark.parametrize(
    ("latitudes", "longitudes"),
    [([0, 0], [179.95, -179.95]), ([89.95, 89.95], [20, -160]), ([-89.95, -89.95], [0, 180])],
)
def test_a_step_over_the_date_line_or_a_pole_is_like_any_other(latitudes, longitudes):
    step, ordinary = on_earth(latitudes, longitudes), on_earth([45, 45.1], [7, 7])
    assert 0.9 < step.diff(dim=0).norm() / ordinary.diff(dim=0).norm() < 1.1


def test_swapped_latitude_and_longitude_are_named():
    with pytest.raises(ValueError, match=r"^latitude: expected degrees from -90 to 90, got 139"):
        sphere_points(139.7, 35.7)
