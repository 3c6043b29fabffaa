"""What `gridood run` does with a folder whose run was cut short, and under torchrun."""

import errno
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import gridood
from gridood.cli import main
from gridood.runs import results
from gridood.runs.checkpoints import CHECKPOINT_FILE, Checkpoints
from gridood.tasks import files
from gridood.tasks.analogy import Analogy
from gridood.tasks.problems import TRAIN

TINY = "run analogy --budget smoke --region-size 12 --gate-steps 5 --hidden-size 8 --batch-size 8"
TINY = [*TINY.split(), "--test-problems", "8", "--steps", "40", "--device", "cpu"]
BINDING = ["run", "binding", "--budget", "smoke", "--device", "cpu"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.path.dirname(gridood.__path__[0])}


def outcome(folder):
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}
    del files[results.PLOT_FILE]  # It follows from the result, and is drawn in few tests.
    return {**files, "result.json": {**json.loads(files["result.json"]), "wall_seconds": None}}


def terminate(arguments, folder, step=3):
    """Send the command SIGTERM as it saves this step."""
    save = Checkpoints.save

    def signalling(store, checkpoint):
        save(store, checkpoint)
        if checkpoint.step == step:
            signal.raise_signal(signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoints, "save", signalling)
        assert main([*arguments, "--out", str(folder), "--checkpoint-seconds", "0"]) == 143


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert main([*TINY, "--out", str(folder)]) == 0
    return folder


@pytest.fixture
def stopped(tmp_path, capsys):
    terminate(TINY, tmp_path / "stopped")
    assert capsys.readouterr().err.endswith("the same command resumes\ngridood: terminated\n")
    return tmp_path / "stopped"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_second_signal_skips_the_save_and_leaves_the_last_one(number, monkeypatch, capsys):
    save = Checkpoints.save

    def signalling_twice(store, checkpoint):
        for _ in range(2 if checkpoint.step == 3 else 0):
            signal.raise_signal(number)
        save(store, checkpoint)

    command = [*TINY, "--out", "run", "--checkpoint-seconds", "0"]
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # as in a terminal
    try:
        with monkeypatch.context() as patch:
            patch.setattr(Checkpoints, "save", signalling_twice)
            patch.setattr("gridood._runtime.signals._SECONDS_OF_ONE_REQUEST", 0)
            assert main(command) == 128 + number
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert main(command) == 0
    assert "train 2/40  resumed" in capsys.readouterr().err


@pytest.mark.slow
def test_the_same_command_resumes(stopped, unbroken, capsys):
    assert main([*TINY, "--out", str(stopped)]) == 0
    assert "train 4/40  resumed" in capsys.readouterr().err
    assert outcome(stopped) == outcome(unbroken)


@pytest.mark.slow
def test_a_binding_run_resumes(tmp_path):
    terminate(BINDING, tmp_path / "stopped")
    for name in ("stopped", "unbroken"):
        assert main([*BINDING, "--out", str(tmp_path / name)]) == 0
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "unbroken")


@pytest.mark.slow
def test_a_killed_process_resumes(tmp_path, unbroken, capsys):
    threads = f"import torch; torch.set_num_threads({torch.get_num_threads()})"
    program = f"{threads}; import gridood.cli; gridood.cli.main()"
    command = [sys.executable, "-c", program, *TINY, "--out", tmp_path, "--checkpoint-seconds", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT) as process:
        assert any("validation" in line for line in process.stderr)
        process.kill()
    assert main([*TINY, "--out", str(tmp_path)]) == 0
    assert "chose band" not in capsys.readouterr().err
    assert outcome(tmp_path) == outcome(unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("name", [results.WEIGHTS_FILE, results.RESULT_FILE])
def test_an_end_between_the_last_files_loses_nothing(tmp_path, unbroken, monkeypatch, name):
    rename = Path.replace

    def rename_and_stop(draft, target):
        rename(draft, target)
        if target.name == name:
            raise OSError(errno.EIO, "stopped")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_and_stop)
        assert main([*TINY, "--out", str(tmp_path)]) == 1
    assert main([*TINY, "--out", str(tmp_path)]) == 0
    assert outcome(tmp_path) == outcome(unbroken)


