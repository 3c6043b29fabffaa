"""`gridood coreset`."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from gridood._runtime import ranks
from gridood._runtime.devices import rank_device
from gridood._runtime.progress import reporting
from gridood.cli import parsing, picking
from gridood.cli.embeddings.arrays import as_tensor
from gridood.cli.embeddings.shards import Embeddings
from gridood.cli.embeddings.values import read_labels
from gridood.coresets import coreset
from gridood.errors import DataError

_TRUE, _FALSE = ("true", "t", "yes", "1", "1.0"), ("false", "f", "no", "0", "0.0")


def main(arguments: list[str]) -> None:
    parser = _parser()
    flags = parser.parse(arguments)
    columns = [flags.given_column, flags.mask_column, flags.group_column]
    picking.check(parser, flags, [flags.mask, flags.groups], columns)
    device = rank_device(flags.device)
    with ranks.joined(device), reporting(True) as progress:
        items = picking.read_items(flags, progress, texts=columns)
        given = picking.read_given(flags, items)
        usable = items.usable()
        mask = _truths(flags, items, usable, flags.mask, flags.mask_column)
        is_given = _truths(flags, items, usable, None, flags.given_column)
        if is_given is not None:
            mask = ~is_given if mask is None else mask & ~is_given
        pickable = usable if mask is None else usable & mask
        groups = _groups(flags, items, pickable)
        picking.require_ids(flags, items, pickable)
        picking.describe(items, usable)
        earlier = [] if is_given is None else _rows_of(items, is_given)
        if given:
            picking.describe(given, given.usable())
            earlier += [as_tensor(shard.values) for shard in given.shards]
        picks = coreset(
            [shard.values for shard in items.shards],
            picking.count_of(flags, items),
            given=earlier or None,
            mask=mask,
            groups=groups,
            device=device,
            process_group=ranks.group(device),
            progress=progress,
        )
    picking.write(flags, items, picks.tolist())


def _cells(
    flags: argparse.Namespace, items: Embeddings, path: Path | None, column: str | None
) -> pd.Series | None:
    if path:
        return read_labels(path, picking.owner_of(flags, items))
    return items.texts[column] if column else None


def _truths(
    flags: argparse.Namespace,
    items: Embeddings,
    usable: np.ndarray,
    path: Path | None,
    column: str | None,
) -> np.ndarray | None:
    if (cells := _cells(flags, items, path, column)) is None:
        return None
    words = cells.fillna("").str.strip().str.lower()
    if (wrong := usable & ~words.isin(_TRUE + _FALSE).to_numpy(bool)).any():
        index = int(wrong.argmax())
        found = repr(cells[index][:60]) if words[index] else "nothing"
        raise DataError(
            f"{path or f'column {column}'}: expected true or false, or 1 or 0, got {found} for "
            f"the item at {items.place_of(index)}"
        )
    return words.isin(_TRUE).to_numpy(bool, copy=True)


def _groups(
    flags: argparse.Namespace, items: Embeddings, pickable: np.ndarray
) -> np.ndarray | None:
    """Numbers for the labels, in the labels' own order."""
    if (cells := _cells(flags, items, flags.groups, flags.group_column)) is None:
        return None
    picking.require_cells(items, cells, pickable, f"group in {flags.groups or flags.group_column}")
    codes, labels = cells.fillna("").str.strip().factorize(sort=True)
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce")
    if (numbers.notna() | (labels == "")).all():  # 9 comes before 10, and 1.0 is 1.
        return numbers.factorize(sort=True)[0][codes]
    return codes


def _rows_of(items: Embeddings, wanted: np.ndarray) -> list[torch.Tensor]:
    parts = [as_tensor(shard.values) for shard in items.shards]
    masks = torch.from_numpy(wanted).split([len(part) for part in parts])
    return [part[mask] for part, mask in zip(parts, masks, strict=True)]


def _parser() -> parsing.Parser:
    parser = picking.parser_for(
        "coreset",
        "Pick rows that represent a set of embeddings, best first, to label or to train on. The "
        "files may be larger than memory, and under torchrun the ranks share the work.",
    )
    choice = parser.add_argument_group("selection")
    add = choice.add_argument
    text = "A file or folder of embeddings that you already have. The picks cover what they do not."
    add("--given", type=Path, action="append", default=[], metavar="FILE", help=text)
    text = "A column that is true for the rows that you already have."
    add("--given-column", metavar="COLUMN", help=text)
    add = choice.add_mutually_exclusive_group().add_argument
    text = "A file with true or 1 for each row that may be picked, and false or 0 for the others."
    add("--mask", type=Path, metavar="FILE", help=text)
    add("--mask-column", metavar="COLUMN", help="Read the mask from this column instead.")
    add = choice.add_mutually_exclusive_group().add_argument
    text = "A file with each row's class or source. The groups get equal shares of the picks."
    add("--groups", type=Path, metavar="FILE", help=text)
    add("--group-column", metavar="COLUMN", help="Read the groups from this column instead.")
    return parser
