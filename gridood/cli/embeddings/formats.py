"""Which format a file has, by the ending of its name, and which files of a folder are shards."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gridood.cli.embeddings.arrays import NpySource, NpzSource, SafetensorsSource
from gridood.cli.embeddings.json_lines import JsonLinesSource
from gridood.cli.embeddings.source import Source
from gridood.cli.embeddings.tables import TableSource
from gridood.errors import DataError
from gridood.tasks.files.table import find_table, listed


def _parquet(path: Path) -> Source:
    from gridood.cli.embeddings.parquet import ParquetSource  # pyarrow takes a while to import.

    return ParquetSource(path)


_BINARY = {
    ".parquet": _parquet,
    ".pq": _parquet,
    ".npy": NpySource,
    ".npz": NpzSource,
    ".safetensors": SafetensorsSource,
}
_READERS = _BINARY | dict.fromkeys((".jsonl", ".ndjson", ".json"), JsonLinesSource)
# Notes and settings have these endings too, so in a folder they count only if nothing else does.
_LAST_RESORT = {".txt", ".json"}
SHARD_ENDINGS = {*_READERS, ".csv", ".tsv", ".vec"} - _LAST_RESORT


def is_binary(path: Path) -> bool:
    return path.suffix.lower() in _BINARY


def is_table(path: Path) -> bool:
    return path.suffix.lower() not in _READERS


def open_source(path: Path, header: bool | None = None, separator: str | None = None) -> Source:
    if is_table(path):
        return TableSource(find_table(path, header, separator=separator))
    return _READERS[path.suffix.lower()](path)


def shard_files(paths: Sequence[Path]) -> list[Path]:
    """The files in the order given, with those of each folder in its place."""
    files = [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]
    seen = set()
    for file in files:
        if (real := os.path.realpath(file)) in seen:
            raise DataError(f"{file} is named twice")
        seen.add(real)
    return files


def natural_key(path: Path) -> list[list[str | int]]:
    """It sorts part-2 before part-10."""
    return [
        [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"(\d+)", part))]
        for part in path.parts
    ]


def _files_in(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise DataError(f"cannot read {error.filename}: {error.strerror}") from error

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        # Spark and others keep their own notes under such names.
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        files += [Path(parent, name) for name in names if not name.startswith((".", "_"))]
    endings = {file.suffix.lower() for file in files}
    kinds = sorted(endings & SHARD_ENDINGS or endings & _LAST_RESORT)
    if not kinds:
        raise DataError(f"{folder} holds no file of embeddings, such as .parquet, .npy or .csv")
    if len(kinds) > 1:
        raise DataError(
            f"{folder} holds files of several kinds ({listed(kinds)}). Name the shards, as in "
            f"{folder}/*{kinds[-1]}"
        )
    return sorted((file for file in files if file.suffix.lower() in kinds), key=natural_key)
