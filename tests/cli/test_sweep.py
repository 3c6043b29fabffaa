import csv
import os
import re
import shlex
import subprocess
import sys
from concurrent import futures
from pathlib import Path
from statistics import fmean

import pytest

import gridood
from gridood._runtime.progress import silent
from gridood.cli import main
from gridood.cli.spec_flags import parse_run, run_parser
from gridood.parts import Method
from gridood.runs.folder import sweep_folder
from gridood.runs.spec import resolve
from gridood.sweeps import local
from gridood.sweeps.launch import unfinished
from gridood.sweeps.store import read_store

ROOT = Path(__file__).parents[2]
SMALL = {"budget": "smoke", "region_size": 8, "steps": 2, "regions": 2, "test_problems": 16}
FLAGS = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in SMALL.items())


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(gridood.__path__[0]))


@pytest.fixture
def _without_workers(monkeypatch):
    monkeypatch.setattr(local.Processes, "run", local.ThisProcess.run)


def sweep(flags):
    return main(["sweep", "--out", "grid", "--device", "cpu", *shlex.split(flags)])


def planned(flags, capsys):
    """The specs of the commands that a dry run prints, and its notes."""
    assert sweep(f"{flags} --dry-run") == 0
    printed = capsys.readouterr()
    assert not Path("grid").exists()
    lines = [shlex.split(line.partition("gridood run")[2]) for line in printed.out.splitlines()[1:]]
    return [resolve(parse_run(run_parser("run", ""), words)[1]) for words in lines], printed.err


def table():
    with open("grid/results.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
@pytest.mark.usefixtures("_without_workers")
def test_a_sweep_runs_its_grid_once_and_a_larger_one_adds_to_it(capsys):
    fixed = f"analogy {FLAGS} --method none"
    assert sweep(f"{fixed} --vary hidden-size=4,8 --seeds 2") == 0
    assert "2 condition(s) with 2 seed(s): 4 run(s), 4 to do" in capsys.readouterr().out
    spec = gridood.spec("analogy", **SMALL, method="none", hidden_size=8, seed=1)
    rows = [row for row in table() if (row["hidden_size"], row["seed"]) == ("8", "1")]
    alone = gridood.run(spec, device="cpu")[1]
    assert [float(row["value"]) for row in rows] == [score.value for score in alone.scores]

    assert sweep(f"{fixed} --vary hidden-size=8,6") == 0
    assert "2 run(s), 1 to do" in capsys.readouterr().out
    written = {path: path.read_bytes() for path in Path("grid").glob("[rf]*.*")}
    assert {path.name for path in written} == {
        "report.html",
        "results.csv",
        *(f"figure-sweep{n}.{s}" for n in ("", "-by-hidden-size") for s in ("png", "svg", "pdf")),
    }
    assert [*dict.fromkeys(row["hidden_size"] for row in table())] == ["4", "8", "6"]
    assert main(["report", "grid"]) == 0
    assert {path: path.read_bytes() for path in written} == written


@pytest.mark.usefixtures("_without_workers")
def test_a_run_that_diverges_is_a_finding(capsys):
    small = "--budget smoke --hidden-size 12 --agent-locations 20 --test-items 8 --rule backprop"
    assert sweep(f"binding {small} --weight-decay 1 --vary learning-rate=0.1,1000") == 0
    assert "learning_rate=1000.0: 1 diverged" in capsys.readouterr().out
    assert [r["metric"] for r in table() if r["learning_rate"] == "1000.0"] == ["diverged by step"]


@pytest.mark.slow
@pytest.mark.usefixtures("_without_workers")
def test_a_sweep_over_noise_plots_scores_against_it_and_says_whose_each_note_is(monkeypatch):
    figures = {}
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig",
        lambda f, *_, **__: figures.update({f.get_suptitle(): f}),
    )
    # This run does not record its noise of 0.
    assert sweep(f"analogy {FLAGS} --method none") == 0
    assert sweep(f"analogy {FLAGS} --vary method=none,l1 --vary test-noise=0.4,0,0.1") == 0

    runs, figure = read_store(Path("grid")).runs, figures["Sweep: analogy against test_noise"]
    panel, (legend,) = figure.axes[1], figure.legends
    assert panel.get_title() == "translation"
    assert [text.get_text() for text in legend.texts] == [
        "method=none",
        "method=l1",
        "under-trained",
    ]
    for method, bars in zip(("none", "l1"), panel.containers, strict=True):
        assert list(bars[0].get_xdata()) == [0, 0.1, 0.4]
        specs = (
            gridood.spec("analogy", **SMALL, method=method, test_noise=n) for n in (0, 0.1, 0.4)
        )
        means = [fmean(s.value for s in runs[spec].by_split()["translation"]) for spec in specs]
        assert list(bars[0].get_ydata()) == pytest.approx(means)
    assert not any("against method" in title for title in figures)

    opening, _, section = Path("grid/report.html").read_text().partition("<section")
    assert "damaged" not in opening
    assert re.findall(
        "<p>(.*?): every score is of damaged", section.rpartition("</figure>")[2]
    ) == [
        "For test_noise=0.4",
        "For test_noise=0.1",
    ]


