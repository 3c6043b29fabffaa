"""Kills runs at random moments, runs each command again, and compares with an unbroken run."""

import functools
import json
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import OURS, Case, Options, Row
from processes import run_command

# Saving after every step puts many of the kills inside a write.
FLAGS = "analogy --budget smoke --steps 150 --validate-every 40 --checkpoint-seconds 0"


def attempt(flags: str, folder: Path, kill_after: float | None = None) -> float | None:
    """The seconds from the run's first line to its end, or None if it was killed before that."""
    command = run_command(flags, folder)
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
            raise AssertionError(log.read())
    return time.perf_counter() - start


def outcome(folder: Path) -> tuple[object, ...]:
    result = json.loads((folder / "result.json").read_text())
    del result["wall_seconds"]
    return result, *((folder / name).read_bytes() for name in ("weights.safetensors", "plot.png"))


def kill_and_resume(options: Options) -> Iterator[Row]:
    flags = f"{FLAGS} --device {options.device} {options.pick('', tiny='--steps 10 --regions 1')}"
    moments, resumed, half_written = random.Random(1), 0, 0
    with tempfile.TemporaryDirectory() as work:
        seconds = attempt(flags, Path(work, "unbroken"))
        expected = outcome(Path(work, "unbroken"))
        while resumed < options.rounds(options.pick(20, tiny=1)):
            folder, moment = Path(tempfile.mkdtemp(dir=work)), moments.uniform(0, seconds)
            if (whole := attempt(flags, folder, moment)) is not None:
                seconds = whole  # It ended first, which is no trial.
                continue
            half_written += any(folder.glob(".*.partial"))
            attempt(flags, folder)
            if outcome(folder) != expected:
                raise AssertionError(
                    f"a run that was killed after {moment:.2f} s ended differently"
                )
            resumed += 1
    yield Row(OURS, "killed runs that ended as the unbroken one", resumed)
    yield Row(OURS, "kills in the middle of a write", half_written)


def cases(options: Options) -> Iterator[Case]:
    yield Case("kills", functools.partial(kill_and_resume, options))
