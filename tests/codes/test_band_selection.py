import numpy as np
import pytest
import torch

import gridood
from gridood import GridCode, select_bands
from gridood.codes import LEARNABLE, fitting_ladder

REGION = torch.cartesian_prod(torch.arange(100), torch.arange(100))
FAR = torch.tensor([[3, 7], [10**9, 10**9 + 7]])


def test_the_papers_region_gives_band_8():
    code = GridCode()
    band = gridood.select_bands(code, REGION)
    assert (type(band), band.bands, band.out_features) == (GridCode, (8,), 100)
    assert torch.equal(band(FAR), code.by_band(FAR)[:, 8])
    assert code.out_features == 900


def test_the_choice_follows_the_scores_and_not_the_number_of_points():
    # Whole cycles per unit alias on integer points, so the finest band varies little.
    code = GridCode([0.1, 0.003, 52], phases_per_axis=4)
    sample = REGION[torch.randperm(len(REGION))[:60]]
    for points in (REGION.view(100, 100, 2), sample.numpy(), sample.tolist()):
        assert select_bands(code, points).bands == (0,)


@pytest.mark.slow
def test_a_code_of_many_cells_gives_its_finest_band():
    code = GridCode(fitting_ladder(100, 16), phases_per_axis=14)
    assert select_bands(code, REGION[torch.randperm(10_000)[:2500]]).bands == (15,)


def test_what_was_learned_is_carried_over():
    options = {"phases_per_axis": 3, "learn": LEARNABLE, "rectify": False, "dtype": torch.bfloat16}
    ladder, angles = [0.001, 0.05, 0.3, 0.1], [0.1, 0.2, 0.3, 0.4]
    code = GridCode(ladder, bands=[3, 0, 1], orientations=angles, **options)
    with torch.no_grad():
        for parameter in code.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    code.rotation.requires_grad_(False)
    state = torch.get_rng_state()
    with torch.inference_mode():
        kept = select_bands(code, REGION[::7], np.int64(2), seed=np.int64(1))
    assert torch.equal(state, torch.get_rng_state())
    assert kept.bands == (3, 1)
    torch.testing.assert_close(kept.by_band(FAR), code.by_band(FAR)[:, [0, 2]], rtol=0, atol=0)

    kept(FAR).sum().backward()
    assert kept.log_stretch.grad.any()
    assert (kept.rotation.grad, code.log_stretch.grad) == (None, None)
    kept.reset_parameters()
    fresh = GridCode(ladder, bands=[3, 1], orientations=angles, **options)
    torch.testing.assert_close(kept.state_dict(), fresh.state_dict())


def test_a_spanning_code_keeps_each_bands_own_phases():
    code = GridCode.spanning(10, 1000, 32)
    kept = select_bands(code, REGION[::7], 3)
    kept.reset_parameters()
    assert torch.equal(kept.by_band(FAR), code.by_band(FAR)[:, list(kept.bands)])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((torch.nn.Identity(), REGION), TypeError, "expected a GridCode"),
        ((GridCode(), REGION, 10), ValueError, "at most the code's 9 bands"),
        ((GridCode(), REGION, 0), ValueError, "count: expected at least 1"),
        ((GridCode(), REGION[:1]), ValueError, "at least 2"),
        ((GridCode(), REGION.T), ValueError, r"\(\.\.\., 2\), got \(2, 10000\)"),
        ((GridCode(), REGION * 0), ValueError, "some that differ"),
        ((GridCode(), REGION / 0), ValueError, "finite"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        select_bands(*arguments)
