"""Times `gridood run analogy --budget paper` on a GPU. The target is 3 minutes on an H100."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

TARGET_SECONDS = 180


def measure(precision: str, flags: list[str]) -> str:
    command = [sys.executable, "-m", "gridood", "run", "analogy", "--budget", "paper"]
    with tempfile.TemporaryDirectory() as folder:
        command += ["--device", "cuda", "--precision", precision, "--out", folder, *flags]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        result = json.loads(Path(folder, "result.json").read_text())
    worst = min(score["value"] for score in result["scores"] if score["k"])
    verdict = "met" if seconds <= TARGET_SECONDS else "missed"
    if flags or "H100" not in result["hardware"]:
        verdict = "does not apply"
    return (
        f"{precision} on {result['hardware']}: {seconds:.0f} s, worst region {worst:.2%}; "
        f"target of {TARGET_SECONDS} s {verdict}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to gridood run.")
    _, flags = parser.parse_known_args()
    if not flags and not torch.cuda.is_available():
        raise SystemExit("Not measured: there is no GPU.")
    for precision in ("float32", "bfloat16"):
        print(measure(precision, flags), flush=True)


if __name__ == "__main__":
    main()
