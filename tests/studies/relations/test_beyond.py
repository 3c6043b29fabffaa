import math
from dataclasses import replace

import pytest
import torch

import gridood
from gridood.codes import learned as learned_codes
from gridood.codes.warps import WARPS, AxisGridCode, Warps, phasors
from gridood.errors import SpecError
from gridood.runs.folder import save
from gridood.studies.relations.readouts import exact
from gridood.studies.relations.setup import choose_warps
from gridood.tasks.arithmetic import Arithmetic
from gridood.tasks.problems import VALIDATION

TINY = {"steps": 2, "gate_steps": 5, "region_size": 20, "regions": 1, "test_problems": 8}


def tiny(task="analogy", reasoner="lstm", **settings):
    # The second `replace` drops the sizes that these parts do not use.
    return (
        gridood.spec(task, budget="smoke", reasoner=reasoner).replace(**TINY | settings).replace()
    )


@pytest.mark.parametrize(
    ("warp", "dimensions", "low", "high"),
    [("none", d, -(2**32), 2**32) for d in (1, 2, 3)]
    + [("log", 2, 0, 3), ("log", 3, 0, 2**40), ("log-polar", 2, 1, 2**39)],
)
def test_the_decoder_recovers_points_from_noisy_phases(warp, dimensions, low, high):
    kind = AxisGridCode if warp == "log" else gridood.GridCode
    waves = kind(bands=[8], dimensions=dimensions, phase_count=4).wavevectors[0]
    warps, points = Warps([warp], 100), torch.randint(low, high, (300, dimensions))
    stretches = exact._ladder(warps, waves, points, None)
    true = phasors(warps(points, None) * stretches[..., None], waves)
    takes_zero = torch.full((300,), warp == "log")
    found, confidence = exact.decode_point(
        true + 0.08 * torch.randn_like(true), stretches, waves, takes_zero
    )
    assert torch.equal(warps.inverse(found, None).round().long(), points)
    assert 0.5 < confidence.min() <= confidence.max() < 0.95

    scrambled = true[:, torch.randperm(300)].where(torch.rand(len(true), 1, 1, 1) < 0.3, true)
    assert exact.decode_point(scrambled, stretches, waves, takes_zero)[1].median() < 0.1


def test_the_axis_code_agrees_with_the_op_and_keeps_one_axis_when_the_other_is_zero():
    code, points = AxisGridCode(bands=[3, 8]), torch.randint(1000, (50, 2))
    for dtype in (torch.float16, torch.float32, torch.float64):
        torch.testing.assert_close(code(points.to(dtype)), code(points))
    rates = code.by_band(WARPS["log"].forward(torch.tensor([0.0, 7]).double()))
    expected = torch.cos(code.wavevectors[:, 2, 1:] * math.log(7) + code.phases[..., 2]) / 3
    torch.testing.assert_close(rates, expected.relu().float())


@pytest.mark.parametrize(
    ("task", "warps"),
    [("analogy", ("none",)), ("arithmetic", ("none", "log")), ("rotation", ("log-polar",))],
)
def test_auto_finds_each_warp_without_a_test_problem(task, warps):
    class WithoutTests(type(gridood.spec(task).parts.task.build())):
        def problems(self, split, indices):
            assert split.k is None
            return super().problems(split, indices)

    assert choose_warps(WithoutTests(0), gridood.spec("analogy")) == warps


