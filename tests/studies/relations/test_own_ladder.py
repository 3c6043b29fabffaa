import math

import pytest
import torch

import gridood
from gridood.cli import main
from gridood.codes import PRESETS

TINY = {"budget": "smoke", "region_size": 12, "phase_count": 9, "gate_steps": 5, "steps": 2}
TINY |= {"regions": 1, "test_problems": 20, "validation_problems": 20}


def code_of(**settings):
    return gridood.spec("analogy", **settings).parts.code.build(None)


@pytest.mark.parametrize("code", ["grid", "place", "band", "sinusoid", "fourier"])
def test_a_code_has_the_bands_of_the_ladder(code):
    found = code_of(code=code, ladder="0.02,0.01,0.05").frequencies
    assert found.tolist() == pytest.approx([0.02, 0.01, 0.05])


def test_every_spelling_is_one_run(tmp_path):
    (tmp_path / "run.toml").write_text("ladder = [0.01, 0.02]\norientations = [0.5, 0.5]")
    spec = gridood.spec("analogy", ladder=[0.01, 0.02], orientations=0.5)
    assert spec == gridood.spec("analogy", ladder="1e-2, 0.020", orientations="0.50")
    assert spec == gridood.spec("analogy", config=tmp_path / "run.toml")
    assert spec != spec.replace(orientations=[0.5, 0])
    assert gridood.spec("analogy", orientations=0).identity == {"task": "analogy"}


@pytest.mark.parametrize("code", ["grid", "band", "sinusoid", "fourier"])
def test_a_turned_band_sees_the_plane_turned(code):
    plain = code_of(code=code, ladder=[0.01, 0.03])
    turned = code_of(code=code, ladder=[0.01, 0.03], orientations=[0, math.pi / 2])
    rates = turned.by_band(torch.tensor([[-7, 20]]))
    torch.testing.assert_close(rates[:, 0], plain.by_band(torch.tensor([[-7, 20]]))[:, 0])
    torch.testing.assert_close(rates[:, 1], plain.by_band(torch.tensor([[20, 7]]))[:, 1])


def test_lattice_foils_lie_on_the_finest_bands_turned_lattice():
    spec = gridood.spec("analogy", ladder=[0.04, 0.01], orientations=[0.3, 0.9], foils="lattice")
    periods = torch.tensor(spec.parts.testing.test_regions().periods, dtype=torch.float64)
    code = spec.parts.code.build([0])
    torch.testing.assert_close(code(periods), code(0 * periods))


@pytest.mark.parametrize("readout", ["vote", "exact"])
def test_a_presets_frequencies_give_the_presets_scores(readout):
    def scores(**ladder):
        spec = gridood.spec("analogy", readout=readout, orientations=0.2, **TINY, **ladder)
        result = gridood.run(spec, progress=False)[1]
        return result.history, result.scores

    assert scores(ladder=PRESETS["paper"][:2]) == scores(ladder="paper", band_count=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ladder": "papre"}, "ladder: expected paper or bicanski-burgess or fit, or up to 64"),
        ({"ladder": [0.01, 0]}, "ladder: expected"),
        ({"ladder": "0.01,nan"}, "ladder: expected"),
        ({"ladder": []}, "ladder: expected"),
        ({"ladder": 0.4, "foils": "lattice"}, "for lattice foils"),
        ({"ladder": 0.01, "code": "learned"}, "starts from random frequencies"),
        ({"orientations": 30}, "radians and not degrees"),
        ({"orientations": [0, 1]}, "each of the 9 bands"),
        ({"orientations": 1, "dimensions": 1}, "none in one dimension"),
        ({"orientations": 1, "warp": "log"}, "lie along the axes"),
    ],
)
def test_a_ladder_that_cannot_be_had_is_refused(settings, message):
    with pytest.raises(gridood.SpecError, match=message):
        gridood.spec("analogy", **settings)


@pytest.mark.parametrize(
    ("settings", "idle"),
    [
        ({"ladder": 0.01, "band_count": 4}, "band_count"),
        ({"ladder": 0.01, "code": "place-learned"}, "ladder"),
        ({"ladder": 0.01, "code": "raw", "method": "none"}, "ladder"),
        ({"orientations": 1, "code": "place"}, "orientations"),
    ],
)
def test_an_idle_setting_is_named(settings, idle):
    with pytest.warns(gridood.UnusedSettingWarning, match=f"^{idle} has no effect"):
        gridood.spec("analogy", **settings)


def test_ladders_can_be_swept(tmp_path, capsys):
    vary = 'ladder="0.01,0.02",paper'
    assert not main(["sweep", "analogy", "--vary", vary, "--dry-run", "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert "2 condition(s)" in printed
    assert "--ladder 0.01,0.02" in printed
