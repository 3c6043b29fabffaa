"""The files of a report or a page. Each replaces only what the same command left unedited."""

import hashlib
import itertools
import json
import os
from collections.abc import Mapping
from pathlib import Path

import filelock

from gridood._runtime.files import write_files
from gridood.errors import RunError

PAGE_FILE, TABLE_FILE = "report.html", "results.csv"
# Beside the files: for each of their names, who wrote it last, and the checksum that it had.
_RECORDS, _RECORD_FILE = ".gridood", "written.json"


def write_beside_others(folder: Path, files: Mapping[str, bytes], writer: str) -> dict[str, str]:
    """Returns the name that each file got: its own, unless that would lose another file."""
    try:
        (records := folder / _RECORDS).mkdir(exist_ok=True)
        with filelock.FileLock(records / ".lock"):
            written = _read_record(records / _RECORD_FILE)
            names = {
                usual: _free_name(folder, usual, contents, written, writer)
                for usual, contents in files.items()
            }
            write_files(folder, {names[usual]: files[usual] for usual in files})
            written |= {names[usual]: _entry(writer, files[usual]) for usual in files}
            record = json.dumps(written, indent=1, sort_keys=True)
            write_files(records, {_RECORD_FILE: f"{record}\n".encode()})
    except OSError as error:
        raise RunError(f"cannot write to {folder}: {error.strerror}") from error
    return names


def _free_name(
    folder: Path, usual: str, contents: bytes, written: Mapping[str, str], writer: str
) -> str:
    def is_free(path: Path) -> bool:
        if not (path.is_file() and os.access(path, os.R_OK)) or path.is_symlink():
            return not os.path.lexists(path)
        present = path.read_bytes()
        return present == contents or written.get(path.name) == _entry(writer, present)

    stem, suffix = os.path.splitext(usual)
    numbered = (f"{stem}-gridood-{number}{suffix}" for number in itertools.count(2))
    names = itertools.chain([usual, f"{stem}-gridood{suffix}"], numbered)
    return next(name for name in names if is_free(folder / name))


def _entry(writer: str, contents: bytes) -> str:
    return f"{writer}: {hashlib.sha256(contents).hexdigest()}"


def _read_record(path: Path) -> dict[str, str]:
    """Without a record, every file counts as the user's."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}
