"""A report's files. They replace those of an earlier report, and never a user's own."""

import itertools
import os
from collections.abc import Mapping
from pathlib import Path

from gridood.report.table import COLUMNS
from gridood.runs import results

PAGE_FILE, TABLE_FILE = "report.html", "results.csv"
SOFTWARE = "gridood"  # in a picture's metadata

_PAGE_START = b'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>gridood: '
# Only the index of its objects follows a PDF's metadata.
_PDF_END = 2**20


def write_beside_others(folder: Path, files: Mapping[str, bytes]) -> dict[str, str]:
    """Returns the name that each file got: its own, unless a file of the user's has that."""
    names = {}
    for usual in files:
        stem, suffix = os.path.splitext(usual)
        spares = (f"{stem}-gridood{f'-{n}' * (n > 1)}{suffix}" for n in itertools.count(1))
        names[usual] = next(
            name
            for name in itertools.chain([usual], spares)
            if not os.path.lexists(folder / name) or _is_ours(folder / name)
        )
    results.write_files(folder, {names[usual]: contents for usual, contents in files.items()})
    return names


def _is_ours(path: Path) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        start = file.read(1024)
        file.seek(max(0, path.stat().st_size - _PDF_END))
        end = file.read()
    if path.suffix == ".svg":
        return f"<dc:title>{SOFTWARE}</dc:title>".encode() in start
    if path.suffix == ".pdf":
        return f"/Creator ({SOFTWARE})".encode() in end
    if path.suffix == ".png":
        return f"tEXtSoftware\0{SOFTWARE}".encode() in start
    # git may have changed the line ends.
    return start.replace(b"\r\n", b"\n").startswith((_PAGE_START, ",".join(COLUMNS).encode()))
