"""The page of `gridood inspect`."""

import base64
import io
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pandas
import pytest
import torch

import gridood
from gridood._runtime.progress import silent
from gridood.cli import main
from gridood.report.presenter import presenter_of
from gridood.report.sections import Gallery, Table
from gridood.runs.loading import open_run
from gridood.studies.relations.insides.maps import Bins

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/stored/0.1.0/finished"
TINY = {"budget": "smoke", "steps": 2, "hidden_size": 8, "phase_count": 9, "band_count": 2}
TINY |= {"regions": 1, "test_problems": 40, "validation_problems": 40, "gate_steps": 5}
RATES, TUNING, ERRORS = (
    "Rate maps of the cells",
    "Tuning of the hidden units",
    "Where the errors lie",
)

pytestmark = pytest.mark.filterwarnings("ignore::gridood.UnusedSettingWarning")


def trained(task="analogy", out=None, **settings):
    return gridood.run(gridood.spec(task, **TINY | settings), out, "cpu", progress=False)[0]


def shown(run, problems=40):
    opened = open_run(run, "cpu")
    return {
        section.title: section
        for section in presenter_of(opened.result).sections(opened, problems, silent)
    }


def sections(page):
    tree, parser = ElementTree.TreeBuilder(), HTMLParser()

    def start(tag, attributes):
        tree.start(tag, dict(attributes))
        if tag in ("meta", "img"):  # which HTML leaves open
            tree.end(tag)

    parser.handle_starttag, parser.handle_endtag, parser.handle_data = start, tree.end, tree.data
    parser.feed(Path(page).read_text("utf-8").strip().removeprefix("<!doctype html>\n"))
    return {part.findtext("h2"): part for part in tree.close().iter("section")}


@pytest.mark.slow
def test_a_page_replaces_only_the_unedited_page_of_its_own_run(tmp_path, blank_pictures):
    def written(run, name, problems=5):
        return gridood.inspect(run, tmp_path / name, problems=problems, device="cpu").name

    model, folder = trained(out=tmp_path / "run"), tmp_path / "run"
    assert main(["report", str(tmp_path)]) == 0
    report = (tmp_path / "report.html").read_bytes()
    assert written(folder, "report.html") == "report-gridood.html"
    assert (tmp_path / "report.html").read_bytes() == report
    assert [written(model, "a.html", problems) for problems in (5, 6)] == ["a.html"] * 2
    assert written(trained(seed=1), "a.html") == "a-gridood.html"
    with (tmp_path / "a.html").open("a") as page:
        page.write("<p>My own note</p>")
    assert written(model, "a.html") == "a-gridood-2.html"


def test_the_page_of_a_released_run_is_whole_and_spares_the_users_file(tmp_path, capsys):
    run = shutil.copytree(RELEASED / "dpp", tmp_path / "run")
    (run / "inspect.html").write_text("mine")
    assert main(["inspect", str(run), "--problems", "20", "--device", "cpu"]) == 0
    assert capsys.readouterr().out == f"Wrote {run / 'inspect-gridood.html'}\n"
    assert (run / "inspect.html").read_text() == "mine"
    found = sections(run / "inspect-gridood.html")
    assert "refitted, and gave its stored scores" in found["The gates"].findtext("p")
    for title in ("The bands' scores", "The gates", RATES, TUNING, ERRORS):
        images = [
            image.get("src").partition("data:image/png;base64,")
            for image in found[title].iter("img")
        ]
        assert images
        assert all(matplotlib.image.imread(io.BytesIO(base64.b64decode(i[2]))).size for i in images)


@pytest.mark.parametrize("flags", [["--problems", "0"], ["--out", ""], ["--steps", "3"]])
def test_a_wrong_flag_is_named(flags, capsys):
    assert main(["inspect", str(RELEASED / "dpp"), *flags]) == 2
    assert flags[0] in capsys.readouterr().err


@pytest.mark.slow
def test_the_maps_show_the_models_own_rates_and_errors():
    model = trained(region_size=12, dimensions=3)
    found, gates = shown(model), gridood.gates(model)
    (band,), tile = gates.chosen, found[RATES].items[0].tiles[0]
    cell = int(gates.values[band].argmax())
    assert tile.label == f"band {band}, cell {band * 9 + cell}"
    points = torch.tensor([[[x, y, 6] for x in range(12)] for y in range(12)])
    torch.testing.assert_close(tile.values, model.network.embedding.code(points)[..., cell])
    for tile, score in zip(found[ERRORS].items[0].tiles, model.result.scores, strict=True):
        assert tile.label.startswith(score.split)
        assert tile.notes[0] == f"error {1 - score.value:.1%} of 40"


def test_bins_put_values_where_they_are_and_tell_tuning_from_noise():
    points = torch.rand(4000, 3, dtype=torch.float64) * 0.01 + 50_000
    corner = (points[:, 0] > 50_000.005) & (points[:, 1] < 50_000.005)
    bins, values = Bins.of(points, 10, 4), torch.stack((corner, torch.randn(4000), corner * 0), 1)
    assert bins.means(values)[0].round().tolist() == [[0, 0, 1, 1]] * 2 + [[0] * 4] * 2
    assert bins.explained(values).tolist() == pytest.approx([1, 0, 0], abs=0.01)
    assert bins.spans[0] == "x 50,000.00000 to 50,000.01000"


