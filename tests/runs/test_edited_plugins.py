"""A run with parts of the user's is known by their code too."""

import json
import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

import gridood
from gridood.cli import main
from gridood.errors import DataWarning
from gridood.report.plans import runs_needed
from gridood.runs import checkpoints
from gridood.runs.registry import load_plugins
from gridood.runs.results import read_result
from gridood.studies.catalogue import all_plans
from gridood.sweeps.local import Processes
from gridood.sweeps.store import read_store

STORED = Path(__file__).parents[1] / "stored/0.2.0"
SOURCE = '''
import functools
import torch
import gridood
from gridood.parts import Attention, Method

FACTOR, OPTIONS, TABLE, NAMES = 2, {"shift": 0}, torch.zeros(3), {"a", "b", "c"}
CACHE, CALLS = {}, 0

def scaled(cells, by=1, more=0):
    global CALLS
    CALLS += 1
    CACHE[len(CACHE)] = len(NAMES)
    return cells * FACTOR * by + OPTIONS["shift"] + TABLE[0] + more

class Scale(Attention):
    @torch.enable_grad()
    def forward(self, context, choices):
        return tuple(scaled(cells, by=1) for cells in (context, choices))

@gridood.register("method", "scaled")
class Scaled(Method):
    """Scale the cells."""
    level: float = 0.5

    def build(self, cells):
        return Scale(cells.width)
'''
TINY = {"budget": "smoke", "steps": 2, "regions": 1, "test_problems": 5, "hidden_size": 4}
FLAGS = [f"--{name}={value}" for name, value in TINY.items()]
RUN = ["run", "analogy", *FLAGS, "--plugin", "mine.py", "--method", "scaled", "--device", "cpu"]
EDIT = ("= 2,", "= 3,")
pytestmark = pytest.mark.usefixtures("registry_restored")


@pytest.fixture(autouse=True)
def _work_beside_the_plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write()


def write(old="", new="", source=SOURCE):
    assert old in source
    Path("mine.py").write_text(source.replace(old, new) if old else source)


def spec(**settings):
    return gridood.spec("analogy", method="scaled", **TINY | settings)


def in_a_notebook(source=SOURCE):
    exec(source, names := {"__name__": "__main__"})
    return names


def run(config, out, **options):
    return gridood.run(config, out, "cpu", progress=False, **options)


def weights(folder):
    return Path(folder, "weights.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        (*EDIT, False),
        ('"shift": 0', '"shift": 1', False),
        ("zeros(3)", "ones(3)", False),
        ('"c"}', '"d"}', False),
        ("* by +", "/ by +", False),
        ("more=0", "more=1", False),
        ("(cells, by=1) for", "(cells, more=1) for", False),
        ("self, context, choices", "self, choices, context", False),
        ("    level:", "    needs_rates = True\n    level:", False),
        ("    def build", "    def __post_init__(self): pass\n    def build", False),
        ("import torch\n", "import torch  # A comment.\n\n\nUNUSED = 1\n", True),
        ("    global CALLS\n", '    """A docstring."""\n    global CALLS\n', True),
        ("Scale the cells.", "Other words.", True),
    ],
)
def test_only_an_edit_that_a_part_can_reach_makes_another_run(old, new, is_same):
    in_a_notebook()
    before = spec()
    assert old in SOURCE
    in_a_notebook(SOURCE.replace(old, new))
    assert (spec() == before) == is_same


