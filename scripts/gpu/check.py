"""Build gridood offline, run everything that needs a GPU, and write a report and an archive.

Exit status: 0 if every step passed, 1 if one failed, or else 3 if one could not run, or else 4 if a
speed target was missed.
"""

import argparse
import dataclasses
import importlib.util
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import nvidia
import report
from steps import FAILED, MISSED, NOT_RUN, PASSED, Outcome, Step, run_step

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
INCOMPLETE, TOO_SLOW = 3, 4
AGREES = "every kernel agrees with the reference"
# Each step's share of the time limit, in order. A step may also use what those before left over.
SECONDS = {"build": 90, "kernels": 20, "analogy": 30, "op-tests": 75, "run-tests": 65, "bench": 45}
SECONDS |= {"times": 10, "selection": 20, "training": 30, "paper": 95}
SECONDS |= {"memcheck": 30, "racecheck": 30, "ncu": 30}
FULL_BENCH_SECONDS = 1800
RUN_PACKAGES = ("filelock", "matplotlib", "numpy", "pandas", "pydantic", "rich", "safetensors")
TEST_PACKAGES = ("pytest", "hypothesis", "numpy")
LIBRARY_TESTS = ("ops", "codes", "dpp")
# Other test files are not even imported, as some need packages that a GPU host may lack.
MAY_USE_CUDA = re.compile(r"mark\.cuda|def test_\w+\([^)]*backend\b")
OPTIONAL_STEPS = list(SECONDS)[1:]
OFFLINE_PIP = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
# In a process of its own, so that this one holds no memory on the GPU.
DESCRIBE_GPU = """
import sys, torch
if not torch.cuda.is_available():
    sys.exit(f"torch {torch.__version__} finds no GPU")
card = torch.cuda.get_device_properties(0)
print(f"{card.name}, sm_{card.major}{card.minor}, {card.multi_processor_count} multiprocessors, "
      f"{card.total_memory / 2**30:.0f} GiB; torch {torch.__version__}, CUDA {torch.version.cuda}")
cards = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
print(";".join(f"{major}.{minor}" for major, minor in sorted(cards) if major >= 8))
"""


def lacking(*packages: str) -> str | None:
    absent = [name for name in packages if importlib.util.find_spec(name) is None]
    return (
        f"missing Python packages, which --wheels can bring: {', '.join(absent)}"
        if absent
        else None
    )


def install_wheels(wheels: list[Path], site: Path) -> str | None:
    """Into `site`, where this process and every step find them. Returns pip's complaint, if any."""
    command = [*OFFLINE_PIP, "--no-compile", "--target", str(site), *map(str, wheels)]
    done = subprocess.run(command, capture_output=True, text=True)
    sys.path.insert(0, str(site))
    return done.stderr.strip() if done.returncode else None


def tool_step(name: str, tool: str, calls: list[list[str]], proof: list[str]) -> Step:
    path = nvidia.find(tool)
    return Step(
        name,
        [[path or tool, *arguments] for arguments in calls],
        SECONDS[name],
        obstacle=None if path else f"{tool} is not installed",
        proof=proof,
        refusals=nvidia.REFUSALS,
    )


def pytest_step(name: str, arguments: list[str], packages: tuple[str, ...]) -> Step:
    # A file that cannot be imported fails the step, but does not keep the others from running.
    pytest = [sys.executable, "-m", "pytest", *arguments, "--continue-on-collection-errors"]
    # -v names each test as it ends, which is all that is left if time runs out.
    pytest += ["-m", "cuda", "-v", "--tb=short", "-p", "no:cacheprovider"]
    if not lacking("xdist"):
        pytest += ["-n", "auto", "--maxprocesses", "8", "--dist", "worksteal"]
    return Step(
        name,
        [pytest],
        SECONDS[name],
        obstacle=lacking(*packages),
        proof=[r"\d+ passed"],
        environment={"GRIDOOD_REQUIRE_CUDA": "1"},
    )


