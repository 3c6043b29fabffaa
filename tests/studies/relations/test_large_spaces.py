import pytest
import torch

import gridood
from gridood import GridCode
from gridood._runtime.progress import silent
from gridood.codes import PRESETS, fitting_ladder, lattices
from gridood.errors import SpecError
from gridood.runs.spec import stored_spec
from gridood.studies.relations.bands import region_kernel


def parts(**settings):
    spec = gridood.spec("analogy", **settings)
    return spec.parts.code.build(None), spec.parts.task.build(), spec


def dpp_choice(**settings):
    code, task, spec = parts(**settings)
    return spec.parts.method.choose_bands(code, task, silent)


def test_the_fitting_ladder_of_the_papers_region_is_the_papers():
    assert fitting_ladder(100) == pytest.approx(PRESETS["paper"])
    assert fitting_ladder(10**6, 3) == pytest.approx([f / 10**4 for f in PRESETS["paper"][6:]])


@pytest.mark.parametrize("side", [20, 40, 10**6])
def test_band_scores_do_not_drift_with_the_regions_size(side):
    settings = {"gate_steps": 150, "kernel_locations": 16_384}
    paper, other = (dpp_choice(region_size=n, **settings) for n in (100, side))
    assert paper.bands == other.bands == (8,)
    assert other.scores == pytest.approx(paper.scores, rel=0.06)


@pytest.mark.parametrize("code", ["grid", "place", "fourier", "band", "sinusoid"])
@pytest.mark.parametrize("settings", [{}, {"region_size": 20}, {"band_count": 3}], ids=str)
def test_the_trace_of_v_is_the_papers_for_each_cell(code, settings):
    built, task, spec = parts(code=code, **settings)
    kernel = region_kernel(built, task, spec.parts.inputs.scale_kernel)
    # The unit lengths sum to 10,000 over 900 cells, and each cell's weight is nearly e^0.1.
    assert kernel.diagonal(dim1=1, dim2=2).mean() == pytest.approx(10_000 / 900 * 1.105, rel=0.05)


@pytest.mark.parametrize("code", ["grid", "smoothed-encoded"])
def test_the_one_step_methods_scale_v_in_the_same_way(code):
    spec = gridood.spec("analogy", budget="smoke", method="one-step", code=code, region_size=6)
    model, _ = gridood.run(spec.replace(steps=1, regions=1, test_problems=1), progress=False)
    assert model.network.attention._kernel[0].diagonal().mean().item() == pytest.approx(
        12.3, rel=0.1
    )


def test_a_resized_region_gets_a_fitted_ladder_unless_one_is_named():
    assert gridood.spec("analogy", region_size=20).ladder == "fit"
    assert gridood.spec("arithmetic").replace(region_size=1e3).ladder == "fit"
    assert gridood.spec("analogy", region_size=20).replace(region_size=100).ladder == "paper"
    named = gridood.spec("analogy", region_size=20, ladder="paper")
    assert (named.ladder, "ladder='paper'" in repr(named)) == ("paper", True)
    # Raven's ladder ends at the finest band that whole numbers can use, whatever their range.
    assert gridood.spec("raven", region_size=80).ladder == "paper"


def test_a_stored_run_keeps_its_scale_and_is_another_run_only_where_that_differs():
    assert stored_spec({}) == gridood.spec("analogy")
    old = stored_spec({"region_size": 20, "ladder": "fit"})
    assert old != gridood.spec("analogy", region_size=20)
    assert old == gridood.spec("analogy", region_size=20, scale_kernel=False)
    code, task = old.parts.code.build(None), old.parts.task.build()
    assert region_kernel(code, task, False).diagonal(dim1=1, dim2=2).sum() == pytest.approx(
        442, 0.01
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"gate_steps": 1}, "gate_steps"),
        ({"gate_steps": 1, "method": "none", "readout": "regression"}, "gate_steps"),
        ({"region_size": 10, "scale_kernel": False}, "scale_kernel"),
        ({"region_size": 10, "scale_kernel": False, "method": "greedy-cells"}, "scale_kernel"),
    ],
)
def test_a_choice_among_shut_bands_is_refused(settings, cause):
    with pytest.raises(SpecError, match=f"{cause}: .* no band scores above 0"):
        gridood.run(gridood.spec("analogy", budget="smoke", **settings), progress=False)


