"""Times `gridood run analogy --budget paper` on a GPU. The target is 90 s on an H100."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

TARGET_SECONDS = 90
MET, MISSED = "the target is met", "the target is missed"


def measure(precision: str, flags: list[str], limit: float | None = None) -> str:
    """One line. The target is for the command as it stands, so only float32 is judged."""
    command = [sys.executable, "-m", "gridood", "run", "analogy", "--budget", "paper"]
    judged = precision == "float32" and not flags
    with tempfile.TemporaryDirectory() as folder:
        command += ["--device", "cuda", "--precision", precision, "--out", folder, *flags]
        start = time.perf_counter()
        try:
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=limit)
        except subprocess.TimeoutExpired:
            verdict = f"; {MISSED}" if judged and limit >= TARGET_SECONDS else ""
            return f"{precision}: stopped after {limit:g} s{verdict}"
        seconds = time.perf_counter() - start
        result = json.loads(Path(folder, "result.json").read_text())
    worst = min(score["value"] for score in result["scores"] if score["k"])
    line = f"{precision} on {result['hardware']}: {seconds:.0f} s, worst region {worst:.2%}"
    return f"{line}; {MET if seconds <= TARGET_SECONDS else MISSED}" if judged else line


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to gridood run.", allow_abbrev=False
    )
    precisions = ["float32", "tf32", "bfloat16"]
    parser.add_argument("--precision", nargs="+", choices=precisions, default=precisions)
    parser.add_argument("--limit", type=float, help="seconds after which a run is stopped")
    args, flags = parser.parse_known_args()
    if not flags and not torch.cuda.is_available():
        raise SystemExit("Not measured: there is no GPU.")
    for precision in args.precision:
        print(measure(precision, flags, args.limit), flush=True)


if __name__ == "__main__":
    main()