def test_a_run_that_shares_a_training_is_estimated_by_its_tests_alone(monkeypatch):
    def estimate(self, spec, device, trains=True):
        return 100 if trains else 3

    def seconds():
        with futures.ThreadPoolExecutor(1) as pool:
            folders = unfinished(Path("grid"), specs, read_store(Path("grid")))
            return local._Sweep(folders, 1, pool.submit, None).estimate(silent)

    monkeypatch.setattr("gridood.studies.relations.study.Relations.estimate_seconds", estimate)
    monkeypatch.setitem(local._worker, "device", "cpu")
    specs = [
        gridood.spec("analogy", **SMALL, method="none", seed=seed, test_noise=noise)
        for seed in (0, 1)
        for noise in (0, 0.1)
    ]
    assert seconds() == [100, 3, 100, 3]
    gridood.run(specs[0], sweep_folder(Path("grid"), specs[0]), "cpu", progress=False)
    assert seconds() == [3, 100, 3]


def test_each_part_brings_its_defaults(capsys):
    specs, _ = planned("analogy --vary reasoner=lstm,transformer,linear --method none", capsys)
    names = ("lstm", "transformer", "linear")
    assert specs == [gridood.spec("analogy", reasoner=name, method="none") for name in names]


def test_seeds_count_up_and_a_varied_setting_overrides_the_config(capsys):
    Path("mine.toml").write_text('task = "arithmetic"\nsteps = 7\nhidden-size = 5\nseed = 3')
    specs, _ = planned("--config mine.toml --vary steps=1e1,20 --seeds 2", capsys)
    assert [(s.seed, s.steps) for s in specs] == [(3, 10), (3, 20), (4, 10), (4, 20)]
    assert {(s.task, s.hidden_size) for s in specs} == {("arithmetic", 5)}


def test_values_with_commas_are_quoted(capsys):
    axes = """--vary 'shift="-500,300",-900' --vary standardize=true,false"""
    found = [(spec.shift, spec.standardize) for spec in planned(f"analogy {axes}", capsys)[0]]
    assert found == [(shift, on) for shift in ("-500,300", "-900") for on in (True, False)]