def bench_step(name: str, commands: list[list[str]], packages: tuple[str, ...], full: bool) -> Step:
    return Step(
        name,
        commands,
        FULL_BENCH_SECONDS / 2 if full else SECONDS[name],
        obstacle=lacking(*packages),
        proof=["every target is met"],
        miss=r"\d+ of \d+ targets are missed",
    )


def plan(logs: Path, site: Path, full_bench: bool, architectures: str = "") -> list[Step]:
    """The build for these cards alone, then the checks from the most important on."""
    python = sys.executable
    build = Step(
        "build",
        [[*OFFLINE_PIP, "--no-build-isolation", "--upgrade", "--target", str(site), str(ROOT)]],
        SECONDS["build"],
        obstacle=lacking("setuptools"),
        environment={"GRIDOOD_CUDA": "1", "TORCH_CUDA_ARCH_LIST": architectures},
    )
    every_kernel = [python, str(HERE / "every_kernel.py")]
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    tests = [file for file in files if MAY_USE_CUDA.search(file.read_text("utf-8"))]
    op_tests = [str(file) for file in tests if file.parent.name in LIBRARY_TESTS]
    run_tests = [str(file) for file in tests if file.parent.name not in LIBRARY_TESTS]

    def bench(name: str, out: str, *flags: str) -> list[str]:
        script = [python, str(ROOT / "bench/run.py"), name]
        return [*script, "--out", str(logs / out), *flags, "--device", "cuda"]

    sizes = [] if full_bench else ["--quick", "--rounds", "5"]
    ops = bench("ops", "ops", *sizes, "--skip", "LSTM")
    training = bench("ops", "training", *sizes, "--only", "LSTM")
    selection = bench("selection", "selection", "--rounds", "5")
    paper = bench("paper-run", "paper", "--only", "float32")
    workloads = [python, str(HERE / "workloads.py"), "all"]
    once = [*workloads, "--small", "--repeat", "1"]
    profile = logs / "kernels.ncu-rep"
    ncu = nvidia.ncu_profile(profile, once, after_warm_up=True, launches=130, sections="basic")

    def sanitizer(check: str, all_clear: str) -> Step:
        calls = [nvidia.sanitize(check, every_kernel)]
        step = tool_step(check, "compute-sanitizer", calls, [AGREES, all_clear])
        # torch's cache would put many tensors in one allocation, and hide an overrun.
        return dataclasses.replace(step, environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})

    checks = [
        Step("kernels", [every_kernel], SECONDS["kernels"], proof=[AGREES]),
        Step(
            "analogy",
            [[python, str(HERE / "main_job.py"), str(logs / "analogy.json")]],
            SECONDS["analogy"],
            obstacle=lacking(*RUN_PACKAGES),
            proof=["worst region"],
        ),
        pytest_step("op-tests", op_tests, TEST_PACKAGES),
        pytest_step(
            "run-tests", run_tests, (*TEST_PACKAGES, *RUN_PACKAGES, "clevercsv", "pyarrow")
        ),
        bench_step("bench", [ops], ("matplotlib", "numpy"), full_bench),
        Step("times", [[*workloads, "--time"]], SECONDS["times"], proof=["leabra_update: .* µs"]),
        bench_step("selection", [selection], ("numpy",), False),
        bench_step("training", [training], RUN_PACKAGES, full_bench),
        bench_step("paper", [paper], RUN_PACKAGES, False),
        sanitizer("memcheck", "ERROR SUMMARY: 0 errors"),
        sanitizer("racecheck", "RACECHECK SUMMARY: 0 hazards"),
        tool_step("ncu", "ncu", [ncu, nvidia.ncu_summary(profile)], ["logdet_fused", "Duration"]),
    ]
    path = {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}
    return [dataclasses.replace(s, environment=s.environment | path) for s in (build, *checks)]


