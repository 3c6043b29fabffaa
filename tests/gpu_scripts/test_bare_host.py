"""scripts/gpu-check on a host that has no network and lacks some packages, with a pretend GPU."""

import importlib.metadata
import os
import signal
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
BROUGHT = ("pydantic", "pydantic_core", "annotated_types", "typing_inspection")
ABSENT = ("clevercsv", *BROUGHT, "nvtx", "submitit")

# The real command, apart from what only a GPU could do: the probe, the build and the full sizes.
GPU_CHECK = f"""
import dataclasses, sys
sys.path.insert(0, {str(ROOT / "scripts/gpu")!r})
import check

PRETEND = '''
import runpy, sys
sys.path += [{str(ROOT / "tests/pretend_gpu")!r}]
from pretend_cuda import pretend_gpu
main = runpy.run_path(sys.argv[1])["main"]
main.__globals__["LEAST_ACCURACY"] = 0
with pretend_gpu():
    sys.exit(main(*sys.argv[2:]))
'''
BRIEF = "--budget=smoke --gate-steps=13 --steps=13 --batch-size=8 --regions=1".split()
changes = {{
    "build": lambda command: ["true"],
    "kernels": lambda command: [*command, "cpu"],
    "analogy": lambda command: [command[0], "-c", PRETEND, *command[1:], *BRIEF],
    "op-tests": lambda command: [*command, "-m", "not cuda", "-k", "test_empty_tensors", "-n", "0"],
    "bench": lambda command: [*command[:-2], "--list"],
    "selection": lambda command: [*command[:-2], "--list"],
    "times": lambda command: [*command, "--device=cpu", "--count=4", "--size=8"],
    "memcheck": lambda command: ["sh", "-c", "kill -KILL $PPID"],
}}
planned = check.plan
check.plan = lambda *arguments: [
    dataclasses.replace(step, commands=list(map(changes.get(step.name, list), step.commands)))
    for step in planned(*arguments)
]
check.nvidia.find = lambda tool: tool
check.DESCRIBE_GPU = "print('pretend GPU'); print('9.0')"
sys.exit(check.main())
"""


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """An environment with links to all our packages but the absent ones."""
    folder = tmp_path_factory.mktemp("host")
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(ABSENT):
            (site / entry.name).symlink_to(entry)
    return folder / "bin/python"


def make_wheels(folder):
    folder.mkdir()
    for package in map(importlib.metadata.distribution, BROUGHT):
        tag = package.read_text("WHEEL").partition("Tag: ")[2].split()[0]
        name = f"{package.name.replace('-', '_')}-{package.version}-{tag}.whl"
        with zipfile.ZipFile(folder / name, "w") as wheel:
            for file in package.files:
                if file.suffix != ".pyc":
                    wheel.write(file.locate(), file)
    return folder


def gpu_check(python, folder, *flags):
    """The exit status, the report, and the archive's files by name."""
    environment = os.environ | {"OUT": str(folder / "out")}
    done = subprocess.run([python, "-c", GPU_CHECK, *flags], env=environment, cwd=folder)
    (kept,) = (folder / "out").iterdir()
    assert sorted(file.name for file in kept.iterdir()) == ["logs.tar.gz", "report.md"]
    with tarfile.open(kept / "logs.tar.gz") as archive:
        files = {Path(m.name).name: archive.extractfile(m).read() for m in archive if m.isfile()}
    return done.returncode, (kept / "report.md").read_text(), files


def test_with_wheels_the_main_job_trains(bare_python, tmp_path):
    wheels = make_wheels(tmp_path / "wheels")
    status, report, files = gpu_check(bare_python, tmp_path, "--only=analogy", f"--wheels={wheels}")
    assert (status, "| analogy | passed |" in report) == (0, True), report
    assert b'"hardware": "pretend GPU"' in files["analogy.json"]


def test_without_them_the_kernels_are_still_checked_and_a_kill_loses_nothing(bare_python, tmp_path):
    steps = "kernels", "analogy", "op-tests", "bench", "times", "selection", "memcheck", "ncu"
    status, report, files = gpu_check(bare_python, tmp_path, "--only", *steps)
    assert status == -signal.SIGKILL
    assert "| kernels | passed |" in report
    assert "| analogy | not run | 0 | missing Python packages, which --wheels can" in report
    assert "| ncu | not run | 0 | the check was cut off first |" in report
    assert b" passed" in files["op-tests.log"]
    assert b"ERROR collecting" not in files["op-tests.log"]
    assert "| times | passed |" in report
    assert b"gated_logdet to gates" in files["bench.log"]
    assert b"rerank: " in files["selection.log"]


@pytest.mark.parametrize("name", [None, "pydantic-2.0-cp27-cp27m-win32.whl"])
def test_wheels_that_cannot_serve_are_refused_at_once(tmp_path, name):
    if name:
        (tmp_path / name).touch()
    done = subprocess.run(
        [sys.executable, "-c", GPU_CHECK, f"--wheels={tmp_path}"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert ("not a supported wheel" if name else "holds none") in done.stderr
