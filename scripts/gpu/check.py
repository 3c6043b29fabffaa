"""Build gridood offline, run everything that needs a GPU, and write one report.

Exit status: 0 if every step passed, 1 if one failed, or else 3 if one could not run, or else 4 if a
speed target was missed.
"""

import argparse
import dataclasses
import importlib.util
import math
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nvidia
from steps import FAILED, MISSED, NOT_RUN, PASSED, Outcome, Step, run_step

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
INCOMPLETE, TOO_SLOW = 3, 4
AGREES = "every kernel agrees with the reference"
# Each step's share of the time limit, in order. A step may also use what those before left over.
SECONDS = {"build": 130, "kernels": 25, "analogy": 35, "tests": 110, "paper": 100, "bench": 80}
SECONDS |= {"memcheck": 30, "racecheck": 30, "ncu": 30}
FULL_BENCH_SECONDS = 1800
RUN_PACKAGES = ("filelock", "numpy", "pydantic", "rich", "safetensors")
OPTIONAL_STEPS = list(SECONDS)[1:]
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
    return f"missing Python packages: {', '.join(absent)}" if absent else None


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


def plan(folder: Path, site: Path, full_bench: bool, architectures: str = "") -> list[Step]:
    """The build for these cards alone, then the checks from the most important on."""
    python = sys.executable
    offline = ["--no-build-isolation", "--no-index", "--no-deps"]
    build = Step(
        "build",
        [[python, "-m", "pip", "install", *offline, "--target", str(site), str(ROOT)]],
        SECONDS["build"],
        obstacle=lacking("setuptools"),
        environment={"GRIDOOD_CUDA": "1", "TORCH_CUDA_ARCH_LIST": architectures},
    )
    every_kernel = [python, str(HERE / "every_kernel.py")]
    # A file that cannot be imported fails the step, but does not keep the others from running.
    pytest = [python, "-m", "pytest", str(ROOT / "tests"), "--continue-on-collection-errors"]
    # -v names each test as it ends, which is all that is left if time runs out.
    pytest += ["-m", "cuda", "-v", "--tb=short", *([] if lacking("xdist") else ["-n", "4"])]
    paper = [python, str(ROOT / "bench/paper_run.py"), "--precision", "float32", "--limit", "92"]
    bench = [python, str(ROOT / "bench/run.py"), "--device", "cuda", "--out", str(folder / "bench")]
    selection = [python, str(ROOT / "bench/selection.py"), "--device", "cuda", "--rounds", "5"]
    selection += ["--out", str(folder / "selection.json")]
    workloads = [python, str(HERE / "workloads.py"), "all", "--small", "--repeat", "1"]
    report = folder / "kernels.ncu-rep"
    ncu = nvidia.ncu_profile(report, workloads, after_warm_up=True, launches=130, sections="basic")
    analogy = [python, str(HERE / "main_job.py")]

    def sanitizer(check: str, all_clear: str) -> Step:
        calls = [nvidia.sanitize(check, every_kernel)]
        step = tool_step(check, "compute-sanitizer", calls, [AGREES, all_clear])
        # torch's cache would put many tensors in one allocation, and hide an overrun.
        return dataclasses.replace(step, environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})

    checks = [
        Step("kernels", [every_kernel], SECONDS["kernels"], proof=[AGREES]),
        Step(
            "analogy",
            [[*analogy, str(folder / "analogy.json")]],
            SECONDS["analogy"],
            obstacle=lacking(*RUN_PACKAGES),
            proof=["worst region"],
        ),
        Step(
            "tests",
            [[*pytest, "-p", "no:cacheprovider"]],
            SECONDS["tests"],
            obstacle=lacking("pytest", "hypothesis"),
            proof=[r"\d+ passed"],
            environment={"GRIDOOD_REQUIRE_CUDA": "1"},
        ),
        Step(
            "paper",
            [paper],
            SECONDS["paper"],
            obstacle=lacking(*RUN_PACKAGES, "matplotlib", "tyro"),
            proof=["the target is met"],
            miss="float32.*the target is missed",
        ),
        Step(
            "bench",
            [selection, bench if full_bench else [*bench, "--quick", "--rounds", "5"]],
            FULL_BENCH_SECONDS if full_bench else SECONDS["bench"],
            obstacle=lacking("matplotlib"),
            proof=["every target is met"],
            miss=r"\d+ of \d+ targets are missed",
        ),
        sanitizer("memcheck", "ERROR SUMMARY: 0 errors"),
        sanitizer("racecheck", "RACECHECK SUMMARY: 0 hazards"),
        tool_step("ncu", "ncu", [ncu, nvidia.ncu_summary(report)], ["logdet_fused", "Duration"]),
    ]
    path = {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}
    return [build, *(dataclasses.replace(s, environment={**s.environment, **path}) for s in checks)]


def run_plan(steps: list[Step], folder: Path, scratch: Path, seconds: float) -> list[Outcome]:
    """Share `seconds` among the steps, so that a step that hangs takes no time from later ones.

    Steps run in `scratch`, because in the repository the sources would shadow the build.
    """
    deadline, scale = time.monotonic(), seconds / sum(step.seconds for step in steps)
    outcomes: list[Outcome] = []
    for step in steps:
        deadline += scale * step.seconds
        if outcomes and outcomes[0].status != PASSED:
            step = dataclasses.replace(step, obstacle="there is no build")
        print(f"{step.name} ...", end=" ", flush=True)
        outcomes.append(run_step(step, folder, scratch, deadline))
        print(outcomes[-1].status, flush=True)
    return outcomes


def table(outcomes: list[Outcome]) -> str:
    rows = [f"| {o.name} | {o.status} | {o.seconds:.0f} | {o.note} |" for o in outcomes]
    return "\n".join(["| step | result | seconds | note |", "| --- | --- | ---: | --- |", *rows])


def report_text(machine: str, outcomes: list[Outcome]) -> str:
    parts = ["# GPU check", f"{machine}; Python {platform.python_version()}", table(outcomes)]
    for outcome in outcomes:
        if lines := outcome.output.strip().splitlines():
            tail = "\n".join(f"    {line}" for line in lines[-80:])
            parts += [f"## {outcome.name}", f"The end of `{outcome.name}.log`:", tail]
    return "\n\n".join(parts) + "\n"


def exit_status(outcomes: list[Outcome]) -> int:
    statuses = {outcome.status for outcome in outcomes}
    by_gravity = {FAILED: 1, NOT_RUN: INCOMPLETE, MISSED: TOO_SLOW}
    return next((code for status, code in by_gravity.items() if status in statuses), 0)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=OPTIONAL_STEPS, help="after the build")
    parser.add_argument(
        "--minutes", type=float, help="for all steps together: 9.5, or 38 with --full-bench"
    )
    parser.add_argument("--full-bench", action="store_true", help="every size, and compiled peers")
    args = parser.parse_args()
    if args.minutes is not None and not 0 < args.minutes < math.inf:
        parser.error(f"--minutes must be above 0, got {args.minutes}")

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
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        steps = plan(folder, Path(scratch) / "site", args.full_bench, architectures)
        seconds = 60 * args.minutes if args.minutes else sum(step.seconds for step in steps)
        steps = [step for step in steps if step.name in ["build", *(args.only or OPTIONAL_STEPS)]]
        outcomes = run_plan(steps, folder, Path(scratch), seconds)
    (folder / "report.md").write_text(report_text(machine, outcomes))
    print(f"\n{machine}\n\n{table(outcomes)}\n\nWrote {folder / 'report.md'}")
    return exit_status(outcomes)


if __name__ == "__main__":
    sys.exit(main())