def run_plan(
    steps: list[Step],
    logs: Path,
    scratch: Path,
    seconds: float,
    record: Callable[[list[Outcome]], None],
) -> list[Outcome]:
    """Share `seconds` among the steps, so that a step that hangs takes no time from later ones.

    `record` is given every step's outcome so far, before each step and at the end. Steps run in
    `scratch`, because in the repository the sources would shadow the build.
    """
    deadline, scale = time.monotonic(), seconds / sum(step.seconds for step in steps)
    outcomes = [Outcome(step.name, NOT_RUN, "the check was cut off first") for step in steps]
    for place, step in enumerate(steps):
        record(outcomes)
        deadline += scale * step.seconds
        if place and outcomes[0].status != PASSED:
            step = dataclasses.replace(step, obstacle="there is no build")
        print(f"{step.name} ...", end=" ", flush=True)
        outcomes[place] = run_step(step, logs, scratch, deadline)
        print(outcomes[place].status, flush=True)
    record(outcomes)
    return outcomes


def exit_status(outcomes: list[Outcome]) -> int:
    statuses = {outcome.status for outcome in outcomes}
    by_gravity = {FAILED: 1, NOT_RUN: INCOMPLETE, MISSED: TOO_SLOW}
    return next((code for status, code in by_gravity.items() if status in statuses), 0)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=OPTIONAL_STEPS, help="after the build")
    parser.add_argument(
        "--wheels", type=Path, metavar="DIR", help="wheels of packages that this machine lacks"
    )
    parser.add_argument(
        "--minutes", type=float, help="for the whole command: 9.5, or 38 with --full-bench"
    )
    parser.add_argument("--full-bench", action="store_true", help="every size, and compiled peers")
    return parser


def main() -> int:
    started, parser = time.monotonic(), make_parser()
    args = parser.parse_args()
    if args.minutes is not None and not 0 < args.minutes < math.inf:
        parser.error(f"--minutes must be above 0, got {args.minutes}")
    wheels = sorted(args.wheels.resolve().glob("*.whl")) if args.wheels else []
    if args.wheels and not wheels:
        parser.error(f"--wheels must be a folder of .whl files, and {args.wheels} holds none")

    gpu = subprocess.run([sys.executable, "-c", DESCRIBE_GPU], capture_output=True, text=True)
    if gpu.returncode != 0:
        reason = (gpu.stderr.strip().splitlines() or ["torch crashed"])[-1]
        print(
            f"scripts/gpu-check needs a GPU, and checked nothing: {reason} ({sys.executable}).\n"
            "`pytest -m emulator` runs the CUDA kernels on the CPU.",
            file=sys.stderr,
        )
        return INCOMPLETE

    machine, architectures = gpu.stdout.splitlines()[-2:]
    parent = Path(os.environ.get("OUT") or ROOT / "reports").resolve()
    folder = parent / time.strftime("gpu-check-%Y%m%d-%H%M%S")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        logs, site = scratch / "logs", scratch / "site"
        if wheels and (complaint := install_wheels(wheels, site)):
            parser.error(f"the wheels in {args.wheels} cannot be installed here:\n{complaint}")
        logs.mkdir()
        folder.mkdir(parents=True)
        steps = plan(logs, site, args.full_bench, architectures)
        seconds = 60 * args.minutes if args.minutes else sum(step.seconds for step in steps)
        seconds -= time.monotonic() - started  # A first `import torch` can take half a minute.
        steps = [step for step in steps if step.name in ["build", *(args.only or OPTIONAL_STEPS)]]
        outcomes = run_plan(
            steps, logs, scratch, seconds, lambda found: report.write(folder, logs, machine, found)
        )
    print(f"\n{machine}\n\n{report.table(outcomes)}\n\nWrote {folder / report.REPORT}")
    return exit_status(outcomes)


if __name__ == "__main__":
    # An exception, unlike the default action, also stops the step that holds the GPU.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
