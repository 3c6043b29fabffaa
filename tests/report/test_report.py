"""Reports on runs that are in no figure, and on folders as users really have them."""

import csv
import io
import os
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import gridood
from gridood.cli import main
from gridood.report.curves import Curve
from gridood.report.drawing import png
from gridood.report.entries import command_of
from gridood.report.page import write_beside_others
from gridood.report.plots import draw_overlay
from gridood.runs import results
from gridood.runs.results import Result, Score, Validation
from gridood.runs.study import study_of
from gridood.sweeps.store import extend_manifest, read_store

MINE = gridood.spec("analogy", budget="smoke", steps=7)
AWKWARD = ["a\rb", "a\nb", os.fsdecode(b"caf\xe9"), "<i>$\\frac$", "it's $(touch ran)"]


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def made_up(spec, value=0.5):
    scores = [Score(split, None, "accuracy", value) for split in ("train", "validation")]
    tests = sorted(study_of(spec).splits(spec) - {"train", "validation"})
    scores += [Score(split, k, "accuracy", value) for split in tests for k in (1, 2)]
    return Result(spec.config, spec.seed, [8], [], scores, [Validation(7, 1.0, value)])


def store(name, result):
    Path(name).mkdir(parents=True)
    results.write_run(Path(name), result, b"", b"")


def report():
    assert main(["report", "."]) == 0
    with open("results.csv", encoding="utf-8", newline="") as file:
        return Path("report.html").read_text(encoding="utf-8"), list(csv.DictReader(file))


@pytest.mark.usefixtures("blank_pictures")
def test_seeds_are_pooled_and_whatever_varies_is_named():
    for seed, value in enumerate((0.2, 0.4)):
        store(f"lstm{seed}", made_up(MINE.replace(seed=seed), value))
    store("other", made_up(MINE.replace(reasoner="transformer", foils="uniform,near", steps=9)))
    page, rows = report()
    assert "Runs in no figure: analogy by reasoner, steps, foils<" in page
    assert "<td>0, 1</td><td>2 of 2</td><td>under-trained</td><td>30.0% ± 10.0%</td>" in page
    assert not any(word in page for word in ("Figure", "Mondal", "not run"))
    assert {(row["figure"], row["reasoner"], row["steps"], row["foils"]) for row in rows} == {
        ("./lstm0", "lstm", "7", "uniform"),
        ("./lstm1", "lstm", "7", "uniform"),
        ("./other", "transformer", "9", "uniform,near"),
    }


@pytest.mark.slow
@pytest.mark.usefixtures("blank_pictures")
def test_a_sweep_is_whole_though_it_crosses_budgets_and_meets_a_figure():
    specs = [gridood.spec("analogy", budget=budget) for budget in ("smoke", "paper")]
    for spec in specs:
        store(f"under/{spec.budget}", made_up(spec))
    extend_manifest(Path("under"), ["budget"], specs, 2)
    page, rows = report()
    assert "Sweep ./under: analogy by budget<" in page
    assert ("Figure" in page, "left out" in page, page.count("1 of 2")) == (False, False, 2)
    # What follows from the budget is not in the labels, but has its column.
    found = {(row["line"], row["hidden_size"]) for row in rows}
    assert found == {("budget=smoke", "32"), ("budget=paper", "512")}


@pytest.mark.parametrize(("seeds", "chosen"), [(2, "smoke"), (1, "paper")])
@pytest.mark.usefixtures("blank_pictures")
def test_the_budget_with_most_runs_is_reported_or_else_the_larger(seeds, chosen):
    store("paper", made_up(MINE.replace(budget="paper")))
    for seed in range(seeds):
        store(f"smoke{seed}", made_up(MINE.replace(seed=seed)))
    page, rows = report()
    assert {row["budget"] for row in rows} == {chosen}
    assert "left out: 1 run(s) at other budgets" in page


