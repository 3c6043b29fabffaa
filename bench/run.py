"""Runs one benchmark. It prints each figure, judges the targets, and writes NAME.csv."""

import argparse
import contextlib
import csv
import dataclasses
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gridood._runtime.openmp import passive_waiting

# Each is a module and its function. Only the chosen one is imported, since some need more packages.
BENCHMARKS = {
    "ops": "speed.ops:cases",
    "selection": "speed.selection:cases",
    "training-step": "speed.training_step:cases",
    "small-calls": "speed.small_calls:cases",
    "few-cells": "speed.few_cells:cases",
    "dpp-kernel": "speed.dpp_kernel:cases",
    "gp": "speed.gp:cases",
    "dpp-sampling": "speed.dpp_sampling:cases",
    "rotary": "speed.rotary:cases",
    "binding": "speed.binding:cases",
    "main-job": "whole.runs:main_job",
    "paper-run": "whole.runs:paper_run",
    "long-runs": "whole.runs:long_runs",
    "busy-core": "whole.runs:beside_a_busy_core",
    "subnormals": "whole.runs:subnormals",
    "kills": "whole.kills:cases",
    "large-spaces": "whole.large_spaces:cases",
    "load-problems": "whole.load_problems:cases",
    "photographs": "quality.photographs:cases",
    "coreset": "quality.coreset:cases",
    "decoding": "quality.decoding:cases",
    "foil-clues": "quality.foil_clues:cases",
    "views": "quality.views:cases",
}
# These time a part of the `gridood` command, so their threads wait as its threads do.
_AS_THE_COMMAND = ("training-step",)

Record = dict[str, Any]  # a line of the CSV


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("name", nargs="?", choices=list(BENCHMARKS), default="ops", help="ops by default")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--out", type=Path, default=Path("reports/bench"), help="a folder")
    add("--only", nargs="+", default=[""], metavar="TEXT", help="the cases whose name holds one")
    add("--skip", nargs="+", default=[], metavar="TEXT", help="none of those")
    add("--list", action="store_true", help="print the names of the cases, and run nothing")
    add("--rounds", type=int, help="how many turns each contender takes")
    add("--quick", action="store_true", help="only sizes with targets, and no torch.compile")
    add("--tiny", action="store_true", help="try the benchmark at the least size, with no targets")
    add("--against", type=Path, metavar="CHECKOUT", help="for main-job: a built checkout to race")
    add("--data", nargs="+", type=Path, default=[], metavar="FOLDER", help="for coreset: its data")
    return parser


def _rounded(value: object) -> object:
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _line(record: Record) -> str:
    line = f"  {record['contender']:<32}{record['value']:>12,g} {record['measure']}"
    for bound in "at_least", "at_most":
        if record[bound] is not None:
            verdict = "met" if record["met"] else "MISSED"
            line += f"  ({bound.replace('_', ' ')} {record[bound]:g}: {verdict})"
    return line


def _write(path: Path, records: list[Record]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, records[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_args(arguments)
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.against and args.name != "main-job":
        parser.error("--against is only for main-job")
    if args.data and args.name != "coreset":
        parser.error("--data is only for coreset")
    with passive_waiting() if args.name in _AS_THE_COMMAND else contextlib.nullcontext():
        from harness import CannotRunError  # This imports torch.
    try:
        run(args)
    except (CannotRunError, ModuleNotFoundError) as error:
        parser.error(f"{args.name} cannot run: {error}")


def run(args: argparse.Namespace) -> None:
    import torch
    from harness import CannotRunError, Options

    from gridood import ops
    from gridood._runtime.devices import describe_hardware

    device = torch.device(args.device)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise CannotRunError("there is no GPU")
    options = Options(
        device, args.quick or args.tiny, args.tiny, args.rounds, args.against, args.data
    )
    module, _, function = BENCHMARKS[args.name].partition(":")
    cases = [
        case
        for case in getattr(importlib.import_module(module), function)(options)
        if any(text in case.name for text in args.only)
        and not any(text in case.name for text in args.skip)
    ]
    if not cases:
        raise CannotRunError("no case is left by --only and --skip")
    if args.list:
        print(*dict.fromkeys(case.name for case in cases), sep="\n")
        return

    machine = {
        "hardware": describe_hardware(device),
        "backend": ops.backend("grid_code", device).name,
        "torch": torch.__version__,
    }
    print(", ".join(machine.values()))
    args.out.mkdir(parents=True, exist_ok=True)
    records: list[Record] = []
    for case in cases:
        print(case.name if case.size is None else f"{case.name}; {case.unit}: {case.size:,}")
        torch.manual_seed(0)
        for measured in case.rows():
            untargeted = dataclasses.replace(measured, at_least=None, at_most=None)
            row = untargeted if args.tiny else measured
            figures = {key: _rounded(value) for key, value in vars(row).items()}
            place = {"case": case.name, "size": case.size, "unit": case.unit}
            records.append({**place, **figures, "met": row.met, **machine})
            print(_line(records[-1]), flush=True)
            _write(args.out / f"{args.name}.csv", records)  # A later failure loses nothing.

    if args.name == "ops":
        from plot import draw

        draw(records, ", ".join(machine.values()), args.out / "ops.png")
    if verdicts := [record["met"] for record in records if record["met"] is not None]:
        missed = f"{verdicts.count(False)} of {len(verdicts)} targets are missed"
        print("every target is met" if all(verdicts) else missed)


if __name__ == "__main__":
    main()
