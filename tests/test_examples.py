import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / name))["main"]()


@pytest.mark.slow
def test_position_encoding_carries_to_far_places():
    # Ignoring position, the best guess is any one of three beads: about 45% with shared colours.
    assert min(run("position_encoding.py").values()) > 0.65


@pytest.mark.slow
def test_a_spanning_code_fills_in_a_photograph():
    psnrs = run("fit_photograph.py")
    assert psnrs["model"] > psnrs["mean colour"] + 8


@pytest.mark.slow
def test_a_field_over_the_globe_has_no_seam():
    sphere, flat = run("latitude_longitude.py").values()
    assert sphere["error"] < min(0.1, flat["error"])
    for seam in ("jump at the date line", "spread at the pole"):
        assert sphere[seam] < 1e-5 < 0.05 < flat[seam]


@pytest.mark.slow
def test_a_batch_of_gps_finds_each_series_noise():
    figures = run("gaussian_processes.py")
    assert figures["error"] < 0.5 * figures["error of the nearest sample"]
    assert 0.9 < figures["within two deviations"] < 0.99
    assert figures["correlation of fitted and true noise"] > 0.9


@pytest.mark.slow
def test_a_code_learned_from_motion_measures_steps():
    errors = run("learn_from_motion.py")
    assert errors["after"] < 0.5 < 5 < errors["before"]


def test_diverse_selection():
    figures = run("diverse_selection.py")
    assert figures["log-det after"] > figures["log-det before"] + 10
    assert figures["topics in 8 greedy picks"] == 8


@pytest.mark.slow
def test_a_learned_dpp_beats_independent_items():
    independent, learned = run("learn_baskets.py").values()
    assert learned["log-likelihood"] > independent["log-likelihood"] + 0.2
    assert learned["found"] > independent["found"] + 0.04


@pytest.mark.slow
def test_rotary_attention_is_as_good_a_billion_units_away():
    near, far = run("rotary_attention.py").values()
    assert near > 0.9
    assert far == pytest.approx(near, abs=0.002)


@pytest.mark.slow
def test_predicted_rates_decode_to_their_places():
    figures = run("decode_position.py")
    assert figures["largest error"] < 1
    assert figures["mean confidence"] > 0.9 > 0.1 > figures["mean confidence in random rates"]


@pytest.mark.slow
def test_a_trained_model_runs_in_onnxruntime():
    assert max(run("export_onnx.py").values()) < 1e-5


@pytest.mark.slow
def test_dpp_attention_chooses_the_rich_encoder_and_keeps_features_diverse():
    figures = run("attend_to_features.py")
    assert figures["chosen group"] > 0.85 > 0.5 > figures["loudest group"]
    assert figures["score, penalty 0.1"] > figures["score, penalty 0.0"] + 2
    assert figures["accuracy, penalty 0.1"] > 0.9


@pytest.mark.slow
def test_the_selected_band_solves_analogies_far_away():
    figures = runpy.run_path(str(EXAMPLES / "far_analogies.py"))["main"](steps=400, rate=3e-3)
    assert min(figures["selected"].values()) > 0.5
    assert figures["all"]["inside"] > 0.5 > 0.25 > figures["all"]["10^9 away"]


@pytest.mark.slow
@pytest.mark.oracle("ratinabox")
def test_dpp_attention_chooses_a_fine_module_of_simulated_cells(tmp_path):
    main = runpy.run_path(str(EXAMPLES / "simulated_cells.py"))["main"]
    chosen, whole = main(str(tmp_path / "cells.npz"), steps=1).values()
    assert chosen.details["band_names"][chosen.bands[0]] == "grid 0.35 m"
    assert (len(whole.bands), len(whole.by_split()["translation"])) == (6, 2)
