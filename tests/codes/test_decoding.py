import math

import pytest
import torch

from gridood import GridCode
from gridood.codes import decode

spanning = GridCode.spanning
# Each is a code and the side of a range over which it is unambiguous.
CASES = {
    "paper": lambda: (GridCode(), 1000),
    "line": lambda: (spanning(4, 2e9, 64, dimensions=1), 1e9),
    "plane": lambda: (spanning(1, 1000, 64), 800),
    "rectified": lambda: (spanning(1, 1000, 64, rectify=True), 800),
    "one cell a band": lambda: (spanning(1, 1000, 61), 800),
    "past the longest period": lambda: (spanning(10, 100, 128), 1000),
    "space": lambda: (spanning(1, 100, 96, dimensions=3), 70),
    "four dimensions": lambda: (spanning(5, 100, 96, dimensions=4), 70),
    "out of order": lambda: (GridCode(bands=[8, 0, 5, 2], phase_count=9, learn="phases"), 300),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def scattered(code, side, count=12):
    return side * torch.rand(count, code.wavevectors.shape[-1], dtype=torch.float64)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("noise", "wavelengths"), [(0, 1e-6), (0.05, 0.1)])
def test_points_are_found(case, noise, wavelengths):
    code, side = CASES[case]()
    points = scattered(code, side)
    rates = code(points).float()
    found = decode(code, rates + noise * torch.randn_like(rates), 0, side)
    assert (found.points - points).norm(dim=-1).max() < wavelengths / code.frequencies.max()
    assert found.confidence.min() > 0.9
    assert found.residual.mean().item() == pytest.approx(noise, rel=0.15, abs=1e-6)


def test_a_gap_in_the_ladder_is_crossed_only_while_the_rates_are_clean():
    code = GridCode([0.001, 0.1], phase_count=16)
    points = scattered(code, 800, 60)
    rates = code(points)
    torch.testing.assert_close(decode(code, rates, 0, 800).points, points)
    assert decode(code, rates + 0.1 * torch.randn_like(rates), 0, 800).confidence.max() < 0.5


def test_a_code_that_repeats_within_the_range_has_no_confidence():
    code = GridCode([0.01, 0.02, 0.04], phase_count=16)
    rates = code(scattered(code, 70))
    narrow, wide = decode(code, rates, 0, 70), decode(code, rates, 0, 500)
    assert narrow.confidence.min() > 0.99
    assert wide.confidence.max() < 0.01
    assert wide.residual.max() < 1e-6


def test_rates_of_no_point_have_no_confidence():
    code = spanning(1, 100, 64)
    rates = torch.cat((torch.randn(10, 64), torch.zeros(1, 64), torch.full((1, 64), math.nan)))
    found = decode(code, rates)
    assert found.confidence.max() < 0.1
    assert found.points.isnan().any(1).tolist() == [False] * 11 + [True]


def test_a_far_range_with_its_own_bounds_on_each_axis():
    code, low = GridCode(phase_count=9), torch.tensor([10**12, -(10**9)])
    points = low + torch.tensor([[0, 0], [300, 20], [17, 5]])
    found = decode(code, code(points), low, (low + torch.tensor([300, 20])).tolist())
    torch.testing.assert_close(found.points, points.double(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
def test_any_batch_in_the_default_range_from_half_precision(batch):
    code, points = GridCode(phase_count=9), torch.randint(-178, 179, (*batch, 2))
    found = decode(code, code(points).bfloat16())
    assert torch.equal(found.points.round().long(), points)
    assert found.confidence.shape == found.residual.shape == batch


@pytest.mark.parametrize(
    ("width", "bounds", "cause"),
    [
        (899, (), r"shape \(\.\.\., 900\)"),
        (900, (0,), "both low and high"),
        (900, (5, 1), "low <= high"),
        (900, (0, [1, 2, 3]), "high: expected one finite number"),
        (900, (0, math.inf), "high: expected one finite number"),
        (900, (0, 1e9), "too large to search"),
    ],
)
def test_bad_input_is_named(width, bounds, cause):
    with pytest.raises(ValueError, match=cause):
        decode(GridCode(), torch.zeros(width), *bounds)


@pytest.mark.parametrize("noise", [0, 0.03])
@pytest.mark.parametrize(
    ("code", "side"),
    [(GridCode(), 300), (GridCode(phase_count=9), 300), (spanning(1, 1000, 64), 800)],
    ids=["paper", "small bands", "spanning"],
)
def test_a_point_outside_the_range_has_no_confidence(code, side, noise):
    points = side + scattered(code, 15 * side, 60)
    rates = code(points).float()
    assert decode(code, rates + noise * torch.randn_like(rates), 0, side).confidence.max() < 0.5


@pytest.mark.parametrize(("width", "dimensions"), [(16, 2), (31, 2), (24, 3), (13, 1)])
def test_bands_too_small_to_show_the_noise_do_not_vouch_for_a_loose_fit(width, dimensions):
    code = spanning(4, 200, width, dimensions=dimensions)
    outside = decode(code, code(300 + scattered(code, 5000, 100)), 0, 100)
    assert (outside.confidence > 0.9).sum() <= 1
    rates = code(scattered(code, 100))
    assert decode(code, rates + 0.03 * torch.randn_like(rates), 0, 100).confidence.min() > 0.9
    assert decode(code, torch.zeros(width), 0, 100).confidence == 0


def test_errors_that_lie_along_the_waves_count_as_noise():
    code = GridCode(rectify=False)
    points = scattered(code, 300)
    waves = torch.cat((code.phases.cos(), code.phases.sin()), -1)  # (F, P, 6)
    errors = 0.02 * torch.einsum("nfk,fpk->nfp", torch.randn(12, 9, 6).double(), waves)
    found = decode(code, code(points) + errors.flatten(1), 0, 300)
    assert (found.points - points).abs().max() < 1
    assert found.confidence.min() > 0.9