def test_conditions_that_are_one_run_and_idle_settings_are_pointed_out(capsys):
    flags = "analogy --vary method=dpp,l1 --vary penalty-weight=1,2 --layers 3 --top-bands 2"
    specs, notes = planned(flags, capsys)
    assert [spec.method for spec in specs] == ["dpp", "l1", "l1"]
    assert notes.splitlines() == [
        "gridood: warning: --layers has no effect in any condition of this sweep, and is left out",
        "gridood: method=dpp, penalty_weight=2 is the same run as method=dpp, penalty_weight=1, "
        "so it is run once",
    ]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--vary layers=1,2", "that the parts of some condition use, got 'layers'"),
        ("--vary hidden-size=8,0", "got 0 (with hidden_size=0)"),
        ("--vary top-bands=1,5 --vary band-count=9,3", "(with top_bands=5, band_count=3)"),
        ("--vary precision=float32,tf32", "(with precision=tf32)"),
        ("--vary method=dpp,nope", "got 'nope'"),
        ("--vary hiden-size=8", "hiden-size"),
        ("--vary steps", "NAME=VALUE,VALUE"),
        ("--vary 'shift=\"1,2'", "double quotes"),
        ("--vary steps=1 --vary steps=2", "each setting once"),
        ("--vary steps=1,2 --steps 3", "not also given a fixed value"),
        ("--vary seed=1,2", "--seeds"),
        ("--seeds 0", "--seeds"),
        ("--seed 4294967295 --seeds 2", "--seed"),
        ("--out ''", "--out: expected the name of a folder"),
    ],
)
def test_a_wrong_sweep_gets_one_line_before_anything_runs(tmp_path, capsys, flags, named):
    assert sweep(f"analogy {flags}") == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert named in message
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.usefixtures("registry_restored")
@pytest.mark.parametrize(("where", "levels"), [("--workers 1", "0,5"), ("--cluster local", "5")])
def test_an_outside_part_is_swept_in_other_processes(where, levels):
    plugin = shlex.quote(str(ROOT / "examples/noise_plugin.py"))
    flags = f"analogy {FLAGS} --plugin {plugin} --method noise --vary noise-level={levels}"
    assert sweep(f"{flags} {where}") == 0
    assert {float(row["noise_level"]) for row in table()} == {*map(float, levels.split(","))}
    for spec, folder in read_store(Path("grid")).folders.items():
        assert gridood.load(folder).network.attention.level == spec.noise_level


@pytest.mark.slow
def test_a_script_can_sweep_without_a_main_guard():
    call = f"gridood.sweep('analogy', {{'method': ['none']}}, out='grid', device='cpu', **{SMALL})"
    Path("mine.py").write_text(f"import gridood\nprint({call})")
    done = subprocess.run([sys.executable, "mine.py"], capture_output=True, text=True, check=True)
    assert done.stdout.startswith("<sweep with 1 of 1 runs finished, ")
    assert done.stdout.endswith("reported in grid/report.html>\n")
    assert done.stdout.count("\n") == 1


@pytest.mark.slow
@pytest.mark.usefixtures("registry_restored")
def test_a_part_that_no_worker_can_import_is_swept_in_this_process():
    @gridood.register("method", "mine")
    class Mine(Method):
        value: int = 0

        def build(self, cells):
            if self.value == 13:
                assert cells.code.frequencies.is_meta, "unlucky"
            return super().build(cells)

    spec, options = gridood.spec("analogy", **SMALL, method="mine"), {"out": "grid"}
    dry = gridood.sweep(spec, {"value": range(2)}, **options, dry_run=True)
    assert (dry.results, Path("grid").exists()) == ({}, False)
    found = gridood.sweep(spec, {"value": range(2)}, **options, device="cpu")
    assert found.folders == dry.folders
    assert found.to_frame().groupby("setting_value").size().to_dict() == {0: 6, 1: 6}
    assert {row["setting_value"] for row in table()} == {"0", "1"}

    with pytest.raises(gridood.RunError, match=r"(?s)1 run\(s\) failed.*unlucky"):
        gridood.sweep(spec, {"value": [13, 2]}, **options, device="cpu")
    assert "1 more condition(s) without a result" in Path("grid/report.html").read_text()
    with pytest.raises(gridood.RunError, match="method mine is defined where a worker cannot"):
        gridood.sweep(spec, **options, workers=2)
    with pytest.raises(gridood.SpecError, match="a list of values for method"):
        gridood.sweep("analogy", {"method": "dpp"}, **options)
