"""Kills runs at random moments, runs each command again, and compares with an unbroken run."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import safetensors

# Saving after every step puts many of the kills inside a write.
FLAGS = "--budget smoke --steps 150 --validate-every 40 --checkpoint-seconds 0"


def attempt(flags: list[str], folder: Path, kill_after: float | None = None) -> float | None:
    """The seconds from the run's first line to its end, or None if it was killed before that."""
    command = [sys.executable, "-m", "gridood", "run", "analogy", *flags, "--out", str(folder)]
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as child:
            child.stdout.readline()  # until here it only imports
            start = time.perf_counter()
            try:
                child.wait(kill_after)
            except subprocess.TimeoutExpired:
                child.kill()
                return None
        if child.returncode:
            log.seek(0)
            raise SystemExit(log.read())
    return time.perf_counter() - start


def outcome(folder: Path) -> tuple[object, ...]:
    result = json.loads((folder / "result.json").read_text())
    del result["wall_seconds"]
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".json"}
    return result, files


def left_behind(folder: Path) -> str:
    found = "the finished run" if (folder / "result.json").exists() else "nothing"
    if (checkpoint := folder / "checkpoint.safetensors").exists():
        with safetensors.safe_open(checkpoint, "np") as file:
            found = f"step {json.loads(file.metadata()['document'])['step']}"
    return found + (" and a half-written file" if any(folder.glob(".*.partial")) else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to gridood run.")
    parser.add_argument("--kills", type=int, default=20)
    args, extra = parser.parse_known_args()
    flags, moments, same = [*FLAGS.split(), *extra], random.Random(0), []
    print("gridood run analogy", *flags)
    with tempfile.TemporaryDirectory() as work:
        seconds = attempt(flags, Path(work, "unbroken"))
        expected = outcome(Path(work, "unbroken"))
        while len(same) < args.kills:
            folder, moment = Path(tempfile.mkdtemp(dir=work)), moments.uniform(0, seconds)
            if (whole := attempt(flags, folder, moment)) is not None:
                seconds = whole  # it ended first, which is no trial
                continue
            left = left_behind(folder)
            attempt(flags, folder)
            same.append(outcome(folder) == expected)
            verdict = "identical" if same[-1] else "DIFFERENT"
            print(f"killed after {moment:.2f} s, leaving {left}: {verdict}", flush=True)
    print(f"{sum(same)} of {len(same)} ended with the unbroken run's result, weights and plot")
    sys.exit(not all(same))


if __name__ == "__main__":
    main()
