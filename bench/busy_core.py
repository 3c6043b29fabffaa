"""A run on two cores, while another program keeps one of them busy and while none does."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gridood._runtime.openmp import WAIT_SETTINGS

ONE_THREAD, OURS = "one thread", "gridood"
LONG_SPINS = "OpenMP's default waiting"
SETTINGS = {
    ONE_THREAD: {"OMP_NUM_THREADS": "1"},
    LONG_SPINS: {"GOMP_SPINCOUNT": "300000"},
    OURS: {},
}
# Whether a core is busy, what a run is compared with, and the most that it may take of that time.
TARGETS = ((True, ONE_THREAD, 1.3), (False, LONG_SPINS, 1.1))
RUN = "analogy --steps 300 --validation-problems 2000 --test-problems 1000"


def seconds(arguments: str, settings: dict[str, str]) -> float:
    """The run's own wall time. Python's start would take the same in every case."""
    inherited = {name: value for name, value in os.environ.items() if name not in WAIT_SETTINGS}
    environment = inherited | {"OMP_NUM_THREADS": "2"} | settings
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "gridood", "run", *arguments.split()]
        command += ["--device", "cpu", "--out", folder]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        return json.loads(Path(folder, "result.json").read_text())["wall_seconds"]


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other_program:
        try:
            yield
        finally:
            other_program.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", default=RUN, help="the arguments of `gridood run`")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--spins", nargs="+", default=[], help="values of GOMP_SPINCOUNT to try as well"
    )
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        raise SystemExit("this needs two cores")
    os.sched_setaffinity(0, cores)
    trials = {f"{count} spins": {"GOMP_SPINCOUNT": count} for count in args.spins}

    met = []
    for busy, peer, target in TARGETS:
        contenders = {peer: SETTINGS[peer], OURS: SETTINGS[OURS], **trials}
        with busy_core() if busy else contextlib.nullcontext():
            rounds = [
                {name: seconds(args.run, settings) for name, settings in contenders.items()}
                for _ in range(args.rounds)
            ]
        times = {name: statistics.median(found[name] for found in rounds) for name in contenders}
        print("One core busy:" if busy else "Both cores idle:")
        for name, time in times.items():
            print(f"  {name}: {time:.1f} s, {time / times[peer]:.2f}×")
        met.append(times[OURS] <= target * times[peer])
        print(f"  Target, at most {target}×: {'met' if met[-1] else 'missed'}", flush=True)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
