"""What `select` and `coreset` share: their flags for files, and how they read and report."""

import argparse
import contextlib
import math
import os
import re
import sys
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gridood._runtime import ranks
from gridood._runtime.files import draft_of
from gridood._runtime.progress import Progress
from gridood._runtime.text import cell_text, printable
from gridood.cli import output, parsing
from gridood.cli.embeddings.formats import (
    SHARD_ENDINGS,
    is_binary,
    is_table,
    natural_key,
    shard_files,
)
from gridood.cli.embeddings.shards import Embeddings, read_embeddings
from gridood.cli.embeddings.values import Owner
from gridood.errors import DataError
from gridood.tasks.files.table import SEPARATORS, listed

_SEPARATORS = {sign: sign for sign in SEPARATORS} | {"tab": "\t", "\\t": "\t", "space": " "}
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def parser_for(command: str, description: str) -> parsing.Parser:
    parser = parsing.Parser(
        command,
        f"{description} Their indices or ids are printed one to a line, in the order chosen. The "
        "first row of data is 0.",
        usage="%(prog)s FILE... -k K [flags]",
    )
    add = parser.add_argument
    text = (
        "Embeddings with one item to a row: Parquet, JSON Lines, a CSV, word vectors, .npy, .npz "
        "or safetensors. Several files, or a folder of them, are read as one."
    )
    add("files", type=Path, nargs="+", metavar="FILE", help=text)
    add("-k", type=_amount, required=True, help="How many rows to pick, such as 500 or 10%%.")
    add("--id-column", metavar="COLUMN", help="Print the picks' ids, from this column.")
    text = "Write the picks to this text file or CSV instead of printing them."
    add("--out", type=Path, metavar="FILE", help=text)
    add("--overwrite", action="store_true", help="Let --out replace a file that exists.")
    parser.add_device()

    add = parser.add_argument_group(
        "reading", "Give a column or an array by its name or, with no header, its number from 1."
    ).add_argument
    columns: dict[str, Any] = {"type": _names, "action": "extend", "default": []}
    text = "The column of vectors, or the columns of numbers. B:C means those from B to C."
    add("--columns", metavar="A,B:C", help=text, **columns)
    add("--ignore", metavar="A,B:C", help="Do not use these columns as features.", **columns)
    text = "Whether a table in text has a header. By default this is judged from the file."
    add("--header", action=argparse.BooleanOptionalAction, help=text)
    text = "What separates its cells: , ; | tab or space. By default this is judged from the file."
    add("--separator", type=_separator, metavar="SIGN", help=text)
    return parser


def check(
    parser: parsing.Parser,
    flags: argparse.Namespace,
    other_files: Sequence[Path | None],
    other_columns: Sequence[str | None],
) -> None:
    """Refuses what it can before a long read. In `flags`, folders give way to their files."""
    folders = [path for path in (*flags.files, *flags.given) if path.is_dir()]
    flags.files, flags.given = shard_files(flags.files), shard_files(flags.given)
    inputs = [*flags.files, *flags.given, *filter(None, other_files)]
    for path in inputs:
        if not path.exists():
            raise DataError(f"cannot read {path}: No such file or directory")
    names_columns = flags.columns or flags.ignore or flags.id_column or any(other_columns)
    if names_columns and all(path.suffix.lower() == ".npy" for path in flags.files):
        parser.error(f"{flags.files[0]} is one array, and has no columns to name")
    describes_text = flags.header is not None or flags.separator
    if describes_text and not any(map(is_table, [*flags.files, *flags.given])):
        parser.error("--header, --no-header and --separator need a table in text, such as a CSV")
    if flags.out is None:
        if flags.overwrite:
            parser.error("--overwrite needs --out")
    elif ranks.is_first():
        _check_out(parser, flags, inputs, folders)


def read_items(
    flags: argparse.Namespace,
    progress: Progress,
    *,
    numbers: Sequence[str | None] = (),
    texts: Sequence[str | None] = (),
    is_cosine: bool = True,
) -> Embeddings:
    items = read_embeddings(
        flags.files,
        header=flags.header,
        separator=flags.separator,
        columns=flags.columns,
        ignore=flags.ignore,
        numbers=list(filter(None, numbers)),
        texts=list(filter(None, [*texts, flags.id_column])),
        progress=progress,
    )
    if is_cosine and items.width == 1 and not flags.columns and not items.layout.has_vectors:
        raise DataError(
            f"{items.name}: expected a column of vectors, or several of numbers, but found only "
            f"column {items.layout.features[0]} among {listed(items.layout.names)}. Name the "
            "embedding with --columns"
        )
    return items


def read_given(flags: argparse.Namespace, items: Embeddings) -> Embeddings | None:
    if not flags.given:
        return None
    given = read_embeddings(
        flags.given, header=flags.header, separator=flags.separator, like=items.layout
    )
    if given.width != items.width:
        raise DataError(
            f"{given.name} has {given.width} features, but {items.name} has {items.width}"
        )
    return given


def owner_of(flags: argparse.Namespace, items: Embeddings) -> Owner:
    return Owner(items.name, len(items), flags.id_column, items.texts.get(flags.id_column))


def count_of(flags: argparse.Namespace, items: Embeddings) -> int:
    """A share of the rows is rounded up."""
    return math.ceil(flags.k * len(items)) if isinstance(flags.k, Fraction) else flags.k


