"""scripts/profile: for real under torch.profiler, and with stand-ins for NVIDIA's profilers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/profile"

# Records its arguments, and writes the report that they name.
STAND_IN = """
import json, os, pathlib, sys
arguments = sys.argv[1:]
with open("calls.jsonl", "a") as calls:
    print(json.dumps([os.environ.get("GRIDOOD_PROFILE"), *arguments]), file=calls)
for before, argument in zip(["", *arguments], arguments):
    if before == "--export" or argument.startswith("--output="):
        if not os.environ.get("WRITE_NOTHING"):
            pathlib.Path(argument.removeprefix("--output=").replace("%%", "%")).touch()
print("a summary")
"""


@pytest.fixture
def profile(tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in "nsys", "ncu":
        (tools / name).write_text(f"#!{sys.executable}{STAND_IN}")
        (tools / name).chmod(0o755)

    def run(*arguments, **variables):
        path = f"{tools}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PYTHON": sys.executable, "PATH": path} | variables
        return subprocess.run(
            [SCRIPT, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def calls(folder):
    return [json.loads(line) for line in (folder / "calls.jsonl").read_text().splitlines()]


@pytest.mark.slow
def test_torch_profile_names_every_op(profile, tmp_path):
    names = ["grid_code", "grid_code_backward", "gated_logdet", "block_logdet", "greedy_map"]
    names += ["grid_tokens", "lstm_step", "lstm_step_backward", "kwta_settle", "leabra_update"]
    names += ["rotary", "rotary_backward"]
    result = profile("--tool", "torch", "--out", "out", "op", "all", "--count=2", "--size=8")
    assert result.returncode == 0, result.stderr
    events = json.loads((tmp_path / "out/trace.json").read_text())["traceEvents"]
    assert {event["name"] for event in events if event.get("cat") == "user_annotation"} >= {*names}
    assert "grid_code" in (tmp_path / "out/summary.txt").read_text()


@pytest.mark.slow
def test_a_script_gets_its_arguments_as_text_and_its_failure_shows(profile, tmp_path):
    (tmp_path / "my script.py").write_text("import sys; print(sys.argv[1:]); sys.exit(4)")
    arguments = ["--out", "$(touch made); *"]
    result = profile("--tool", "torch", "my script.py", *arguments)
    assert str(arguments) in result.stdout
    assert not (tmp_path / "made").exists()
    assert result.returncode != 0
    assert "status 4" in result.stderr


def test_nsys_traces_a_whole_command_with_ranges_on(profile, tmp_path):
    result = profile("--tool", "nsys", "--out", "100%h", "gridood", "doctor")
    assert result.returncode == 0, result.stderr
    first, second = calls(tmp_path)
    assert first[:3] == ["1", "profile", "--trace=cuda,nvtx"]
    assert first[-5].endswith("100%%h/timeline.nsys-rep")
    assert first[-4:] == [sys.executable, "-m", "gridood", "doctor"]
    assert not any("capture-range" in argument for argument in first)
    assert second[1] == "stats"
    assert (tmp_path / "100%h/summary.txt").read_text() == "a summary\n"


def test_ncu_leaves_the_clocks_alone_and_skips_the_warm_up(profile, tmp_path):
    assert profile("--tool", "ncu", "--out", "out", "op", "grid_code").returncode == 0
    command = " ".join(calls(tmp_path)[0])
    assert "--clock-control none" in command
    assert "--profile-from-start off" in command

    again = profile("--tool", "ncu", "--out", "out", "op", "grid_code")
    assert again.returncode != 0
    assert "already holds a profile" in again.stderr


def test_a_profiler_that_writes_nothing_is_a_failure(profile):
    result = profile("--tool", "ncu", "op", "grid_code", WRITE_NOTHING="1")
    assert result.returncode != 0
    assert "ncu wrote no report" in result.stderr


def test_an_unknown_target_gets_one_line(profile):
    result = profile("--tool", "torch", "grid_code")
    assert result.returncode != 0
    assert result.stderr.splitlines() == [
        "scripts/profile: expected op, gridood or a Python script, got 'grid_code'"
    ]
