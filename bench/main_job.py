"""Whole runs of `gridood run`: wall time, peak memory and scores, beside another checkout's.

The targets are against commit 182ad76. To measure them, build that commit in a folder of its own
with `python setup.py build_ext --inplace`, and pass the folder as --against.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Job:
    arguments: str  # of `gridood run`
    speedup: float | None = None  # its target
    own_flags: str = ""  # which the other checkout does not get


# Its start-up, gates and tests are next to nothing beside the steps.
_PAPER_STEPS = "analogy --budget paper --steps 1000 --gate-steps 600 --gate-learning-rate 0.1"
_PAPER_STEPS += " --validation-problems 1000 --test-problems 100"
JOBS = {
    "analogy": Job("analogy", 3),
    "raven": Job("raven", 2.5),
    "transformer": Job("analogy --reasoner transformer", 1.5),
    "none": Job("analogy --method none", 2),
    "arithmetic": Job("arithmetic"),
    "bfloat16": Job("analogy", own_flags="--precision bfloat16"),
    "paper-steps": Job(_PAPER_STEPS),
    # This target is for a processor with instructions for bfloat16 products.
    "paper-steps-bfloat16": Job(_PAPER_STEPS, 2, "--precision bfloat16"),
    "binding": Job("binding"),
    # Memory does not grow with the steps. The smoothed code is the densest input.
    "one-hot": Job("analogy --method none --code one-hot --steps 100"),
    "smoothed": Job("analogy --method none --code smoothed --steps 100"),
}


def measure(arguments: str, device: str, checkout: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        flags = ["--device", device, "--out", folder]
        command = [sys.executable, "-m", "gridood", "run", *arguments.split(), *flags]
        start = time.perf_counter()
        child = subprocess.Popen(command, cwd=checkout, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            raise SystemExit(log.read())
        result = json.loads(Path(folder, "result.json").read_text())
    if set(result["backends"].values()) == {"reference"}:
        raise SystemExit(f"{checkout} has no native kernels: build it first")
    return {
        "seconds": round(seconds, 1),
        "GB": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, 2),
        "hardware": result["hardware"],
        "scores": scores(result),
    }


def scores(result: dict[str, Any]) -> str:
    """Each split's range over its regions."""
    by_split: dict[str, list[float]] = {}
    for score in result["scores"]:
        by_split.setdefault(f"{score['split']} {score['metric']}", []).append(score["value"])
    return ", ".join(
        f"{name} {min(values):.2%}" + (f" to {max(values):.2%}" if len(values) > 1 else "")
        for name, values in by_split.items()
    )


def compare(job: Job, device: str, other: Path | None, rounds: int) -> dict[str, Any]:
    """The two checkouts take turns, and each one's time is its median."""
    sides = {"this": (f"{job.arguments} {job.own_flags}".strip(), ROOT)}
    sides |= {"other": (job.arguments, other)} if other else {}
    turns = [
        {side: measure(arguments, device, root) for side, (arguments, root) in sides.items()}
        for _ in range(rounds)
    ]
    seconds = {side: [turn[side]["seconds"] for turn in turns] for side in sides}
    row: dict[str, Any] = {"command": f"gridood run {sides['this'][0]}"}
    row |= {side: turns[0][side] | {"seconds": seconds[side]} for side in sides}
    if other:
        speedup = statistics.median(seconds["other"]) / statistics.median(seconds["this"])
        row["speedup"] = round(speedup, 2)
        if job.speedup:
            row |= {"at least": job.speedup, "met": speedup >= job.speedup}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("reports/main_job.json"))
    args = parser.parse_args()
    if args.against and not (args.against / "gridood/__main__.py").exists():
        parser.error(f"{args.against} is not a checkout of gridood")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    rows = {}
    for name in args.only:
        rows[name] = compare(JOBS[name], args.device, args.against, args.rounds)
        print(json.dumps(rows[name], indent=1), flush=True)
        args.out.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
