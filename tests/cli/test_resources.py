"""The commands on a machine that is short of cores or memory."""

import os
import re
import subprocess
import sys

import numpy
import pytest
import torch

from gridood import ops
from gridood._runtime import openmp
from gridood.cli import main
from gridood.runs import runner

GNU_DEFAULT = "300000"


def spin_count(*arguments, **settings):
    """As GNU's OpenMP runtime reports it when torch loads it. The program is stopped there."""
    inherited = {k: v for k, v in os.environ.items() if k not in openmp.WAIT_SETTINGS}
    environment = inherited | settings | {"OMP_DISPLAY_ENV": "VERBOSE"}
    with subprocess.Popen(
        [sys.executable, *arguments], env=environment, stderr=subprocess.PIPE, text=True
    ) as child:
        found = next(filter(None, (re.search(r"SPINCOUNT = '(\d+)'", s) for s in child.stderr)))
        child.kill()
    return found[1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="torch has another OpenMP runtime here")
def test_only_our_commands_wait_passively_and_the_user_has_the_last_word():
    assert spin_count("-m", "gridood", "doctor") == "1000"
    assert spin_count("-m", "gridood", "doctor", GOMP_SPINCOUNT="7") == "7"
    assert int(spin_count("-m", "gridood", "doctor", OMP_WAIT_POLICY="ACTIVE")) > 10**9
    assert spin_count("-c", "import gridood.cli, gridood.ops") == GNU_DEFAULT


def test_workers_inherit_the_setting_and_a_calling_program_keeps_its_own(monkeypatch):
    for name in openmp.WAIT_SETTINGS:
        monkeypatch.delenv(name, raising=False)
    before = dict(os.environ)
    with openmp.passive_waiting():
        assert subprocess.check_output(["printenv", "OMP_WAIT_POLICY"]) == b"PASSIVE\n"
    assert dict(os.environ) == before


def full_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nGPU 0 has...")


def too_many_picks():
    ops.greedy_map(torch.ones(()).expand(10**7, 10**7), 1)


@pytest.mark.parametrize(
    ("allocate", "arguments", "size", "flag"),
    [
        (lambda: torch.empty(2**50), "analogy", f"{2**52} bytes", "--phase-count"),
        (lambda: numpy.empty(2**50), "binding", "8.00 PiB", "--grid-size"),
        (full_gpu, "analogy --reasoner transformer", "2.00 GiB", "--mlp-size"),
        (too_many_picks, "analogy --method none --code one-hot", "a float32", "--region-size"),
    ],
)
def test_running_out_of_memory_is_one_line_with_the_size_flags(
    allocate, arguments, size, flag, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(runner, "execute", lambda *_, **__: allocate())
    assert main(["run", *arguments.split(), "--budget", "smoke", "--out", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"gridood: out of memory for {size}")
    assert {"--batch-size", "--hidden-size", flag} <= set(re.findall(r"--[a-z-]+", line))
    assert ("--layers" in line, "--phase-count" in line) == (
        "transformer" in arguments,
        "analogy" in arguments and "one-hot" not in arguments,
    )
