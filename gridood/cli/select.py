"""`gridood select`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gridood import dpp
from gridood._runtime.devices import memory_of, resolve_device
from gridood._runtime.progress import Progress, reporting
from gridood._runtime.text import flag_of
from gridood.cli import parsing, picking
from gridood.cli.embeddings.shards import Embeddings
from gridood.cli.embeddings.values import read_scores
from gridood.errors import RunError

_SETTINGS = ("diversity", "similarity", "length_scale", "ridge", "window")


def main(arguments: list[str]) -> None:
    parser = _parser()
    flags = parser.parse(arguments)
    settings = {name: value for name in _SETTINGS if (value := getattr(flags, name)) is not None}
    _check(parser, flags, settings)
    picking.check(parser, flags, [flags.scores], [flags.score_column])
    device = resolve_device(flags.device)
    allow_zeros = flags.similarity == "rbf"
    with reporting(True) as progress:
        is_cosine = flags.similarity in (None, "cosine")
        items = picking.read_items(
            flags, progress, numbers=[flags.score_column], is_cosine=is_cosine
        )
        scores = items.numbers.get(flags.score_column)
        if flags.scores:
            scores = read_scores(flags.scores, picking.owner_of(flags, items))
        given = picking.read_given(flags, items)
        usable = items.usable(allow_zeros)
        if scores is not None:
            usable &= np.isfinite(scores)
        picking.require_ids(flags, items, usable)
        picking.describe(items, usable, allow_zeros)
        if given:
            picking.describe(given, given.usable(allow_zeros), allow_zeros)
            settings["given"] = given.joined().to(device)
        k = picking.count_of(flags, items)
        picks = _select(items, k, device, progress, scores=scores, **settings)
    why_short = " (with --ridge 0, picks end at the rank)" if flags.ridge == 0 else ""
    picking.write(flags, items, picks, why_short)


def _select(
    items: Embeddings, k: int, device: torch.device, progress: Progress, **settings: Any
) -> list[int]:
    size = sum(shard.values.nbytes for shard in items.shards)
    if device.type != "cpu" and size > memory_of(device):
        raise RunError(f"{size / 1e9:.1f} GB do not fit {device}: use --device cpu")
    if len(items.shards) > 1 and size > memory_of(torch.device("cpu")):
        raise RunError(f"{size / 1e9:.1f} GB do not fit in memory: use gridood coreset")
    k = min(k, len(items))
    progress("selecting", 0, k)
    try:
        picks = dpp.select(
            items.joined().to(device),
            k,
            progress=lambda done: progress("selecting", done, k),
            **settings,
        )
    except torch.OutOfMemoryError as error:
        raise RunError(f"{error}; choose a smaller -k") from error
    return picks.tolist()


def _check(parser: parsing.Parser, flags: argparse.Namespace, settings: dict[str, Any]) -> None:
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


def _parser() -> parsing.Parser:
    parser = picking.parser_for(
        "select",
        "Pick rows of embeddings that are unlike each other, by greedy DPP selection, as for "
        "reranking. To choose data to label or to train on, use `gridood coreset`.",
    )
    choice = parser.add_argument_group("selection")
    add = choice.add_mutually_exclusive_group().add_argument
    text = "Favour rows with high scores, read from this file of one score to a row."
    add("--scores", type=Path, metavar="FILE", help=text)
    text = "Read the scores from this column of the embeddings' files instead."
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
    text = "A file or folder of embeddings that you already have. The picks differ from them too."
    add("--given", type=Path, action="append", default=[], metavar="FILE", help=text)
    text = "Make each pick differ only from the WINDOW - 1 picks before it, as in a feed."
    add("--window", type=parsing.whole, help=text)
    return parser