def test_the_overlay_shows_each_conditions_mean_and_keeps_its_label_as_text():
    runs = tuple(made_up(MINE.replace(seed=seed), at) for seed, at in enumerate((0.2, 0.4)))
    figure = draw_overlay("$\\title$", [Curve(label, runs) for label in ("$\\frac$", "_b\udce9")])
    line, _, (bars,) = figure.axes[1].containers[0]
    assert list(line.get_ydata()) == pytest.approx([0.3, 0.3])
    assert bars.get_segments()[0][:, 1] == pytest.approx([0.2, 0.4])
    assert [t.get_text() for t in figure.legends[0].texts] == [
        "$\\frac$ (n = 2, under-trained)",
        "_b\\xe9 (n = 2, under-trained)",
    ]
    assert png(figure)  # As formulas, these would not parse.


@pytest.mark.usefixtures("blank_pictures")
def test_equal_runs_are_named_and_one_with_scores_is_kept(capsys):
    store("a", made_up(MINE, 0.1))
    store("b", made_up(MINE, 0.2))
    store("c", replace(made_up(MINE), scores=[], diverged_step=3))
    page, rows = report()
    assert {row["value"] for row in rows} == {"0.2"}
    printed = capsys.readouterr().err
    for name in "ac":
        note = f"left out: {name} has the same settings and seed as b, which is used"
        assert (note in page, note in printed) == (True, True)


def test_links_are_followed_once_and_those_that_cannot_be_are_named(tmp_path):
    store("elsewhere/far", made_up(MINE))
    store("here/near", made_up(MINE.replace(seed=1)))
    links = {"far": "../elsewhere", "again": "near", "near/loop": "..", "up": "..", "gone": "no"}
    for name, target in links.items():
        Path("here", name).symlink_to(target)
    stored = read_store(Path("here"))
    assert sorted(map(str, stored.folders.values())) == ["here/far/far", "here/near"]
    assert stored.unreadable == [
        "here/gone is a broken link to no",
        f"here/up is a link to {tmp_path.resolve()}, which holds this whole folder",
    ]


@pytest.mark.usefixtures("blank_pictures")
def test_a_run_with_an_unregistered_part_says_how_to_register_it(capsys, registry_restored):
    plugin = str(Path(__file__).parents[2] / "examples/noise_plugin.py")
    config = MINE.config | {"method": "noise", "noise_level": 0.3}
    store("noisy", replace(made_up(MINE), config=config, plugins={"method": "my parts.py"}))
    assert main(["report", "."]) == 1
    message = capsys.readouterr().err
    assert ("--plugin 'my parts.py'" in message, "damaged" in message) == (True, False)
    assert main(["report", ".", "--plugin", plugin]) == 0


@pytest.mark.slow
def test_a_users_files_are_kept_and_the_reports_own_are_replaced(capsys):
    for seed in range(2):
        store(f"run{seed}", made_up(MINE.replace(seed=seed)))
    picture = io.BytesIO()
    Figure().savefig(picture, format="png")
    theirs = {
        "results.csv": b"a,b\n",
        "report.html": b"<p>",
        "figure-other.png": picture.getvalue(),
    }
    for name, contents in theirs.items():
        Path(name).write_bytes(contents)
    Path("results-gridood.csv").mkdir()
    for _ in range(2):
        assert main(["report", "."]) == 0
        assert capsys.readouterr().err.count("is not as a report left it, so it is kept") == 3
    assert {name: Path(name).read_bytes() for name in theirs} == theirs
    ours = {"results-gridood-2.csv", "report-gridood.html", "figure-other-gridood.png"}
    ours |= {"figure-other.svg", "figure-other.pdf"}
    assert {path.name for path in Path().iterdir() if path.is_file()} == {*theirs, *ours}