def describe(items: Embeddings, usable: np.ndarray, allow_zeros: bool = False) -> None:
    layout, files = items.layout, [shard.path for shard in items.shards]
    has_names = layout.has_names or not layout.has_vectors
    names = f" ({listed(layout.features)})" if has_names else ""
    shards = f" in {len(files):,} files" if len(files) > 1 else ""
    summary = f"{items.name}: {len(items):,} rows of {items.width:,} features{names}{shards}"
    tell("; ".join([summary, *items.notes]))
    if files == sorted(files) != sorted(files, key=natural_key):
        tell(
            f"warning: the rows are numbered in the order given, {listed([f.name for f in files])}"
            ". Name their folder to have them in the order of their numbers"
        )
    if not usable.all():
        zeros = "" if allow_zeros else ", or only zeros"
        tell(
            f"warning: {items.name}: skipping {(~usable).sum():,} row(s) with a value that is "
            f"missing or not finite{zeros}; the first is at {items.place_of(int(usable.argmin()))}"
        )


def require_cells(items: Embeddings, cells: pd.Series, needed: np.ndarray, what: str) -> None:
    if (lacks := needed & cells.fillna("").eq("").to_numpy(bool)).any():
        raise DataError(
            f"{items.name}: {lacks.sum():,} row(s) have no {what}; the first is at "
            f"{items.place_of(int(lacks.argmax()))}"
        )


def require_ids(flags: argparse.Namespace, items: Embeddings, pickable: np.ndarray) -> None:
    if flags.id_column:
        require_cells(items, items.texts[flags.id_column], pickable, f"id in {flags.id_column}")


def write(
    flags: argparse.Namespace, items: Embeddings, picks: list[int], why_short: str = ""
) -> None:
    """From the first rank alone."""
    if not picks:
        raise DataError(f"{items.name} has no row that can be picked")
    if not ranks.is_first():
        return
    lines = _ids(items, flags.id_column, picks) if flags.id_column else list(map(str, picks))
    if flags.out is None:
        with contextlib.suppress(BrokenPipeError):  # as under `| head`
            sys.stdout.writelines(f"{line}\n" for line in lines)
            sys.stdout.flush()
    else:
        if flags.out.suffix.lower() in (".csv", ".tsv"):
            lines = list(map(_sheet_cell, lines))
        with draft_of(flags.out, flags.overwrite) as draft:
            draft.write_bytes("".join(f"{line}\n" for line in lines).encode())
        tell(f"wrote {len(picks):,} {'ids' if flags.id_column else 'indices'} to {flags.out}")
    if len(picks) < (wanted := count_of(flags, items)):
        tell(
            f"warning: the list is short, {len(picks):,} of {wanted:,}: no other row can be "
            f"picked{why_short}"
        )


def tell(message: str) -> None:
    if ranks.is_first():
        output.tell(message)


def _ids(items: Embeddings, column: str, picks: list[int]) -> list[str]:
    """As they are spelled, but for what would break a line or steer a terminal."""
    ids = items.texts[column]
    picked = ids.iloc[picks].tolist()
    if (others := ids.isin(picked).sum() - len(picks)) > 0 or len(set(picked)) < len(picks):
        tell(f"warning: ids in {column} repeat, and {others:,} row(s) not picked have a pick's id")
    if damaged := [one for one in picked if "\N{REPLACEMENT CHARACTER}" in one]:
        tell(f"warning: the id {damaged[0]} has lost a letter; save {items.name} as UTF-8")
    return [_CONTROL.sub(lambda found: printable(found[0]), one) for one in picked]


def _sheet_cell(line: str) -> str:
    """A spreadsheet takes it for one cell of text, whichever sign it splits at."""
    if cell_text(line) != printable(line):
        line = f"'{line}"
    return '"' + line.replace('"', '""') + '"' if re.search('[,;"]', line) else line


def _check_out(
    parser: parsing.Parser, flags: argparse.Namespace, inputs: list[Path], folders: list[Path]
) -> None:
    out = flags.out
    if out.is_dir() or not out.parent.is_dir() or is_binary(out):
        parser.error(f"--out: expected a text file in a folder that exists, got {out}")
    if out.exists() and (not out.is_file() or any(map(out.samefile, inputs))):
        parser.error(f"--out: {out} is an input, or not an ordinary file")
    if out.exists() and not flags.overwrite:
        parser.error(f"--out: {out} exists; add --overwrite to replace it")
    if not os.access(out.resolve().parent, os.W_OK):
        parser.error(f"--out: cannot write to {out.parent}")
    passes_for_a_shard = out.suffix.lower() in {*SHARD_ENDINGS, flags.files[0].suffix.lower()}
    for folder in folders if passes_for_a_shard else ():
        if out.resolve().is_relative_to(folder.resolve()):
            parser.error(f"--out: {out} would lie among the shards; put it outside {folder}")


def _amount(text: str) -> int | Fraction:
    """A count, or a share of the rows."""
    if not text.endswith("%"):
        if (count := parsing.whole(text)) < 1:
            raise argparse.ArgumentTypeError(f"expected at least 1, got {count}")
        return count
    number = text[:-1].strip()
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", number) or not 0 < Fraction(number) <= 100:
        raise argparse.ArgumentTypeError(f"expected a share above 0% and up to 100%, got {text}")
    return Fraction(number) / 100


def _separator(text: str) -> str:
    if text not in _SEPARATORS:
        raise argparse.ArgumentTypeError(f"expected , ; | tab or space, got {text!r}")
    return _SEPARATORS[text]


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
