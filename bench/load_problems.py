"""The time and memory that a file of a million problems takes, from its name to its digest.

Each file is read in a process of its own, so that its peak memory is its own. That includes torch.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

TARGET_SECONDS, TARGET_MEGABYTES = 10, 600


def write(folder: Path, count: int) -> dict[Path, str]:
    """Analogies with 7 choices in each format, and the digest that each file must give."""
    import dataclasses

    from gridood.tasks import files
    from gridood.tasks.analogy import Analogy
    from gridood.tasks.problems import TRAIN

    whole = files.sample(Analogy(seed=0, region_size=100_000), TRAIN, count)
    # These fractions take all 17 digits.
    points = {name: getattr(whole, name).double() / 7 for name in ("context", "answers", "choices")}
    digests = {}
    for name, stored in {"integer": whole, "float": dataclasses.replace(whole, **points)}.items():
        for suffix in ".npz", ".csv":
            files.write_file(path := folder / f"{name}{suffix}", stored)
            digests[path] = files.digest(stored)
    return digests


def read(path: Path) -> dict[str, Any]:
    start = time.perf_counter()
    from gridood.tasks import files

    imported = time.perf_counter()
    digest = files.digest(files.read_file(path, 3))
    end, usage = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF)
    return {
        "file": path.name,
        "file_megabytes": round(path.stat().st_size / 1e6),
        "import_seconds": round(imported - start, 2),
        "seconds": round(end - start, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_megabytes": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6),
        "digest": digest,
    }


def alone(function: Callable[..., Any], *arguments: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10**6, help="The number of problems.")
    parser.add_argument("--out", type=Path, help="A JSON file for the figures.")
    flags = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for path, digest in alone(write, Path(folder), flags.count).items():
            row = alone(read, path)
            if row.pop("digest") != digest:
                raise AssertionError(f"{path.name} did not give back the problems written to it")
            met = row["cpu_seconds"] <= TARGET_SECONDS and row["peak_megabytes"] <= TARGET_MEGABYTES
            rows.append({"problems": flags.count, **row, "met": met})
            print(rows[-1], flush=True)
    if flags.out:
        flags.out.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
