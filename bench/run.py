"""Checks, then times, each op beside its peers. Prints ratios, and writes data and a plot."""

import argparse
import csv
import json
import platform
import re
from pathlib import Path
from typing import Any

import torch
from plan import LIMITS, Race, plan
from plot import draw
from timing import Timing, race

from gridood import ops


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{named[1] if named else platform.machine()}, {torch.get_num_threads()} threads"


def verdicts(entry: Race, timings: dict[str, Timing]) -> list[dict[str, Any]]:
    found = []
    for target in entry.targets:
        excluded = ("gridood", *(() if target.peer else LIMITS))
        peers = [name for name in timings if name.startswith(target.peer) and name not in excluded]
        seconds = {name: t.wall if target.wall else t.median for name, t in timings.items()}
        peer = min(peers, key=seconds.get)
        ratio = seconds[peer] / seconds["gridood"]
        found.append(
            {
                "series": entry.series,
                "size": entry.size,
                "peer": peer,
                "ratio": round(ratio, 2),
                "wall_ratio": round(timings[peer].wall / timings["gridood"].wall, 2),
                "target": round(target.ratio, 2),
                "met": ratio >= target.ratio,
            }
        )
    return found


def describe(timings: dict[str, Timing], device: torch.device) -> str:
    def line(seconds: dict[str, float]) -> str:
        ours = seconds.pop("gridood")
        peers = ", ".join(f"{name} {theirs / ours:.2f}×" for name, theirs in seconds.items())
        return f"{ours * 1e3:.3f} ms; {peers}"

    on_device = line({name: timing.median for name, timing in timings.items()})
    on_wall = line({name: timing.wall for name, timing in timings.items()})
    return f"\n  device {on_device}\n  wall   {on_wall}" if device.type == "cuda" else on_wall


def write(folder: Path, rows: list[dict[str, Any]], summary: dict[str, Any]) -> None:
    with (folder / "ops.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    (folder / "ops.json").write_text(json.dumps(summary, indent=1) + "\n")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--out", type=Path, default=Path("reports/bench"))
    parser.add_argument("--quick", action="store_true", help="target sizes only, no torch.compile")
    parser.add_argument("--only", default="", help="only the series whose name holds this text")
    parser.add_argument("--skip", help="none of the series whose name holds this text")
    parser.add_argument("--rounds", type=int, default=15, help="timed bursts per contender")
    args = parser.parse_args()
    args.device = torch.device(args.device)
    args.races = [
        entry
        for entry in plan(args.device, args.quick)
        if args.only in entry.series and not (args.skip and args.skip in entry.series)
    ]
    backend = ops.backend("grid_code", args.device)
    if backend.name in ("reference", "unavailable"):
        parser.error(f"no native kernel to time: {backend.reason}")
    if not args.races:
        parser.error(f"no series is left by --only {args.only!r}")
    if args.rounds < 2:
        parser.error("--rounds must be at least 2")
    return args


def main() -> None:
    args = arguments()
    args.out.mkdir(parents=True, exist_ok=True)
    setting = {
        "hardware": hardware(args.device),
        "backend": ops.backend("grid_code", args.device).name,
        "torch": torch.__version__,
        "rounds": args.rounds,
    }
    print(", ".join(f"{key}: {value}" for key, value in setting.items()))
    rows, targets = [], []
    for entry in args.races:
        torch.manual_seed(0)
        with entry.contenders() as contenders:
            timings = race(contenders, args.device, args.rounds)
        del contenders  # Their tensors, before the next race makes its own.
        print(f"{entry.series}, {entry.size}: {describe(timings, args.device)}", flush=True)
        targets += verdicts(entry, timings)
        for name, timing in timings.items():
            times = {f"{key}_ms": float(f"{s * 1e3:.4g}") for key, s in vars(timing).items()}
            rows.append(
                {
                    "series": entry.series,
                    "unit": entry.unit,
                    "size": entry.size,
                    "contender": name,
                    **times,
                }
            )
        write(args.out, rows, {**setting, "targets": targets})  # A later failure loses nothing.

    draw(rows, f"{setting['hardware']}, torch {setting['torch']}", args.out / "ops.png")

    print(f"\n{'series':<48}{'size':>8}  {'peer':<24}{'ratio':>7}{'wall':>7}{'target':>8}")
    for row in targets:
        line = "{series:<48}{size:>8}  {peer:<24}{ratio:>7.2f}{wall_ratio:>7.2f}{target:>8.2f}"
        print(line.format(**row), " met" if row["met"] else " MISSED")
    missed = sum(not row["met"] for row in targets)
    print(f"\n{missed} of {len(targets)} targets are missed" if missed else "\nevery target is met")


if __name__ == "__main__":
    main()