def test_auto_follows_the_problems_and_not_the_operations_name():
    class Swapped(Arithmetic):
        def problems(self, split, indices):
            problems = super().problems(split, indices)
            return replace(problems, operation=1 - problems.operation)

    assert choose_warps(Swapped(0), gridood.spec("analogy")) == ("log", "none")


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"task": "arithmetic", "warp": "auto", "readout": "exact"},
        {"task": "arithmetic", "warp": "log", "readout": "vote", "dimensions": 3},
        {"task": "rotation", "warp": "auto", "reasoner": "transformer"},
        {"dimensions": 1, "readout": "exact", "gate_steps": 60},
        {"method": "greedy-cells"},
        {"code": "learned", "band_count": 2, "phase_count": 9},
        {"code": "place-learned", "band_count": 2, "readout": "vote"},
        *({"code": code, "dimensions": 3} for code in ("place", "band", "sinusoid", "fourier")),
        {"code": "raw", "reasoner": "mlp", "method": "none"},
        {"code": "raw", "reasoner": "mlp", "readout": "coordinates"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_a_stored_run_scores_as_it_did(settings, tmp_path):
    model, result = gridood.run(tiny(**settings), device="cpu")
    save(tmp_path, model, result)
    problems = model.task.problems(VALIDATION, torch.arange(20))
    given = problems.context, problems.choices, problems.operation
    scores = gridood.load(tmp_path)(*given)
    assert scores.isfinite().all()
    assert scores.std() > 0
    torch.testing.assert_close(scores, model(*given), rtol=0, atol=0)


def test_a_linear_model_on_raw_coordinates_solves_analogies_outright():
    model, _ = gridood.run(
        gridood.spec("analogy", budget="smoke", reasoner="linear", gate_steps=0), device="cpu"
    )
    a, b, c = (far := torch.randint(10**9, (500, 3, 2))).unbind(1)
    assert torch.equal(model.answer(far), c + b - a)


def test_greedy_map_chooses_the_papers_band_and_keeps_sixteen_cells():
    model, result = gridood.run(tiny(method="greedy-cells", region_size=100), device="cpu")
    expected = [9.12, 11.52, 14.94, 20.45, 23.86, 23.56, 24.20, 24.27, 24.30]
    assert result.band_scores == pytest.approx(expected, abs=0.3)
    assert result.bands == [8]
    seen, _ = model.network.attention(torch.ones(100), torch.ones(100))
    assert seen.sum() == 16


def test_frequencies_climb_until_a_period_fits_the_region():
    spec = gridood.spec("analogy", code="learned", band_count=3, phase_count=25)
    code, task = spec.parts.code.build(None), spec.parts.task.build()
    code.fit(task.training_locations(torch.device("cpu")))
    assert code.frequencies.min() > 0.8 / 100


def test_the_waves_of_a_map_are_found():
    waves = torch.tensor([[30.0, 5.0], [-12.0, 28.0]], dtype=torch.float64)
    places = torch.cartesian_prod(torch.arange(64), torch.arange(64)).double() / 64
    found = learned_codes.strongest_waves(
        (places @ waves.T).cos().mul(torch.tensor([2, 1])).sum(1).view(64, 64)
    )
    torch.testing.assert_close(found * found[0, 0].sign(), waves, rtol=0, atol=0.6)


def test_operands_past_the_exact_range_are_refused():
    model = tiny("arithmetic", warp="log", readout="exact").build_model([8]).eval()
    assert model.answer([[[2**31, -5], [3, 4]]], "add").shape == (1, 2)
    assert model.answer(torch.zeros(0, 2, 2, dtype=torch.int64), "add").shape == (0, 2)
    with pytest.raises(ValueError, match=r"within ±2\^31"):
        model.answer([[[2**31 + 1, 0], [3, 4]]], "add")
    for operand in (-1, 2**20 + 1):
        with pytest.raises(ValueError, match="operands from 0 to 1,048,576"):
            model.answer([[[operand, 1], [3, 4]]], "multiply")
    with pytest.raises(ValueError, match="--readout exact"):
        tiny().build_model([8]).answer([[[0, 0]] * 3])


def test_points_that_a_warp_would_confuse_are_refused():
    turning = tiny("rotation", warp="log-polar", readout="exact").build_model([8]).eval()
    assert turning.answer([[[1, 0], [0, -1], [-5, 0]]]).shape == (1, 2)
    with pytest.raises(ValueError, match="the origin has no angle"):
        turning.answer([[[1, 0], [90, 0], [0, 0]]])
    voting = tiny("arithmetic", warp="log", readout="vote").build_model([8]).eval()
    problem = [[[3, 4], [5, 6]]], [[[-15, 24], [15, 24]]]
    assert voting.choose(*problem, "add").shape == (1,)
    with pytest.raises(ValueError, match="must not be negative"):
        voting.choose(*problem, "multiply")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"method": "greedy-cells", "region_size": 3, "scale_kernel": False},
            "greedy MAP to keep a cell|no band scores above 0",
        ),
        (
            {"code": "place", "region_size": 10**8, "kernel_locations": 100, "ladder": "paper"},
            "ladder: expected fit",
        ),
    ],
)
def test_a_code_that_shows_the_reasoner_nothing_is_refused(settings, message):
    with pytest.raises(SpecError, match=message):
        gridood.run(tiny(**settings), device="cpu")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"readout": "exact", "method": "none"}, "method: .* with readout exact"),
        ({"readout": "exact", "code": "place"}, "code: .* with readout exact"),
        ({"warp": "log", "readout": "regression"}, "readout: .* with warp log"),
        ({"warp": "log-polar", "dimensions": 3}, "dimensions: expected 2"),
        ({"reasoner": "linear", "readout": "choice"}, "readout: expected coordinates"),
        ({"code": "one-hot", "method": "none", "shift": "-5"}, "shift: .* with code one-hot"),
        ({"warp": "log", "readout": "exact", "shift": "1e9"}, "operands from 0 to 1,048,576"),
        ({"task": "arithmetic", "warp": "auto", "scale": "-9"}, "a logarithm has no sign"),
        ({"code": "one-hot", "method": "none", "region_size": 10**8}, "points in a one-hot code"),
        (
            {"readout": "regression", "method": "none", "band_count": 64, "phase_count": 4096},
            "entries in V",
        ),
    ],
)
def test_parts_that_do_not_go_together_are_refused(settings, message):
    with pytest.raises(SpecError, match=message):
        tiny(**settings).check()


@pytest.mark.parametrize("favoured", [-1, 1])
def test_rounding_does_not_choose_between_a_wave_and_its_negative(favoured, monkeypatch):
    rates = learned_codes.principal_map(0.1, torch.Generator().manual_seed(0))
    expected, exact = learned_codes.strongest_waves(rates), torch.fft.fft2
    tilt = 1 + favoured * 1e-13 * torch.linspace(0, 1, 512, dtype=torch.float64)[:, None]
    monkeypatch.setattr(torch.fft, "fft2", lambda *args, **sizes: exact(*args, **sizes) * tilt)
    assert torch.equal(learned_codes.strongest_waves(rates), expected)
