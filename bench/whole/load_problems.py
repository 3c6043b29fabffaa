"""The time and memory that a file of a million problems takes, from its name to its digest.

Each file is read in a process of its own. Its figures include starting Python and importing torch.
"""

import dataclasses
import functools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import processes
from harness import OURS, Case, Options, Row

from gridood.tasks import files
from gridood.tasks.analogy import Analogy
from gridood.tasks.problems import TRAIN


def write(path: Path, count: int) -> str:
    """Analogies with 7 choices. Returns the digest that the file must give."""
    stored = files.sample(Analogy(seed=0, region_size=100_000), TRAIN, count)
    if path.stem == "floats":  # These fractions take all 17 digits.
        names = "context", "answers", "choices"
        stored = dataclasses.replace(stored, **{n: getattr(stored, n).double() / 7 for n in names})
    files.write_file(path, stored)
    return files.digest(stored)


def read(path: Path) -> tuple[str, float, float]:
    digest = files.digest(files.read_file(path, 3))
    return digest, time.process_time(), processes.peak_megabytes()


def measure(name: str, count: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        written = processes.alone(write, path := Path(folder, name), count)
        digest, seconds, megabytes = processes.alone(read, path)
        if digest != written:
            raise AssertionError(f"{name} did not give back the problems written to it")
        yield Row(OURS, "MB in the file", path.stat().st_size / 1e6)
    yield Row(OURS, "CPU seconds", seconds, at_most=10)
    yield Row(OURS, "peak MB", megabytes, at_most=600)


def cases(options: Options) -> Iterator[Case]:
    for name in "integers.npz", "integers.csv", "floats.npz", "floats.csv":
        yield Case(name, functools.partial(measure, name, options.pick(10**6, tiny=10)))