@pytest.mark.parametrize("sample", [1024, 16_384])
def test_a_sampled_kernel_is_within_its_stated_error(sample):
    exact, sampled = (
        region_kernel(*parts(region_size=200, phase_count=25, kernel_locations=n)[:2])
        for n in (40_000, sample)
    )
    errors = torch.linalg.matrix_norm(sampled - exact) / torch.linalg.matrix_norm(exact)
    assert 0 < errors.max() < 5 / sample**0.5


@pytest.mark.parametrize(("dimensions", "cells"), [(1, 7), (2, 50), (3, 27), (3, 100), (4, 100)])
def test_a_band_is_a_torus_that_its_cells_cover(dimensions, cells):
    code = GridCode(bands=[8], dimensions=dimensions, phase_count=cells, rectify=False)
    waves, free = code.wavevectors[0], lattices.free_waves(dimensions)
    cosines = torch.cosine_similarity(waves[:, None], waves[None], dim=-1).abs()
    assert cosines.sum(1).tolist() == pytest.approx([2] * (dimensions + 1))

    points = 50 * torch.randn(20, dimensions, dtype=torch.float64)
    for period in 2 * torch.pi * waves[free].inverse().T:
        torch.testing.assert_close(code(points + period), code(points))
    peaks = -code.phases[0][:, free] @ waves[free].inverse().T
    assert code(peaks).diagonal().tolist() == pytest.approx([1] * cells)
    assert code(points).mean(1).abs().max() < 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"region_size": 10**9}, r"region_size: .*±2\^31, but translation 2"),
        ({"region_size": 10**6, "dimensions": 4}, r"region_size: .*2\^62 points"),
        ({"shift": "3e9"}, r"shift: .*±2\^31"),
        ({"shift": "1,2,3"}, "shift: .* 2 with commas"),
        ({"shift": "nan"}, "shift: expected a whole number"),
        ({"scale": "1.5"}, "scale: expected a whole number"),
        ({"scale": "1e9"}, r"scale: .*±2\^31"),
        ({"scale": "0"}, "scale: expected no 0"),
        ({"space_size": 150}, "space_size: .* at least two regions"),
        ({"task": "arithmetic", "scale": "1e7"}, r"scale: .*products up to 10\^8"),
        ({"task": "arithmetic", "spread": 1000}, "spread: .*analogies"),
        ({"foils": "near,hard"}, "foils: .*lattice"),
        ({"band_count": 64, "phase_count": 4096}, r"phase_count: .*2\^29 entries in V"),
        (
            {"band_count": 64, "phase_count": 1024, "method": "none", "hidden_size": 4096},
            r"hidden_size: .*2\^29 input weights",
        ),
    ],
)
def test_a_request_past_a_limit_is_refused_by_name(settings, message):
    with pytest.raises(SpecError, match=message):
        gridood.spec(**{"task": "analogy", **settings})


def test_the_largest_uses_are_within_the_limits():
    wide = gridood.spec(
        "analogy", region_size=10**6, ladder="fit", space_size=2 * 10**9, hidden_size=512
    )
    for spec in (wide.replace(band_count=64, phase_count=1024), wide.replace(task="arithmetic")):
        spec.check()
        task = spec.parts.task.build()
        assert task.problems(task.test_splits[8], torch.arange(50)).answers.max() > 1.99e9


def test_band_selection_finds_a_band_that_wraps_around_a_line():
    choice = dpp_choice(dimensions=1, gate_steps=150)
    assert choice.bands == (8,)
    assert choice.scores[8] > 1.1 * choice.scores[0] > 0
