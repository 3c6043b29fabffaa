import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

import gridood
from gridood import ops
from gridood.cli import main
from gridood.runs import results
from gridood.runs.folder import default_folder
from gridood.studies.relations.evaluation import evaluate
from gridood.tasks.problems import Split

TINY = ["run", "analogy", "--budget", "smoke", "--region-size", "20", "--gate-steps", "5"]
TINY += ["--steps", "4", "--test-problems", "50", "--device", "cpu"]
HUGE = "--layers 64 --hidden-size 4096 --heads 64 --head-size 512 --mlp-size 16384"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    assert main([*TINY, "--out", str(folder)]) == 0
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_a_run_writes_its_result_weights_and_plot(finished):
    files = contents(finished)
    assert set(files) == {"result.json", "weights.safetensors", "plot.png"}
    assert files["plot.png"].startswith(b"\x89PNG")
    result = json.loads(files["result.json"])
    assert (result["format"], result["seed"], len(result["band_scores"])) == (1, 0, 9)
    # A flag wins over the budget, and the budget over the defaults.
    assert (result["config"]["steps"], result["config"]["hidden_size"]) == (4, 32)
    regions = [(name, k) for name in ("translation", "scale") for k in range(1, 10)]
    found = [(score["split"], score["k"]) for score in result["scores"]]
    assert found == [("train", None), ("validation", None), *regions]
    assert (
        evaluate(gridood.load(finished), Split("scale", 9), 50).overall
        == result["scores"][-1]["value"]
    )


def test_the_same_command_twice_trains_once(tmp_path, capsys):
    assert main(TINY) == 0
    first = capsys.readouterr()
    assert "train 4/4  loss" in first.err
    assert "\x1b" not in first.err + first.out
    assert main([*TINY, "--layers", "3", "--shift", ""]) == 0
    second = capsys.readouterr()
    assert "already holds this run" in second.out
    assert second.out.splitlines()[1:] == first.out.splitlines()[1:]
    (warning,) = second.err.splitlines()
    assert warning.startswith("gridood: warning: --layers has no effect in this run")
    (folder,) = (tmp_path / "runs").iterdir()
    assert f"{results.read_result(folder).scores[-1].value:.2%}" in second.out


def test_other_settings_get_another_default_folder():
    specs = [{}, {"seed": 1}, {"method": "none"}, {"steps": 5}, {"steps": 6}]
    folders = [default_folder(gridood.spec("analogy", **spec)) for spec in specs]
    assert len(set(folders)) == len(specs)
    assert str(folders[0]) == "runs/analogy-dpp-quick-seed0"


def test_another_run_is_left_alone(finished, refusal):
    before = contents(finished)
    assert "another run (with seed 0)" in refusal(*TINY, "--seed", 1, "--out", finished)
    assert contents(finished) == before


@pytest.mark.slow
def test_overwrite_replaces_a_run(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "copy")
    assert main([*TINY, "--seed", "1", "--out", str(folder), "--overwrite"]) == 0
    assert gridood.load(folder).task.seed == 1


@pytest.mark.parametrize("name", ["result.json", "weights.safetensors", "plot.png"])
def test_someone_elses_file_is_left_alone(tmp_path, refusal, name):
    (tmp_path / name).write_text("mine")
    assert name in refusal(*TINY, "--out", tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_damaged_run_is_not_shown_as_finished(finished, tmp_path, refusal):
    folder = shutil.copytree(finished, tmp_path / "copy")
    (folder / "weights.safetensors").unlink()
    assert "lost its weights" in refusal(*TINY, "--out", folder)


def test_an_unusable_folder_is_refused_before_training(tmp_path, refusal):
    (tmp_path / "file").touch()
    assert "not a folder" in refusal(*TINY, "--out", "file")
    assert "cannot write to file/below" in refusal(*TINY, "--out", "file/below")
    with results.claim_folder(tmp_path / "busy"):
        assert "in use" in refusal(*TINY, "--out", "busy", "--overwrite")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("rnu", "rnu"),
        ("run", "Missing from gridood run: {analogy,arithmetic,rotation,raven,binding"),
        ("run analogies", "task: expected analogy or arithmetic or rotation or raven or binding"),
        ("run analogy --sed 1", "--sed"),
        ("run analogy --seed", "--seed"),
        ("run analogy --seed x", "--seed"),
        ("run analogy --seed -1", "--seed: expected a value from 0"),
        ("run analogy --budget slow", "--budget: expected smoke or quick or paper"),
        ("run analogy --method dp", "--method: expected dpp or "),
        ("run analogy --learning-rate nan", "--learning-rate"),
        ("run analogy --region-size 2e9", "to 1073741824, got 2000000000"),
        ("run analogy --batch-size 1000000", "--batch-size: expected at most 18724"),
        ("run analogy --device cuda:99", "--device"),
        ("run analogy --checkpoint-seconds nan", "--checkpoint-seconds"),
        ("run analogy --hidden 8", "gridood: Unrecognized options: --hidden (see --help)"),
        ("run analogy --data-sha256 0", "Unrecognized options: --data-sha256"),
        ("run binding --method dpp", "for task binding: --method"),
        ("run analogy --steps 1.5", "--steps: expected a whole number"),
        ("run analogy --layers 0", "--layers: expected a value from 1"),
        ("run analogy --out=", "--out: expected the name of a folder"),
        ("run analogy --config=", "--config: expected the name of a file"),
        ("run analogy --plugin absent.py", "--plugin: expected a Python file"),
        (f"run analogy --reasoner transformer {HUGE}", "at most 2^33 weights, not 4.3e+10"),
        ("evaluate", "Missing from gridood evaluate"),
        ("doctor --verbose", "--verbose"),
    ],
)
def test_a_wrong_flag_gets_one_line_and_writes_nothing(tmp_path, refusal, arguments, named):
    message = refusal(*arguments.split())
    assert named in message
    assert not list(tmp_path.iterdir())


