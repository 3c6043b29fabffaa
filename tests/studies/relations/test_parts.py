import pytest

import gridood
from gridood import dpp
from gridood.codes import PRESETS, preset_ladder
from gridood.errors import SpecError
from gridood.runs import results
from gridood.runs.loading import serialize_weights
from gridood.studies.relations.evaluation import evaluate
from gridood.tasks.problems import VALIDATION

TINY = gridood.spec(
    "analogy", budget="smoke", region_size=10, gate_steps=5, steps=2, test_problems=5
)
GPU = pytest.param("cuda", marks=pytest.mark.cuda)


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize(
    "settings",
    [
        {"task": "arithmetic", "reasoner": "transformer", "layers": 1, "top_bands": 2},
        {"method": "none", "readout": "regression"},
        {"method": "tcn", "task": "arithmetic", "readout": "regression"},
        {"method": "dropout", "band_count": 2},
        {"method": "one-step-bands", "band_count": 11},
        {"method": "one-step", "code": "smoothed-encoded"},
        {"method": "none", "code": "one-hot"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_a_saved_model_repeats_its_validation_score(tmp_path, settings, device):
    model, result = gridood.run(TINY.replace(**settings), device=device)
    results.write_run(tmp_path, result, serialize_weights(model), b"")
    loaded = gridood.load(tmp_path, device)
    assert evaluate(loaded, VALIDATION, TINY.validation_problems).overall == result.scores[1].value


def test_the_regression_baseline_is_measured_on_the_band_that_dpp_chooses():
    spec = TINY.replace(readout="regression", gate_steps=50)
    (_, attended), (baseline, _) = (
        gridood.run(spec.replace(method=m), device="cpu") for m in ("dpp", "none")
    )
    assert baseline.readout.measured_band.tolist() == attended.bands != [0]


@pytest.mark.parametrize(
    ("task", "regions"),
    [
        ("analogy", {"translation": [1, 2], "scale": [1, 2, 3]}),
        ("arithmetic", {"addition": [1, 2], "multiplication": [1, 2]}),
    ],
)
def test_one_hots_are_tested_in_the_regions_that_they_cover(task, regions):
    _, result = gridood.run(
        TINY.replace(task=task, code="one-hot", method="none", one_hot_regions=3), device="cpu"
    )
    found = {name: [s.k for s in scores] for name, scores in result.by_split().items()}
    assert found == {"train": [None], "validation": [None], **regions}


def test_bands_are_ranked_by_score_with_ties_to_the_finer():
    assert dpp.rank_bands([9, 24, 23.5, 12, 20], [1, 2, 3, 4, 5]) == [2, 1, 4, 3, 0]
    assert dpp.rank_bands([9, 24, 23.5], [1, 2, 3], tolerance=0) == [1, 2, 0]


@pytest.mark.slow
def test_the_controls_take_the_band_asked_for_or_any_band():
    assert gridood.run(TINY.replace(method="fixed-band", fixed_band=3), device="cpu")[1].bands == [
        3
    ]
    code = gridood.GridCode()
    specs = (gridood.spec("analogy", method="random-band", seed=seed) for seed in range(100))
    drawn = {spec.parts.method.choose_bands(code, None, None).bands for spec in specs}
    assert drawn == {(band,) for band in range(9)}


def test_a_ladder_can_be_cut_short_or_carried_on():
    assert preset_ladder("paper", 9) == PRESETS["paper"]
    for count in (3, 13):
        assert preset_ladder("paper", count) == pytest.approx(
            [0.0028 * 2 ** (f / 2) for f in range(count)]
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"code": "one-hot"}, "method: expected none with code one-hot"),
        ({"code": "smoothed", "method": "none", "reasoner": "transformer"}, "reasoner: .* lstm"),
        ({"code": "one-hot-encoded"}, "method: expected none or tcn"),
        ({"code": "one-hot-encoded", "method": "l1", "readout": "regression"}, "readout"),
        ({"code": "one-hot", "method": "none", "region_size": 1000}, r"at most 2\^29 weights"),
        ({"top_bands": 10}, "top_bands: expected at most the 9"),
        ({"method": "fixed-band", "fixed_band": 9}, "fixed_band: expected at most 8"),
        ({"penalty_weight": -1}, "penalty_weight"),
    ],
)
def test_parts_that_do_not_fit_together_are_refused(settings, message):
    with pytest.raises(SpecError, match=message):
        gridood.spec("analogy", **settings)
