"""`gridood select`."""

import argparse
import contextlib
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gridood import dpp
from gridood._runtime.devices import memory_of, resolve_device
from gridood._runtime.files import draft_of
from gridood._runtime.progress import Progress, show_progress
from gridood._runtime.text import flag_of
from gridood.cli import parsing
from gridood.cli.embeddings import Embeddings, is_array_file, read_embeddings, read_scores
from gridood.cli.output import tell
from gridood.errors import DataError, RunError
from gridood.tasks.files.table import listed

_SETTINGS = ("diversity", "similarity", "length_scale", "ridge", "window")
_NUMBERS_AT_ONCE = 2**22


def main(arguments: list[str]) -> None:
    parser = _parser()
    flags = parser.parse(arguments)
    settings = {name: value for name in _SETTINGS if (value := getattr(flags, name)) is not None}
    _check(parser, flags, settings)
    device = resolve_device(flags.device)
    with show_progress() as progress:
        progress("reading", 0, 1)
        items = read_embeddings(
            flags.file,
            header=flags.header,
            columns=flags.columns,
            ignore=flags.ignore,
            score_column=flags.score_column,
        )
        scores, given = _scores(flags, items), _given(flags, items)
        progress("reading", 1, 1)
        _describe(flags.file, items, scores, flags.similarity)
        picks = _select(items.values, flags.k, device, progress, scores, given, settings)
    if not len(picks):
        raise DataError(f"{flags.file} has no row that can be picked")
    lines = "".join(f"{pick}\n" for pick in picks)
    if flags.out is None:
        with contextlib.suppress(BrokenPipeError):  # as under `| head`
            sys.stdout.write(lines)
            sys.stdout.flush()
    else:
        with draft_of(flags.out, flags.overwrite) as draft:
            draft.write_bytes(lines.encode())
        tell(f"wrote {len(picks):,} indices to {flags.out}")
    if len(picks) < flags.k:
        cause = "no other row can be picked"
        if flags.ridge == 0:
            cause += " (with --ridge 0, picks end at the rank)"
        tell(f"warning: the list is short, {len(picks):,} of {flags.k:,}: {cause}")


def _select(
    values: np.ndarray,
    k: int,
    device: torch.device,
    progress: Progress,
    scores: np.ndarray | None,
    given: np.ndarray | None,
    settings: dict[str, Any],
) -> list[int]:
    k = min(k, len(values))
    features: Any = values
    if device.type != "cpu":
        if values.nbytes > memory_of(device):
            raise RunError(f"{values.nbytes / 1e9:.1f} GB do not fit {device}: use --device cpu")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            features = torch.from_numpy(values).to(device)
    progress("selecting", 0, k)
    try:
        picks = dpp.select(
            features,
            k,
            scores=scores,
            given=given,
            progress=lambda done: progress("selecting", done, k),
            **settings,
        )
    except torch.OutOfMemoryError as error:
        raise RunError(f"{error}; choose a smaller -k") from error
    return picks.tolist()


def _check(parser: parsing.Parser, flags: argparse.Namespace, settings: dict[str, Any]) -> None:
    """Everything that can be refused before a long read."""
    if flags.k < 1:
        parser.error(f"-k: expected at least 1, got {flags.k}")
    scored = flags.scores or flags.score_column
    if flags.diversity is not None and not scored:
        parser.error("--diversity weighs scores: give --scores or --score-column")
    if flags.length_scale is not None and flags.similarity != "rbf":
        parser.error("--length-scale needs --similarity rbf")
    try:
        dpp.select(np.ones((1, 1)), 1, scores=np.ones(1), **settings)
    except ValueError as error:
        name, _, rest = str(error).partition(" ")
        parser.error(f"{flag_of(name)} {rest}")
    inputs = [path for path in (flags.file, flags.scores, flags.given) if path]
    if is_array_file(flags.file) and (flags.columns or flags.ignore or flags.score_column):
        parser.error(f"--columns, --ignore and --score-column need a table, not {flags.file}")
    if flags.header is not None and all(is_array_file(p) for p in (flags.file, flags.given) if p):
        parser.error("--header and --no-header need a table, not .npy files")
    if flags.out is None:
        if flags.overwrite:
            parser.error("--overwrite needs --out")
    elif flags.out.is_dir() or not flags.out.parent.is_dir() or is_array_file(flags.out):
        parser.error(f"--out: expected a text file in a folder that exists, got {flags.out}")
    elif flags.out.exists():
        if not flags.out.is_file() or any(p.exists() and flags.out.samefile(p) for p in inputs):
            parser.error(f"--out: {flags.out} is an input, or not an ordinary file")
        if not flags.overwrite:
            parser.error(f"--out: {flags.out} exists; add --overwrite to replace it")