def test_a_write_that_the_disk_refuses_keeps_the_checkpoint(stopped, capsys):
    before = (stopped / CHECKPOINT_FILE).read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        status = main([*TINY, "--out", str(stopped)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert capsys.readouterr().err.endswith(f"cannot write to {stopped}: File too large\n")
    assert [path.read_bytes() for path in stopped.glob("*checkpoint*")] == [before]


@pytest.mark.parametrize(
    ("flags", "kept", "named"),
    [(["--seed", "1"], None, "another, unfinished run (with seed 0)"), ([], -1, "is damaged")],
)
def test_an_unusable_checkpoint_is_kept_until_overwrite(stopped, capsys, flags, kept, named):
    path, command = stopped / CHECKPOINT_FILE, [*TINY, *flags, "--out", str(stopped)]
    path.write_bytes(before := path.read_bytes()[:kept])
    assert main(command) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert (named in message, "--overwrite" in message, path.read_bytes()) == (True, True, before)
    assert main([*command, "--overwrite"]) == 0
    assert not path.exists()


def test_an_unfinished_overwrite_keeps_both_runs(tmp_path, unbroken, capsys):
    folder = shutil.copytree(unbroken, tmp_path / "copy")
    overwrite = [*TINY, "--seed", "1", "--overwrite"]
    terminate(overwrite, folder)
    assert main([*TINY, "--out", str(folder)]) == 0
    assert gridood.load(folder).task.seed == 0
    assert main([*overwrite, "--out", str(folder)]) == 0
    assert "resumed" in capsys.readouterr().err
    assert gridood.load(folder).task.seed == 1


@pytest.mark.parametrize("command", [TINY, BINDING], ids=["relations", "binding"])
def test_overwrite_keeps_an_unfinished_run_until_the_new_one_is_saved(tmp_path, capsys, command):
    terminate(command, tmp_path)
    before = (tmp_path / CHECKPOINT_FILE).read_bytes()
    overwrite = [*command, "--seed", "1", "--overwrite"]
    terminate(overwrite, tmp_path, step=5)
    assert (tmp_path / CHECKPOINT_FILE).read_bytes() == before
    assert main([*overwrite, "--out", str(tmp_path)]) == 0
    assert re.search(r"train 6/\d+  resumed", capsys.readouterr().err)
    assert (results.read_result(tmp_path).seed, list(tmp_path.glob("*checkpoint*"))) == (1, [])


def test_an_overwrite_that_diverges_keeps_the_unfinished_run(stopped):
    before = (stopped / CHECKPOINT_FILE).read_bytes()
    flags = ["--learning-rate", "100", "--weight-decay", "100", "--overwrite"]
    assert main([*TINY, *flags, "--out", str(stopped)]) == 1
    assert [path.read_bytes() for path in stopped.glob("[!.]*")] == [before]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_folder_whose_name_is_not_utf_8_resumes_and_loads(tmp_path, unbroken, capsys):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    terminate(TINY, folder)
    assert main([*TINY, "--out", str(folder)]) == 0
    assert "train 4/40  resumed" in capsys.readouterr().err
    assert outcome(folder) == outcome(unbroken)
    assert main(["run", "--config", str(folder), "--out", str(folder)]) == 0
    assert "caf\\xe9 already holds this run" in capsys.readouterr().out
    assert gridood.evaluate(gridood.load(folder)).scores == results.read_result(unbroken).scores


def test_a_file_of_problems_is_read_once_and_known_by_its_contents(tmp_path, monkeypatch, capsys):
    problems, path = Analogy(0, 12).problems(TRAIN, torch.arange(20)), tmp_path / "own.npz"
    np.savez(path, ABC=problems.context, D_choices=problems.choices, D_correct=problems.correct)
    reads, read = [], files.read_file
    monkeypatch.setattr(files, "read_file", lambda *given: reads.append(1) or read(*given))
    assert main([*TINY, "--data", "own.npz", "--shift", "1e9"]) == 0
    assert reads == [1]
    assert main([*TINY, "--data", "./own.npz", "--shift", "1000000000"]) == 0
    assert "already holds this run" in capsys.readouterr().out
    assert len(list((tmp_path / "runs").iterdir())) == 1


@pytest.mark.slow
def test_torchrun_resumes_a_run_of_one_process_and_reports_once(stopped, unbroken):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--standalone", "--local-addr", "127.0.0.1", "-m", "gridood"]
    done = subprocess.run(
        [*torchrun, *TINY, "--layers", "3", "--tensorboard", "--out", stopped],
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("Bands used"), done.stderr.count("resumed")) == (1, 1)
    assert done.stderr.count("--layers has no effect") == 1
    assert len(list(stopped.rglob("events.*"))) == 1
    shutil.rmtree(stopped / "tensorboard")
    shared, alone = results.read_result(stopped), results.read_result(unbroken)
    assert shared.hardware.startswith("2 ranks")
    assert [v.loss for v in shared.history] == pytest.approx([v.loss for v in alone.history], 1e-5)
    assert outcome(stopped).keys() == outcome(unbroken).keys()
