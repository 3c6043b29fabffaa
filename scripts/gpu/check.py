"""Build gridood offline, run everything that needs a GPU, and write one report.

Exit status: 0 if every step passed, 1 if one failed, 3 if none failed but one could not run.
"""

import argparse
import dataclasses
import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nvidia
from steps import FAILED, NOT_RUN, PASSED, Outcome, Step, run_step

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
INCOMPLETE = 3
AGREES = "every kernel agrees with the reference"
WORKLOADS = ["grid_code", "grid_code_backward", "gated_logdet", "block_logdet", "greedy_map"]
WORKLOADS += ["kwta_settle", "leabra_update"]
GPU_TESTS = ["ops", "test_codes.py", "tasks", "training/test_run.py", "binding/test_rules.py"]
OPTIONAL_STEPS = ["kernels", "tests", "memcheck", "racecheck", "bench", "ncu", "analogy"]
# In a process of its own, so that this one holds no memory on the GPU.
DESCRIBE_GPU = """
import sys, torch
if not torch.cuda.is_available():
    sys.exit(f"torch {torch.__version__} finds no GPU")
card = torch.cuda.get_device_properties(0)
print(f"{card.name}, sm_{card.major}{card.minor}, {card.multi_processor_count} multiprocessors, "
      f"{card.total_memory / 2**30:.0f} GiB; torch {torch.__version__}, CUDA {torch.version.cuda}")
"""


def lacking(*packages: str) -> str | None:
    absent = [name for name in packages if importlib.util.find_spec(name) is None]
    return f"missing Python packages: {', '.join(absent)}" if absent else None


def tool_step(name: str, tool: str, calls: list[list[str]], proof: list[str]) -> Step:
    path = nvidia.find(tool)
    return Step(
        name,
        [[path or tool, *arguments] for arguments in calls],
        seconds=90,
        obstacle=None if path else f"{tool} is not installed",
        proof=proof,
        refusals=nvidia.REFUSALS,
    )


def plan(folder: Path, site: Path, full_bench: bool) -> list[Step]:
    """The build, then the checks from the most important on, since time may run out."""
    python = sys.executable
    offline = ["--no-build-isolation", "--no-index", "--no-deps"]
    build = Step(
        "build",
        [[python, "-m", "pip", "install", *offline, "--target", str(site), str(ROOT)]],
        seconds=300,
        obstacle=lacking("setuptools"),
        environment={"GRIDOOD_CUDA": "1"},
    )
    every_kernel = [python, str(HERE / "every_kernel.py")]
    # Named one by one, since other test files need packages that the ops do not. -v names each
    # test as it ends, which is all that is left if time runs out.
    pytest = [python, "-m", "pytest", *(str(ROOT / "tests" / name) for name in GPU_TESTS)]
    pytest += ["-m", "cuda", "-v", "--tb=short", *([] if lacking("xdist") else ["-n", "4"])]
    bench = [python, str(ROOT / "bench/run.py"), "--device", "cuda", "--out", str(folder / "bench")]
    workloads = [python, str(HERE / "workloads.py"), *WORKLOADS, "--repeat", "1"]
    report = folder / "kernels.ncu-rep"
    ncu = nvidia.ncu_profile(report, workloads, after_warm_up=True, launches=60, sections="basic")
    analogy = [python, str(HERE / "main_job.py")]

    def sanitizer(check: str, all_clear: str) -> Step:
        calls = [nvidia.sanitize(check, every_kernel)]
        step = tool_step(check, "compute-sanitizer", calls, [AGREES, all_clear])
        # torch's cache would put many tensors in one allocation, and hide an overrun.
        return dataclasses.replace(step, environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})

    checks = [
        Step("kernels", [every_kernel], seconds=60, proof=[AGREES]),
        Step(
            "tests",
            [[*pytest, "-p", "no:cacheprovider"]],
            seconds=240,
            obstacle=lacking("pytest", "hypothesis"),
            proof=[r"\d+ passed"],
            environment={"GRIDOOD_REQUIRE_CUDA": "1"},
        ),
        sanitizer("memcheck", "ERROR SUMMARY: 0 errors"),
        sanitizer("racecheck", "RACECHECK SUMMARY: 0 hazards"),
        Step(
            "bench",
            [bench if full_bench else [*bench, "--quick"]],
            1800 if full_bench else 180,
            proof=["every target is met"],
        ),
        tool_step("ncu", "ncu", [ncu, nvidia.ncu_summary(report)], ["logdet_fused", "Duration"]),
        Step(
            "analogy",
            [[*analogy, str(folder / "analogy.json")]],
            seconds=180,
            obstacle=lacking("numpy"),
        ),
    ]
    path = {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}
    return [build, *(dataclasses.replace(s, environment={**s.environment, **path}) for s in checks)]


def run_plan(steps: list[Step], folder: Path, scratch: Path, seconds: float) -> list[Outcome]:
    """Steps run in `scratch`, because in the repository the sources would shadow the build."""
    deadline = time.monotonic() + seconds
    outcomes: list[Outcome] = []
    for step in steps:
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
    return 1 if FAILED in statuses else INCOMPLETE if NOT_RUN in statuses else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=OPTIONAL_STEPS, help="after the build")
    parser.add_argument("--minutes", type=float, default=9.5, help="for all steps together")
    parser.add_argument("--full-bench", action="store_true", help="every size; raise --minutes")
    args = parser.parse_args()

    gpu = subprocess.run([sys.executable, "-c", DESCRIBE_GPU], capture_output=True, text=True)
    if gpu.returncode != 0:
        reason = (gpu.stderr.strip().splitlines() or ["torch crashed"])[-1]
        print(
            f"scripts/gpu-check needs a GPU, and checked nothing: {reason} ({sys.executable}).\n"
            "`pytest -m emulator` runs the CUDA kernels on the CPU.",
            file=sys.stderr,
        )
        return INCOMPLETE

    parent = Path(os.environ.get("OUT") or ROOT / "reports").resolve()
    folder = parent / time.strftime("gpu-check-%Y%m%d-%H%M%S")
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        steps = plan(folder, Path(scratch) / "site", args.full_bench)
        steps = [step for step in steps if step.name in ["build", *(args.only or OPTIONAL_STEPS)]]
        outcomes = run_plan(steps, folder, Path(scratch), 60 * args.minutes)
    (folder / "report.md").write_text(report_text(gpu.stdout.strip(), outcomes))
    print(f"\n{gpu.stdout}\n{table(outcomes)}\n\nWrote {folder / 'report.md'}")
    return exit_status(outcomes)


if __name__ == "__main__":
    sys.exit(main())