def test_doctor_gives_every_backend_and_its_reason(capsys):
    assert main(["doctor"]) == 0
    rows = [line.split(maxsplit=3) for line in capsys.readouterr().out.splitlines()]
    assert rows[-len(ops.backends()) :] == [
        [b.op, b.device, b.name, b.reason] for b in ops.backends()
    ]


@pytest.mark.slow
def test_ctrl_c_saves_exits_cleanly_and_keeps_the_old_run(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "copy")
    flags = ["--steps", "100000", "--out", str(folder), "--overwrite"]
    with subprocess.Popen(
        [sys.executable, "-m", "gridood", *TINY, *flags],
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": os.path.dirname(gridood.__path__[0])},
        # A shell starts background jobs with SIGINT ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any("validation" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert rest.endswith("gridood: interrupted\n")
    assert "Traceback" not in rest
    assert "saved; the same command resumes" in rest
    (folder / "checkpoint.safetensors").unlink()
    assert contents(folder) == contents(finished)


@pytest.mark.slow
def test_every_foil_policy_fits_a_terminal_and_sizes_take_exponents(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    flags = ["--foils", "all", "--spread", "1e9", "--space-size", "2e3", "--shift=-5,1e6"]
    assert main([*TINY, *flags, "--regions", "2", "--out", "far"]) == 0
    printed = capsys.readouterr().out
    # Each table has the relation foils' scores, and their blind baseline.
    assert (printed.count(", by foils"), printed.count("relation"), "…" in printed) == (3, 6, False)
    assert gridood.load("far").task.regions.spread == 10**9
    assert main([*TINY, "--spread", "1.5"]) == 2
    assert "expected a whole number" in capsys.readouterr().err


def test_a_result_that_is_nested_without_end_is_one_line(tmp_path, refusal):
    (tmp_path / "result.json").write_text("[" * 100_000)
    for command in ((*TINY, "--out", "."), ("run", "--config", "."), ("evaluate", ".")):
        assert "result.json is damaged" in refusal(*command)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "too_fast"),
    [
        (TINY, "--learning-rate 100 --weight-decay 100 --steps 20"),
        (
            ["run", "binding", "--budget", "smoke", "--rule", "backprop", "--device", "cpu"],
            "--learning-rate 1000",
        ),
    ],
    ids=["relations", "binding"],
)
@pytest.mark.draws
def test_after_a_divergence_the_advised_rate_works_in_the_same_folder(
    tmp_path, capsys, command, too_fast
):
    command = [*command, "--out", "."]
    assert main([*command, *too_fast.split()]) == 1
    assert capsys.readouterr().err.endswith("try a lower learning rate\n")
    assert results.read_result(tmp_path).diverged_step > 0
    assert contents(tmp_path)["plot.png"].startswith(b"\x89PNG")
    assert main(command) == 0
    scored = contents(tmp_path)
    assert results.read_result(tmp_path).scores
    assert main([*command, *too_fast.split(), "--overwrite"]) == 1
    assert contents(tmp_path) == scored


def test_evaluate_saves_new_scores_of_the_same_weights(finished, tmp_path, capsys, refusal):
    before = contents(finished)
    assert main(["evaluate", "--shift", "-1e9", str(finished), "--regions=2", "--out", "far"]) == 0
    far = results.read_result(tmp_path / "far")
    assert far.scores == gridood.evaluate(finished, shift=-(10**9), regions=2).scores
    assert [score.k for score in far.by_split()["translation"]] == [1, 2]
    printed = capsys.readouterr().out
    assert f"{far.scores[-1].value:.2%}" in printed
    assert "The regions are placed by --shift -1e9." in printed
    assert contents(tmp_path / "far")["weights.safetensors"] == before["weights.safetensors"]
    assert "--steps cannot change after training" in refusal("evaluate", finished, "--steps", 9)
    assert "another run" in refusal("evaluate", finished, "--regions", 2, "--out", finished)
    assert contents(finished) == before