@pytest.mark.parametrize("at_the_top", [True, False])
def test_a_file_that_the_plugin_imports_counts_too(at_the_top, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = SOURCE.replace("* FACTOR", "* beside.factor()")
    place = "import torch\n" if at_the_top else "    CALLS += 1\n"
    write(place, place + place[: -len(place.lstrip())] + "import beside\n", source)
    specs = []
    for number in (2, 2, 3):
        Path("beside.py").write_text(f"def factor():\n    return {number}\n")
        Path("mine.py").write_text(Path("mine.py").read_text() + "\n")
        load_plugins("mine.py")
        specs.append(spec())
        del sys.modules["beside"]
    assert specs[0] == specs[1] != specs[2]


def test_an_edited_plugin_is_trained_anew_and_the_old_run_still_loads(capsys):
    assert (main([*RUN, "--out", "old"]), main(RUN)) == (0, 0)
    (first,) = Path("runs").iterdir()
    assert main(RUN) == 0
    assert "already holds this run" in capsys.readouterr().out
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        trained = gridood.load("old").state_dict()

    write(*EDIT)
    assert main([*RUN, "--out", "old"]) == 1
    assert "holds another run (with other code for method scaled)" in capsys.readouterr().err
    assert main(RUN) == 0
    (second,) = {*Path("runs").iterdir()} - {first}
    assert weights("old") == weights(first) != weights(second)
    with pytest.warns(DataWarning, match="trained with other code for method scaled"):
        model = gridood.load("old")
    assert all(map(torch.equal, model.state_dict().values(), trained.values()))
    assert "tested after" in repr(gridood.evaluate(model, out="runs/again"))
    assert len(read_store(Path("runs")).runs) == 3
    assert gridood.spec(config="old", budget="paper").plugin_digest == spec().plugin_digest


def test_an_edited_default_gets_a_folder_of_its_own():
    assert main(RUN) == 0
    write("0.5", "0.25")
    assert main(RUN) == 0
    assert sorted(read_result(f).config["level"] for f in Path("runs").iterdir()) == [0.25, 0.5]


def test_weights_that_an_edit_has_outgrown_are_not_called_damaged():
    assert main([*RUN, "--out", "old"]) == 0
    write("Scale(cells.width)", "Scale(2 * cells.width)")
    with pytest.raises(gridood.RunError, match="other code for method scaled, and its weights"):
        gridood.load("old", plugins="mine.py")


def test_a_checkpoint_is_resumed_only_by_the_code_that_made_it():
    def stop(*_):
        raise InterruptedError

    names = in_a_notebook()
    with pytest.raises(InterruptedError):
        run(config := spec(), "run", callback=stop)
    names["FACTOR"] = 3  # as another cell would, after the spec was made
    with pytest.raises(gridood.RunError, match=r"unfinished run \(with other code for method"):
        run(config, "run")
    names["FACTOR"], notes = 2, []
    gridood.run(spec(), "run", "cpu", progress=lambda *report: notes.extend(report[3:]))
    assert "resumed" in notes


@pytest.mark.slow
def test_a_sweep_in_a_notebook_trains_again_after_an_edit_and_tells_the_versions_apart():
    def sweep():
        vary = {"test_noise": [0, 0.1]}
        return gridood.sweep(spec(), vary, out="sweep", device="cpu", progress=False)

    names = in_a_notebook()
    first = sweep()
    assert sweep().folders == first.folders
    names["OPTIONS"]["shift"] = 1
    second = sweep()
    assert len({weights(f) for found in (first, second) for f in found.folders.values()}) == 2
    labels = set(re.findall(r"plugin_digest=(\w+)", Path("sweep/results.csv").read_text()))
    assert labels == {next(iter(found.results)).plugin_digest for found in (first, second)}


def test_a_figure_is_not_made_of_the_runs_of_the_part_that_a_plugin_replaced():
    def needed():
        return {s for s in runs_needed([all_plans("smoke")["3"]]) if s.method == "none"}

    own = needed()
    run(gridood.spec("analogy", method="none", **TINY), "own")
    replacing = SOURCE.replace('"scaled")', '"none", replace=True)')
    in_a_notebook(replacing)
    first = needed()
    in_a_notebook(replacing.replace(*EDIT))
    assert len(own | first | needed()) == 3 * len(own) > 0
    with pytest.raises(gridood.RunError, match="other code for method none"):
        run(gridood.spec("analogy", method="none", **TINY), "own")


@pytest.mark.slow
def test_a_worker_runs_the_code_that_was_planned_and_no_other():
    load_plugins("mine.py")
    planned = {spec(seed=seed): Path(f"run{seed}") for seed in range(2)}
    assert Processes("cpu", 1).run(planned, lambda *_: None) == []
    write(*EDIT)
    (failure,) = Processes("cpu", 1).run({spec(seed=2): Path("late")}, lambda *_: None)
    assert "is not what it was when the sweep began" in failure
    assert not Path("late").exists()


@pytest.mark.slow
def test_a_script_has_the_digest_of_its_file_as_a_plugin_in_any_process():
    write(source=SOURCE + "print(gridood.spec('analogy', method='scaled').plugin_digest)")
    paths = {"PYTHONPATH": str(Path(gridood.__path__[0]).parent), "PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "mine.py"], env=os.environ | paths)
    load_plugins("mine.py")
    assert printed.decode().strip() == spec().plugin_digest


@pytest.mark.slow
def test_runs_that_recorded_nothing_of_their_code_are_found_resumed_and_say_so(capsys):

    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    shutil.copy(Path(__file__).parents[2] / "examples/noise_plugin.py", ".")
    flags = json.loads(Path("commands.json").read_text())
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        model = gridood.load("finished", plugins="noise_plugin.py")
    assert gridood.evaluate(model).scores == model.result.scores

    assert main([*flags["run"].split(), "--out", "finished"]) == 0
    assert main(flags["sweep"].split()) == 0
    printed = capsys.readouterr().out
    assert "already holds this run" in printed
    assert "1 run(s), 0 to do" in printed
    assert "(1 condition(s), 1 run(s))" in printed
    assert printed.count("recorded nothing of a plugin's code") == 2

    assert "plugin_digest" not in checkpoints.stored_config(Path("unfinished"))
    assert main([*flags["run"].split(), "--out", "unfinished"]) == 0
    assert "resumed" in (said := capsys.readouterr().err)
    assert "records nothing of the code of method noise" in said
