import itertools
import math

import pytest
import torch

from gridood import GridCode, dpp_kernel, ops
from gridood.codes import fitting_ladder
from gridood.dpp import choose_band, dpp_kernel_of_chunks, fit_gates, rank_bands

AT_ONE_HALF = [-43.986469, -36.067768, -24.533116, -10.114937, -2.428314]
AT_ONE_HALF += [-3.035983, -2.294699, -2.201860, -2.181760]
# The lowest and highest of three seeds of an independent implementation.
FITTED = [(9.0, 9.4), (11.3, 12.2), (14.8, 15.5), (20.0, 20.7), (23.7, 24.0)]
FITTED += [(23.2, 23.6), (23.7, 24.1), (23.8, 23.9), (23.8, 24.1)]
GREEDY_LOGDET = [9.12, 11.52, 14.94, 20.45, 23.86, 23.56, 24.20, 24.27, 24.30]
GREEDY_CELLS = [4, 6, 8, 12, 16, 17, 16, 16, 16]


def kernel_over(code, side):
    points = torch.cartesian_prod(torch.arange(side), torch.arange(side))
    return dpp_kernel(code.by_band(points.double()))


def band_chosen(ladder, side):
    code = GridCode(ladder, phases_per_axis=5)
    _, scores = fit_gates(kernel_over(code, side), seed=0, steps=200)
    return choose_band(scores.tolist(), code.frequencies.tolist())


@pytest.fixture(scope="module")
def kernel():
    return kernel_over(GridCode(), 100)


def test_kernel_check_values(kernel):
    found = [kernel[8, 0, 0].item(), kernel[8, 0, 1].item(), kernel[0, 0, 0].item()]
    assert found == pytest.approx([12.320302, 10.478432, 44.400815], abs=1e-6)
    assert torch.linalg.matrix_rank(kernel[0].float(), hermitian=True) < 100


def test_scores_at_gates_of_one_half(kernel):
    scores = ops.gated_logdet(kernel, kernel.new_full((9, 100), 0.5))
    assert scores.tolist() == pytest.approx(AT_ONE_HALF, abs=1e-6)


def test_fitted_scores_choose_the_top_band(kernel):
    gates, scores = fit_gates(kernel, seed=0)
    torch.testing.assert_close(scores, ops.gated_logdet(kernel, gates))
    # Another start reaches another local optimum, as far off as those three are from each other.
    for score, (low, high) in zip(scores.tolist(), FITTED, strict=True):
        assert low - 0.5 <= score <= high + 0.5
    assert choose_band(scores.tolist(), GridCode().frequencies.tolist()) == 8


def test_greedy_map_check_values(kernel):
    for block, order, logdet, cells in zip(
        kernel, ops.greedy_map(kernel, 20), GREEDY_LOGDET, GREEDY_CELLS, strict=True
    ):
        prefixes = torch.stack([block[order[:n]][:, order[:n]].logdet() for n in range(1, 21)])
        best, place = prefixes.nan_to_num(-math.inf).max(0)
        assert (best.item(), place.item() + 1) == (pytest.approx(logdet, abs=0.006), cells)


def test_the_score_is_the_log_of_a_sum_over_subsets(kernel):
    block = kernel[8, ::13, ::13]
    gates, score = fit_gates(block, seed=1, steps=3)
    total = 0.0
    for members in itertools.product([False, True], repeat=len(block)):
        inside = torch.tensor(members)
        total += torch.where(inside, gates, 1 - gates).prod() * block[inside][:, inside].det()
    torch.testing.assert_close(score, total.log())


def test_kernel_follows_its_definition_whatever_the_chunks():
    codes = torch.rand(50, 2, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    rates = torch.nn.functional.normalize((codes + 1e-5).flatten(1)).view_as(codes)
    weighted = rates * (30 * rates.var(0) - 0.2).exp().sqrt()
    expected = torch.einsum("nfi,nfj->fij", weighted, weighted)
    options = {"variance_weight": 30, "bias": -0.2}
    torch.testing.assert_close(dpp_kernel(codes, **options), expected)
    torch.testing.assert_close(dpp_kernel_of_chunks(codes.split(7), **options), expected)
    torch.testing.assert_close(dpp_kernel(codes.float(), **options), expected.float())
    assert torch.autograd.gradcheck(dpp_kernel, codes[:4].requires_grad_())


@pytest.mark.parametrize(
    ("codes", "error", "message"),
    [
        (torch.ones(5, 900), ValueError, r"\(locations, bands, cells\).*\(5, 900\)"),
        (torch.ones(1, 2, 3), ValueError, "at least 2 locations"),
        (torch.ones(0, 2, 3), ValueError, "at least 2 locations"),
        (torch.ones(5, 2, 3, dtype=torch.int64), TypeError, "int64"),
        ([[[1.0]]], TypeError, "list"),
    ],
)
def test_bad_codes_are_refused(codes, error, message):
    with pytest.raises(error, match=message):
        dpp_kernel(codes)


def test_the_band_follows_the_frequency_and_not_its_place():
    assert band_chosen([0.003, 0.05, 0.1], side=40) == 2
    assert band_chosen([0.1, 0.05, 0.003], side=40) == 0


def test_the_finest_band_loses_when_it_scores_badly():
    # Whole cycles per unit alias on integer points. The cells of such a band vary little.
    assert band_chosen([0.003, 0.1, 52], side=40) == 1


def test_the_band_depends_on_the_region():
    # The second band aliases to a slow one on integer points, so it needs a large region.
    ladder = [0.1, 52.02]
    assert [band_chosen(ladder, side) for side in (12, 120)] == [0, 1]


def test_tolerance():
    scores, frequencies = [9.0, 24.0, 23.5, 20.0], [1, 2, 3, 4]
    found = [choose_band(scores, frequencies, tolerance=t) for t in (0, 0.05, 0.2)]
    assert found == [1, 2, 3]
    assert rank_bands([1.0, -10.0, -10.2, -20.0], [1, 2, 3, 4]) == [0, 2, 1, 3]


@pytest.mark.parametrize("choose", [choose_band, rank_bands])
def test_no_band_is_chosen_from_a_kernel_that_shuts_every_gate(choose):
    code = GridCode(fitting_ladder(20))
    _, scores = fit_gates(kernel_over(code, 10), seed=0, steps=100)
    with pytest.raises(ValueError, match="multiply V by kernel_scale"):
        choose(scores.tolist(), code.frequencies.tolist())


def test_a_failed_band_is_never_passed_over():
    with pytest.raises(FloatingPointError, match=r"bands \[1\]"):
        choose_band([1.0, math.nan], [1, 2])