def _scores(flags: argparse.Namespace, items: Embeddings) -> np.ndarray | None:
    if flags.scores is None:
        return items.scores
    scores = read_scores(flags.scores, len(items.values))
    if len(scores) != len(items.values):
        raise DataError(
            f"{flags.scores} has {len(scores):,} scores, but {flags.file} has "
            f"{len(items.values):,} rows"
        )
    return scores


def _given(flags: argparse.Namespace, items: Embeddings) -> np.ndarray | None:
    if flags.given is None:
        return None
    given = read_embeddings(flags.given, header=flags.header, like=items)
    if given.values.shape[1] != items.values.shape[1]:
        raise DataError(
            f"{flags.given} has {given.values.shape[1]} features, but {flags.file} has "
            f"{items.values.shape[1]}"
        )
    _describe(flags.given, given, None, flags.similarity)
    return given.values


def _describe(
    path: Path, items: Embeddings, scores: np.ndarray | None, similarity: str | None
) -> None:
    count, width = items.values.shape
    names = f" ({listed(items.names)})" if items.names else ""
    tell("; ".join([f"{path}: {count:,} rows of {width:,} features{names}", *items.notes]))
    usable = np.ones(count, bool) if scores is None else np.isfinite(scores)
    step = max(1, _NUMBERS_AT_ONCE // width)
    for start in range(0, count, step):
        rows, fine = items.values[start : start + step], usable[start : start + step]
        fine &= np.isfinite(rows).all(1) & (similarity == "rbf" or rows.any(1))
    if not usable.all():
        zeros = "" if similarity == "rbf" else ", or only zeros"
        tell(
            f"warning: {path}: skipping {(~usable).sum():,} row(s) with a value that is missing "
            f"or not finite{zeros}; the first is at {items.place_of(int(usable.argmin()))}"
        )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _parser() -> parsing.Parser:
    parser = parsing.Parser(
        "select",
        "Pick rows of a file of embeddings that are unlike each other, by greedy DPP selection. "
        "Their indices are printed one to a line, in the order chosen. The first row of data is 0.",
        usage="%(prog)s FILE -k K [flags]",
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="A .npy file or a CSV, with one item to a row.")
    add("-k", type=parsing.whole, required=True, help="How many rows to pick.")
    text = "Write the indices to this text file instead of printing them."
    add("--out", type=Path, metavar="FILE", help=text)
    add("--overwrite", action="store_true", help="Let --out replace a file that exists.")
    parser.add_device()

    choice = parser.add_argument_group("selection")
    add = choice.add_mutually_exclusive_group().add_argument
    text = "Favour rows with high scores, read from this .npy file or CSV of one score to a row."
    add("--scores", type=Path, metavar="FILE", help=text)
    text = "Read the scores from this column of the embeddings' CSV instead."
    add("--score-column", metavar="COLUMN", help=text)
    add = choice.add_argument
    text = "At 0 the picks are the top scores, and at 1 the scores are ignored. Default: 0.5."
    add("--diversity", type=float, help=text)
    text = "How the similarity of two rows is measured. Default: cosine."
    add("--similarity", choices=("cosine", "dot", "rbf"), help=text)
    text = "The length scale of rbf. Default: the median distance between rows."
    add("--length-scale", type=float, help=text)
    text = (
        "A small number added to each row's similarity to itself, which keeps the picks spread out "
        "when there are more picks than features. Default: 1e-4 of that similarity."
    )
    add("--ridge", type=float, help=text)
    text = "A file of embeddings that you already have. The picks will differ from them too."
    add("--given", type=Path, metavar="FILE", help=text)
    text = "Make each pick differ only from the WINDOW - 1 picks before it, as in a feed."
    add("--window", type=parsing.whole, help=text)

    add = parser.add_argument_group(
        "reading a CSV", "Give a column by its name or, if there is no header, its number from 1."
    ).add_argument
    columns: dict[str, Any] = {"type": _names, "action": "extend", "default": []}
    text = "Use only these columns as features. B:C means the columns from B to C."
    add("--columns", metavar="A,B:C", help=text, **columns)
    add("--ignore", metavar="A,B:C", help="Do not use these columns as features.", **columns)
    text = "Whether a header names the columns. By default this is judged from the file."
    add("--header", action=argparse.BooleanOptionalAction, help=text)
    return parser
