"""scripts/gpu-check, as far as it goes without a GPU: above all, nothing unproven passes."""

import dataclasses
import importlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"
AGREES = "every kernel agrees with the reference"
CLEAN = "========= ERROR SUMMARY: 0 errors"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS / "gpu")
    return importlib.import_module


@pytest.fixture
def check(load):
    return load("check")


@pytest.fixture
def memcheck(check, tmp_path, monkeypatch):
    """Run the planned step with the given Python as its compute-sanitizer, or with none."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))

    def run(source, seconds=60):
        if source is not None:
            (tmp_path / "compute-sanitizer").write_text(f"#!{sys.executable}\n{source}")
            (tmp_path / "compute-sanitizer").chmod(0o755)
        step = next(s for s in check.plan(tmp_path, tmp_path, False) if s.name == "memcheck")
        return check.run_step(step, tmp_path, tmp_path, time.monotonic() + seconds)

    return run


@pytest.mark.parametrize(
    ("source", "status", "note", "exit_status"),
    [
        (f"print('{AGREES}', '{CLEAN}')", "passed", "", 0),
        (f"print('{AGREES}', 'ERROR SUMMARY: 2 errors'); exit(1)", "FAILED", "exit status 1", 1),
        (f"print('{AGREES}')", "FAILED", "lacks `ERROR SUMMARY", 1),
        (f"print('{CLEAN}')", "FAILED", "lacks `every kernel", 1),
        (f"print('Device not supported', '{AGREES}', '{CLEAN}')", "not run", "refused", 3),
        (None, "not run", "compute-sanitizer is not installed", 3),
    ],
    ids=["clean", "errors", "silent tool", "silent program", "refusal", "missing"],
)
def test_a_tool_passes_only_with_proof(check, memcheck, source, status, note, exit_status):
    outcome = memcheck(source)
    assert outcome.status == status
    assert note in outcome.note
    assert check.exit_status([outcome]) == exit_status
    assert f"| memcheck | {status} |" in check.report.text("a card", [outcome])


def test_the_time_limit_holds(memcheck):
    outcome = memcheck("import time; time.sleep(60)", seconds=0.3)
    assert (outcome.status, outcome.note) == ("FAILED", "ran out of time")
    assert outcome.seconds < 30
    assert memcheck("", seconds=0).status == "not run"


def test_nothing_runs_after_a_failed_build(check, tmp_path):
    build, *rest = check.plan(tmp_path, tmp_path, False)
    build = dataclasses.replace(build, commands=[["false"]], obstacle=None)
    outcomes = check.run_plan([build, *rest], tmp_path, tmp_path, 60, print)
    assert [outcome.status for outcome in outcomes] == ["FAILED", *["not run"] * len(rest)]


def planned(check, folder, name):
    return next(step for step in check.plan(folder, folder, False, "9.0") if step.name == name)


def test_the_plan_fits_its_time_and_starts_with_the_main_job(check, tmp_path):
    steps = check.plan(tmp_path, tmp_path, False, "8.9")
    assert [step.name for step in steps] == ["build", *check.OPTIONAL_STEPS]
    assert check.OPTIONAL_STEPS[:2] == ["kernels", "analogy"]
    assert sum(step.seconds for step in steps) == 9.5 * 60
    assert steps[0].environment["TORCH_CUDA_ARCH_LIST"] == "8.9"


@pytest.mark.slow
def test_a_step_that_hangs_leaves_the_next_its_share(check, tmp_path):
    commands = {"build": ["true"], "hangs": ["sleep", "60"], "next": ["true"]}
    steps = [check.Step(name, [command], 100) for name, command in commands.items()]
    outcomes = check.run_plan(steps, tmp_path, tmp_path, 1.5, print)
    assert [outcome.status for outcome in outcomes] == ["passed", "FAILED", "passed"]


@pytest.mark.parametrize(
    ("name", "script", "status", "exit_status"),
    [
        ("bench", "echo every target is met", "passed", 0),
        ("bench", "echo 2 of 30 targets are missed", "target missed", 4),
        ("bench", "echo 2 of 30 targets are missed; exit 1", "FAILED", 1),
        ("bench", "echo", "FAILED", 1),
        ("paper", "echo 1 of 1 targets are missed", "target missed", 4),
        ("paper", "echo every target is met", "passed", 0),
    ],
)
def test_a_missed_target_is_no_fault(check, tmp_path, name, script, status, exit_status):
    step = dataclasses.replace(planned(check, tmp_path, name), commands=[["sh", "-c", script]])
    outcome = check.run_step(step, tmp_path, tmp_path, time.monotonic() + 60)
    assert (outcome.status, check.exit_status([outcome])) == (status, exit_status)


@pytest.mark.slow
def test_every_cuda_test_is_reached(check, tmp_path):
    steps = [planned(check, tmp_path, name) for name in ("op-tests", "run-tests")]
    listing = ["--collect-only", "--verbosity=-1", "-n", "0"]
    commands = [(tmp_path, step.commands[0]) for step in steps]
    commands.append((check.ROOT, [sys.executable, "-m", "pytest", "-m", "cuda"]))
    processes = [
        subprocess.Popen(
            [*command, *listing],
            cwd=folder,
            env=os.environ | steps[0].environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        for folder, command in commands
    ]
    of_ops, of_runs, marked = (
        re.findall(r"\w+\.py::.*", each.communicate()[0]) for each in processes
    )
    assert [each.returncode for each in processes] == [0, 0, 0]
    assert sorted(of_ops + of_runs) == sorted(marked)
    assert {"test_graphs.py", "test_ranks.py"} <= {name.partition("::")[0] for name in of_runs}


def test_the_profilers_see_every_kernel_and_into_graphs(check, load, tmp_path):
    nvidia = load("nvidia")
    sources = "".join(file.read_text() for file in (check.ROOT / "csrc").glob("*/*.cu*"))
    names = re.findall(r'\blaunch\(\s*"(\w+)"', sources)
    assert "greedy_map_spread" in names
    assert [n for n in names if not re.match(nvidia.OUR_KERNELS.removeprefix("regex:"), n)] == []
    assert "--cuda-graph-trace=node" in nvidia.nsys_profile(tmp_path, [], after_warm_up=False)
    assert "--graph-profiling node" in " ".join(planned(check, tmp_path, "ncu").commands[0])


@pytest.mark.slow
def test_without_a_gpu_it_says_so(tmp_path):
    variables = {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": "", "OUT": str(tmp_path)}
    result = subprocess.run(
        [SCRIPTS / "gpu-check"], env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 3
    assert "needs a GPU, and checked nothing" in result.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_the_kernel_check_passes_on_native_kernels(load, native_backend, capsys):
    load("every_kernel").main(native_backend.device.type)
    assert AGREES in capsys.readouterr().out


def test_the_kernel_check_notices_a_wrong_result(load, monkeypatch):
    every_kernel = load("every_kernel")
    right = every_kernel.ops.gated_logdet
    monkeypatch.setattr(every_kernel.ops, "gated_logdet", lambda *args: 1.001 * right(*args))
    with pytest.raises(SystemExit, match=r"gated_logdet.* is off by 0.001"):
        every_kernel.main("cpu")