@pytest.mark.slow
def test_awkward_names_and_values_stay_text_on_one_line(capsys):
    for name in AWKWARD:
        store(name, made_up(gridood.spec("analogy", budget="smoke", data=name)))
    page, rows = report()
    shown = {"a\\rb", "a\\nb", "caf\\xe9", *AWKWARD[3:]}
    assert {(row["figure"], row["data"]) for row in rows} == {(f"./{n}", n) for n in shown}
    assert len(Path("results.csv").read_bytes().splitlines()) == 1 + len(rows) == 1 + 5 * 6
    assert ("<i>" in page, "&lt;i&gt;" in page) == (False, True)
    assert "data=caf\\xe9 (under-trained): validation 50.0%" in capsys.readouterr().out


@pytest.mark.slow
def test_an_edited_file_of_a_report_is_kept_and_an_unedited_one_is_replaced():
    for seed in range(2):
        store(f"run{seed}", made_up(MINE.replace(seed=seed)))
    report()
    names = ["results.csv", "report.html", "figure-other.png", "figure-other.svg"]
    edited = {name: Path(name).read_bytes() + b"my own note\n" for name in names}
    for name, contents in edited.items():
        Path(name).write_bytes(contents)
    unedited = Path("figure-other.pdf").read_bytes()
    for seed in (2, 3):
        store(f"run{seed}", made_up(MINE.replace(seed=seed), 0.9))
        assert main(["report", "."]) == 0
    assert {name: Path(name).read_bytes() for name in names} == edited
    assert Path("figure-other.pdf").read_bytes() != unedited
    assert "./run3" in Path("results-gridood.csv").read_text()
    assert len(list(Path().glob("*-gridood*"))) == len(names)


def test_writers_that_want_one_name_at_once_each_get_a_whole_file():
    def write(number):
        return write_beside_others(Path(), {"a.html": b"%d" % number * 10**5}, str(number))[
            "a.html"
        ]

    with ThreadPoolExecutor(4) as pool:
        names = list(pool.map(write, range(8)))
    assert [Path(name).read_bytes() for name in names] == [b"%d" % n * 10**5 for n in range(8)]


@pytest.mark.usefixtures("blank_pictures")
def test_no_cell_of_the_csv_is_a_formula_and_numbers_stay_numbers():
    names = ["=1+2", "@SUM(A1)", "+A1", "-A1", " =1"]
    for place, name in enumerate(names):
        spec = MINE.replace(test_data=[f"{name}.csv"], shift="-500" if place else "-500,300")
        result = made_up(spec.replace(test_data=[]))
        scores = [*result.scores, Score(name, None, "accuracy", 0.5)]
        store(f"run{place}", replace(result, config=spec.config, scores=scores))
    rows = report()[1]
    assert {row["split"] for row in rows if not row["k"]} > {f"'{name}" for name in names}
    assert {row["test_data"] for row in rows} == {f"'{name}.csv" for name in names}
    assert {row["shift"] for row in rows} == {"-500", "'-500,300"}


def test_a_letter_that_the_plots_font_lacks_is_drawn_in_another_or_spelt_out():
    # matplotlib's own STIX has the first letter, and few fonts have the others.
    names = ["\N{HIRAGANA LETTER NO} $\\x$", "\U0001b170\U00017000"]
    result = replace(made_up(MINE), bands=[0], band_scores=[2, 1], details={"band_names": names})
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # matplotlib warns of each box that it draws.
        (figure := result.plot()).savefig(io.BytesIO())
        png(draw_overlay(names[0], [Curve(name, (result,)) for name in names]))
    first, second = (label.get_text() for label in figure.axes[0].get_xticklabels())
    assert (first, second in (names[1], ascii(names[1])[1:-1])) == (names[0], True)


def test_a_printed_command_gives_the_shell_the_same_words():
    for name in [*AWKWARD, "=1+2.csv"]:
        command = command_of(MINE.replace(data=name)).replace("gridood", "printf '%s\\0'", 1)
        echoed = subprocess.run(["bash", "-c", command], capture_output=True, check=True).stdout
        words = list(map(os.fsdecode, echoed.split(b"\0")))
        assert (f"--data={name}" if name.startswith("=") else name) in words