@pytest.mark.parametrize(
    ("name", "absent"),
    [
        ("linear", {RATES: "no cells", TUNING: "no hidden units"}),
        ("one-hot", {"The gates": "method none has no gates"}),
        ("tcn-regression", {"The reasoner's attention": "no attention"}),
        ("random-band-vote", {"The bands' scores": "scores no bands"}),
        ("data", {TUNING: "problems.npz", ERRORS: "problems.npz"}),
    ],
)
def test_each_part_is_shown_or_its_absence_explained(name, absent):
    found = shown(RELEASED / name, 10)
    for title, words in absent.items():
        assert (words in found[title].caption, found[title].items) == (True, ())
    for title in {RATES, TUNING, ERRORS} - absent.keys():
        galleries = [item for item in found[title].items if isinstance(item, Gallery)]
        assert galleries
        assert all(tile.values.isfinite().any() for each in galleries for tile in each.tiles)


@pytest.mark.usefixtures("blank_pictures")
@pytest.mark.slow
def test_a_run_on_floats_far_away_with_a_file_that_moves(tmp_path):
    a, b, c = np.random.default_rng(0).uniform(0, 1, (3, 100)) + 50_000
    table = pandas.DataFrame({"a_x": a, "b_x": b, "c_x": c, "d_x": c + b - a})
    files = [tmp_path / name for name in ("own.csv", "<b>$far$ & wide.csv", "near.csv")]
    for file, shift in zip(files, (0, 1000, 10), strict=True):
        (table + shift).to_csv(file, index=False)
    settings = {"data": str(files[0]), "test_data": files[1:], "reasoner": "transformer"}
    trained(out=tmp_path / "run", **settings)

    found = sections(gridood.inspect(tmp_path / "run", device="cpu"))
    assert "x 49,999." in found[RATES].findtext("h3")
    assert len(list(found[RATES].iter("svg"))) == 9
    assert "<b>$far$ & wide" in [label.text for label in found[ERRORS].iter("b")]
    heads = [cell.text for cell in found["The reasoner's attention"].iter("th")]
    assert heads == ["layer", "head", "CLS", "A", "B", "C", "choice"]

    files[1].unlink()
    found = shown(tmp_path / "run")
    assert found[ERRORS].items[0].tiles[-1].label == "near"
    assert "<b>$far$ & wide.csv" in found[ERRORS].items[-1]
    assert len(gridood.predictions(tmp_path / "run", "near")) == 100
    files[0].write_text(files[2].read_text())
    found = shown(tmp_path / "run")
    assert [tile.label for tile in found[ERRORS].items[0].tiles] == ["near"]
    assert "own.csv no longer holds" in found[ERRORS].items[1]
    assert len(gridood.predictions(tmp_path / "run", file=files[2])) == 100
    files[2].unlink()
    found = shown(tmp_path / "run")
    assert ("own.csv" in found[ERRORS].caption, len(found[RATES].items)) == (True, 1)


@pytest.mark.usefixtures("blank_pictures")
@pytest.mark.filterwarnings("ignore:.*(the groups of|does not cover|unvisited)")
def test_a_table_keeps_its_names_its_gaps_and_its_cells_after_it_has_gone(tmp_path):
    rates = np.random.default_rng(0).uniform(size=(12, 12, 5))
    rates[5, 7] = np.nan
    groups = ["$CA1$", "MEC", "MEC", "$CA1$", "MEC"]
    np.savez(table := tmp_path / "cells.npz", rates=rates, groups=groups)
    a, b, c = np.random.default_rng(0).choice([0, 1, 2, 10, 11], (3, 60, 2))
    np.savez(data := tmp_path / "own.npz", ABC=np.stack((a, b, c), 1), D=a[::-1])
    trained(out=tmp_path / "run", code="table", table=str(table), data=str(data), top_bands=2)
    table.unlink()

    frame = gridood.gates(tmp_path / "run").to_frame()
    assert (sorted(frame.cell), frame.gate.notna().all()) == ([0, 1, 2, 3, 4], True)
    assert gridood.gates(tmp_path / "run", refit=True).to_frame().equals(frame)
    found = shown(tmp_path / "run")
    assert found[ERRORS].items
    tiles = found[RATES].items[0].tiles
    assert len(tiles) == 5
    for tile in tiles:
        cell = int(tile.label.split()[-1])
        assert tile.label == f"band {groups[cell]}, cell {cell}"
        peak = np.nanmax(rates[..., np.array(groups) == groups[cell]])
        np.testing.assert_allclose(tile.values.T, rates[..., cell] / peak, atol=1e-6)


def test_the_attributes_of_raven_are_pooled_as_lines():
    small = {"budget": "smoke", "steps": 2, "gate_steps": 5, "test_problems": 4, "ranges": "100"}
    found = shown(gridood.run(gridood.spec("raven", **small), device="cpu", progress=False)[0])
    assert "by the answer's position" in found[TUNING].items[-1].heading
    assert found[TUNING].items[-1].tiles[0].values.dim() == 1
    assert [tile.label for tile in found[ERRORS].items[0].tiles][-1] == "range 100"


def test_a_run_without_weights_shows_what_it_can(tmp_path):
    shutil.copy(RELEASED / "dpp/result.json", tmp_path)
    found = shown(tmp_path)
    assert found["The gates"].items
    assert found[RATES].caption == "This is left out: the run has no weights.safetensors."


def test_a_binding_run_shows_its_units_and_errors():
    run = min(
        (ROOT / "results/runs").glob("binding-leabra-*"),
        key=lambda f: "examples" not in (f / "result.json").read_text(),
    )
    found = shown(run)
    assert any("most conjunctive" in panel.get_title() for panel in found[TUNING].items[0].axes)
    (table,) = (item for item in found[ERRORS].items if isinstance(item, Table))
    assert {"what", "where"} < {row[0] for row in table.rows}
    assert "too few training items" in shown(RELEASED / "leabra")[TUNING].caption
