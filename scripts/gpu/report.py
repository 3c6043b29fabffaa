"""What gpu-check leaves behind: a report, and one archive of every log and measurement."""

import platform
import tarfile
from pathlib import Path

from steps import Outcome

REPORT, ARCHIVE = "report.md", "logs.tar.gz"


def table(outcomes: list[Outcome]) -> str:
    rows = [f"| {o.name} | {o.status} | {o.seconds:.0f} | {o.note} |" for o in outcomes]
    return "\n".join(["| step | result | seconds | note |", "| --- | --- | ---: | --- |", *rows])


def text(machine: str, outcomes: list[Outcome]) -> str:
    parts = ["# GPU check", f"{machine}; Python {platform.python_version()}", table(outcomes)]
    for outcome in outcomes:
        if lines := outcome.output.strip().splitlines():
            tail = "\n".join(f"    {line}" for line in lines[-80:])
            parts += [f"## {outcome.name}", f"The end of `{outcome.name}.log`:", tail]
    return "\n\n".join(parts) + "\n"


def write(folder: Path, logs: Path, machine: str, outcomes: list[Outcome]) -> None:
    """Replaces each file whole, so that a kill at any moment leaves a readable one."""
    partial = folder / "partial"
    partial.write_text(text(machine, outcomes), "utf-8")
    partial.replace(folder / REPORT)
    with tarfile.open(partial, "w:gz", compresslevel=1) as archive:
        archive.add(logs, "logs")
    partial.replace(folder / ARCHIVE)
