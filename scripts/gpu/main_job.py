"""`gridood run analogy` on a GPU. It must use the CUDA kernels, and score well everywhere.

main_job.py RESULT.json [more flags of gridood run]
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from gridood import cli

LEAST_ACCURACY = 0.99


def main(kept: str, *flags: str) -> str | None:
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        if status := cli.main(["run", "analogy", "--device", "cuda", "--out", folder, *flags]):
            return f"the run ended with status {status}"
        shutil.copy(Path(folder, "result.json"), kept)
    result = json.loads(Path(kept).read_text())
    worst = min(score["value"] for score in result["scores"] if score["k"])
    print(f"{time.perf_counter() - start:.1f} s on {result['backends']}; worst region {worst:.2%}")
    if slow := [op for op, backend in result["backends"].items() if backend != "cuda"]:
        return f"these ops did not run on their CUDA kernels: {', '.join(slow)}"
    return None if worst >= LEAST_ACCURACY else f"a region is below {LEAST_ACCURACY:.0%}"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
