"""Which cards and variables a job gets."""

import os
import subprocess
from types import SimpleNamespace

import pytest
import submitit
import torch

import gridood
from gridood.errors import RunError, SpecError
from gridood.sweeps import slurm

SPEC = gridood.spec("analogy", budget="smoke")


@pytest.fixture(autouse=True)
def sinfo(monkeypatch):
    for name in list(os.environ):
        if name.startswith("SBATCH_"):
            monkeypatch.delenv(name)
    rows = "plain* (null)\nfast lscratch:800,gpu:h100:8(S:0-1)\nbig gpumem:80\n"
    answer = subprocess.CompletedProcess([], 0, rows, "no answer")
    monkeypatch.setattr(slurm, "_query", lambda *_: answer)
    return answer


@pytest.mark.parametrize(
    ("options", "exported", "device", "gres", "trains_on"),
    [
        ({"gres": "lscratch:10"}, {}, "cuda", "lscratch:10,gpu:1", "cuda"),
        ({"gres_flags": "enforce-binding"}, {}, "cuda", "gpu:1", "cuda"),
        ({"gres": "lscratch:10,gpu:h100:1"}, {}, "auto", "lscratch:10,gpu:h100:1", "cuda"),
        ({"gres": "shard:10"}, {}, "cuda", "shard:10", "cuda"),
        ({"gpus_per_node": "1"}, {}, "auto", None, "cuda"),
        ({"tres_per_task": "gres/gpu=1"}, {}, "auto", None, "cuda"),
        ({"partition": "fast", "gres": "gpu:0"}, {}, "auto", "gpu:0", "cpu"),
        ({"partition": "fast"}, {}, "cpu", None, "cpu"),
        ({"partition": "big"}, {}, "auto", None, "auto"),
        ({}, {"SBATCH_PARTITION": "fast"}, "auto", "gpu:1", "cuda"),
        ({"partition": "plain"}, {"SBATCH_PARTITION": "fast"}, "auto", None, "auto"),
        ({}, {"SBATCH_GRES": "lscratch:10"}, "cuda", "lscratch:10,gpu:1", "cuda"),
        ({}, {"SBATCH_GPUS": "1"}, "auto", None, "cuda"),
    ],
)
def test_a_job_that_asks_for_a_gpu_must_train_on_one(
    monkeypatch, options, exported, device, gres, trains_on
):
    for name, value in exported.items():
        monkeypatch.setenv(name, value)
    found, found_device = slurm.with_gpu_request(options, device)
    assert (found.get("gres"), found_device) == (gres, trains_on)


@pytest.mark.parametrize("options", [{"gres": "gpu:0"}, {"gres": "none"}, {"gpus": "0"}])
def test_cuda_without_a_gpu_is_refused(options):
    with pytest.raises(SpecError, match="ask for no GPU"):
        slurm.with_gpu_request(options, "cuda")


def test_auto_does_not_guess_when_sinfo_fails(sinfo):
    sinfo.returncode = 1
    with pytest.raises(RunError, match=r"\(no answer\): give --device"):
        slurm.with_gpu_request({}, "auto")


@pytest.fixture
def submitted(monkeypatch):
    """The jobs that an executor is given, each with the variables that it would inherit."""
    sent = []

    def submit_array(executor, jobs):
        sent.extend((job, dict(os.environ)) for job in jobs)
        return [SimpleNamespace(done=lambda: True, cancel=lambda: None) for _ in jobs]

    monkeypatch.setattr(submitit.Executor, "submit_array", submit_array)
    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", lambda *_: 2)
    return sent


def test_jobs_inherit_the_users_settings_and_nothing_of_the_callers_job(
    submitted, monkeypatch, tmp_path
):
    kept = {"SLURM_CONF", "SBATCH_ACCOUNT"}
    hidden = {"SLURM_CPU_BIND", "SLURM_MEM_PER_NODE", "SRUN_CPUS_PER_TASK", "WORLD_SIZE"}
    overriding = {"SBATCH_PARTITION", "SBATCH_GRES", "SBATCH_JOB_NAME", "SBATCH_TIMELIMIT"}
    for name in kept | hidden | overriding:
        monkeypatch.setenv(name, "x")
    before = dict(os.environ)
    cluster = slurm.Cluster("slurm", tmp_path, sbatch=["partition=fast"])
    slurm._submit_arrays(cluster, [slurm.Job(SPEC, tmp_path, "auto")])
    ((job, inherited),) = submitted
    assert job.device == "cuda"
    assert inherited.keys() & (kept | hidden | overriding) == kept
    assert dict(os.environ) == before


@pytest.mark.parametrize("cards", [["2", "3"], ["GPU-8932f937", "MIG-c7384736"]])
def test_local_jobs_share_out_the_visible_cards_alone(submitted, monkeypatch, tmp_path, cards):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join([*cards, "-1", "0"]))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "64")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    jobs = 3 * [slurm.Job(SPEC, tmp_path, "auto")]
    slurm._run_locally(slurm.Cluster("local", tmp_path, workers=2), jobs, lambda _: None)
    assert not any("SLURM_CPUS_PER_TASK" in inherited for _, inherited in submitted)

    seen = []
    monkeypatch.delenv("SLURM_CPUS_PER_TASK")
    monkeypatch.setattr(
        slurm,
        "finish_in_sweep",
        lambda _, __, device, ___: seen.append((device, os.environ["CUDA_VISIBLE_DEVICES"])),
    )
    for job, _ in submitted:
        job()
    assert seen == [("cuda", card) for card in [*cards, cards[0]]]


def test_a_job_without_its_gpu_fails(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SpecError):
        slurm.Job(SPEC, tmp_path, "cuda")()
    assert "got 'cuda'" in capsys.readouterr().err
