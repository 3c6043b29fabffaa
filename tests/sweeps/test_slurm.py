import os
import shlex
import signal
import sys

import pytest
import submitit
import torch

import gridood
from gridood._runtime.progress import silent
from gridood.cli import main
from gridood.runs import results
from gridood.runs.checkpoints import CHECKPOINT_FILE
from gridood.sweeps import slurm
from gridood.sweeps.slurm import Cluster

TINY = gridood.spec("analogy", budget="smoke", region_size=10, gate_steps=5, test_problems=5)


@pytest.mark.slow
def test_a_preempted_job_is_requeued_and_a_failed_one_stops_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(gridood.__path__[0]))
    threads = torch.get_num_threads()

    class Preempted(slurm.Job):
        """Gets the signals of a pre-emption at its first validation."""

        def __call__(self):
            torch.set_num_threads(threads)
            log = slurm._log

            def signalling(stage, done, total, note=""):
                log(stage, done, total, note)
                if done == 10 and "validation" in note:
                    signal.raise_signal(signal.SIGTERM)
                    signal.raise_signal(signal.SIGUSR2)

            slurm._log = signalling
            super().__call__()

    submit = submitit.LocalExecutor.submit_array
    monkeypatch.setattr(
        submitit.LocalExecutor,
        "submit_array",
        lambda executor, jobs: submit(executor, [Preempted(**vars(job)) for job in jobs]),
    )
    damaged, healthy = tmp_path / "damaged", tmp_path / "healthy"
    damaged.mkdir()
    (damaged / CHECKPOINT_FILE).write_text("mine")
    folders = {TINY.replace(seed=1): damaged, TINY: healthy}
    (failure,) = Cluster("local", tmp_path, "cpu").run(folders, silent)

    assert f"{damaged / CHECKPOINT_FILE} is damaged" in failure
    logs = "".join(path.read_text() for path in tmp_path.glob("jobs/*_log.out"))
    assert (logs.count("Requeued job"), logs.count("resumed")) == (1, 1)
    found, (_, expected) = results.read_result(healthy), gridood.run(TINY, device="cpu")
    assert (found.history, found.scores) == (expected.history, expected.scores)


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """A folder with stand-ins for Slurm's commands. Its queue empties on being looked at."""
    folder = tmp_path / "bin"
    folder.mkdir()
    bodies = {
        "sbatch": 'cp "$1" script; echo Submitted batch job 7',
        "squeue": "echo >>looks; cat queue; : >queue",
        "sinfo": "echo 'plain* (null)'; echo 'fast gpu:h100:8'",
        "srun": "",
    }
    for name, body in bodies.items():
        (folder / name).write_text(f"#!/bin/sh\ncd {shlex.quote(str(folder))}\n{body}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setitem(slurm._SECONDS_BETWEEN_LOOKS, "slurm", 0)
    monkeypatch.setattr(submitit.SlurmJob.watcher, "register_job", lambda _: None)
    monkeypatch.setattr("gridood.studies.report.make_report", lambda *_: None)
    monkeypatch.setattr("gridood.cli.reproduce.print_report", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    return folder


def reproduce(*flags):
    return main(["reproduce", "4", "--budget", "smoke", "--cluster", "slurm", *flags])


@pytest.mark.parametrize(("partition", "gpu"), [("plain", False), ("fast", True)])
def test_the_runs_become_one_array_and_text_stays_text(commands, capsys, partition, gpu):
    text = "it's $(touch ran); `id` #"
    options = [f"partition={partition}", f"comment={text}", "exclusive"]
    assert reproduce("--out", text, "--workers", "1", "--sbatch", *options) == 1
    assert capsys.readouterr().err.count("the job was ended from outside") == 2
    *lines, last = (commands / "script").read_text().splitlines()
    directives = {shlex.split(line)[1] for line in lines if line.startswith("#SBATCH")}
    assert {"--array=0-1%1", "--requeue", "--time=240", *(f"--{o}" for o in options)} <= directives
    assert ("--gres=gpu:1" in directives) == gpu
    assert shlex.split(last)[-1] == str(commands.parent.resolve() / text / "jobs")


def test_a_sweep_goes_to_slurm_in_the_same_way(commands, capsys):
    flags = "analogy --vary hidden-size=8,16,32 --seeds 2 --out grid --cluster slurm --workers 4"
    assert main(["sweep", *flags.split(), "--sbatch", "partition=fast"]) == 1
    assert "6 run(s) failed" in capsys.readouterr().err  # since this sbatch starts nothing
    assert {"--array=0-5%4", "--gres=gpu:1"} <= {*(commands / "script").read_text().split()}


def test_jobs_that_are_still_queued_are_waited_for(commands, capsys):
    (commands / "queue").write_text("6_1\n")
    reproduce()
    printed = capsys.readouterr().err
    assert printed.index("submitted earlier") < printed.index("submitted 2 job(s)")
    assert (commands / "looks").read_text().count("\n") == 3


def test_a_refusal_by_slurm_is_passed_on(commands, capsys):
    (commands / "sbatch").write_text("#!/bin/sh\necho invalid partition >&2; exit 1\n")
    assert reproduce() == 1
    assert capsys.readouterr().err.endswith("gridood: Slurm refused the jobs: invalid partition\n")


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--sbatch", "comment=a\ntouch ran"], "--sbatch: expected name=value"),
        (["--sbatch", "a b=c"], "--sbatch: expected name=value"),
        (["--sbatch", "job-name=mine"], "does not set itself"),
        (["--out", "a\ntouch ran"], "--out: expected a path without"),
        (["--out", "100%j"], "--out: expected a path without"),
        (["--minutes", "1"], "--minutes"),
        (["--device", "cuda:0"], "--device"),
        (["--cluster", "pbs"], "--cluster: expected slurm or local"),
    ],
)
def test_a_wrong_request_submits_and_writes_nothing(commands, capsys, flags, named):
    assert reproduce(*flags) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert named in message
    assert list(commands.parent.iterdir()) == [commands]


def test_what_is_missing_is_named(commands, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert reproduce() == 1
    assert "needs Slurm's sbatch" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "submitit", None)
    assert reproduce() == 1
    assert "needs submitit" in capsys.readouterr().err
