"""The embeddings of one or several files, numbered through as one list of items."""

import contextlib
import dataclasses
import resource
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from gridood._runtime.progress import Progress, silent
from gridood.cli.embeddings.arrays import ArraySource, as_tensor
from gridood.cli.embeddings.features import feature_names, refuse_a_stand_in
from gridood.cli.embeddings.formats import open_source
from gridood.cli.embeddings.source import Matrix, Source
from gridood.cli.embeddings.spool import Spool
from gridood.errors import DataError
from gridood.tasks.files.table import listed

_NUMBERS_AT_ONCE = 2**20


@dataclasses.dataclass(frozen=True)
class Shard:
    path: Path
    values: Matrix  # mapped
    rows: np.ndarray | None  # each item's row in a text file


@dataclasses.dataclass(frozen=True)
class Layout:
    """The columns of a first file, which later files are held to."""

    path: Path
    names: list[str]
    has_names: bool
    features: list[str]
    has_vectors: bool  # whether `features` is one column of vectors
    is_wide: bool = False  # whether it gave float64, as equal rows must stay equal


@dataclasses.dataclass(frozen=True)
class Embeddings:
    shards: list[Shard]
    layout: Layout
    notes: list[str]  # how the first file was read, for the user to check
    numbers: dict[str, np.ndarray]  # the other columns that were asked for
    texts: dict[str, pd.Series]

    def __len__(self) -> int:
        return sum(len(shard.values) for shard in self.shards)

    @property
    def name(self) -> str:
        first, last = self.shards[0].path, self.shards[-1].path
        return str(first) if len(self.shards) == 1 else f"{first} to {last}"

    @property
    def width(self) -> int:
        return self.shards[0].values.shape[1]

    def joined(self) -> torch.Tensor:
        """All rows (N, D). Several shards are copied into memory."""
        parts = [as_tensor(shard.values) for shard in self.shards]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def usable(self, allow_zeros: bool = False) -> np.ndarray:
        """Whether each row is finite, and has a direction."""
        step = max(1, _NUMBERS_AT_ONCE // self.width)
        pieces = (rows for shard in self.shards for rows in as_tensor(shard.values).split(step))
        usable, done = np.empty(len(self), bool), 0
        for rows in pieces:
            sizes = rows.abs().amax(1)
            usable[done : done + len(rows)] = (
                sizes.isfinite() & (allow_zeros | (sizes > 0))
            ).numpy()
            done += len(rows)
        return usable

    def place_of(self, index: int) -> str:
        own = index
        for shard in self.shards:
            if own < len(shard.values):
                break
            own -= len(shard.values)
        row = own if shard.rows is None else shard.rows[own]
        if len(self.shards) > 1:
            return f"index {index}, in row {row} of {shard.path}"
        return f"index {index}" if shard.rows is None else f"index {index}, in row {row}"


def read_embeddings(
    files: Sequence[Path],
    *,
    header: bool | None = None,
    separator: str | None = None,
    columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
    numbers: Sequence[str] = (),
    texts: Sequence[str] = (),
    like: Layout | None = None,
    progress: Progress = silent,
) -> Embeddings:
    """The features are `columns`, or else those that look like features and are not in `ignore`.

    The columns `numbers` and `texts` are read too, and are no features. With `like`, the features
    are those of that other file, if this one has its columns.
    """
    _allow_maps(len(files))
    shards, layout, notes = [], None, []
    found_numbers: dict[str, list[np.ndarray]] = {name: [] for name in numbers}
    found_texts: dict[str, list[pd.Series]] = {name: [] for name in texts}
    with contextlib.closing(Spool()) as spool:
        for done, path in enumerate(files):
            progress("reading", done, len(files))
            source = open_source(path, header, separator)
            if (rows := source.row_numbers()) is not None and not len(rows):
                continue  # Jobs that write shards leave some empty.
            for name in (*numbers, *texts):
                source.require(name)
            if layout is None:
                layout = _first_layout(source, columns, ignore, [*numbers, *texts], like)
                notes = source.notes
            values = _values(source, layout, spool, is_named=bool(columns or like))
            layout = dataclasses.replace(layout, is_wide=layout.is_wide or values.itemsize == 8)
            for name, parts in found_numbers.items():
                parts.append(_one_each(source, name, source.numbers(name), len(values)))
            for name, series in found_texts.items():
                series.append(_one_each(source, name, source.texts(name), len(values)))
            if len(values):
                shards.append(Shard(path, values, rows))
        progress("reading", len(files), len(files))
        if not shards or layout is None:
            raise DataError(f"{listed(list(map(str, files)))} has no rows of data")
        shards = _of_one_width(shards, spool)
    return Embeddings(
        shards,
        layout,
        notes,
        {name: np.concatenate(parts) for name, parts in found_numbers.items()},
        {name: pd.concat(series, ignore_index=True) for name, series in found_texts.items()},
    )


def _allow_maps(count: int) -> None:
    """Each map holds a file open, and the usual limit is 1,024 or 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if count > 50 and soft != resource.RLIM_INFINITY:
        wanted = soft + 2 * count
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def _first_layout(
    source: Source,
    columns: Sequence[str],
    ignore: Sequence[str],
    taken: Sequence[str],
    like: Layout | None,
) -> Layout:
    if like and _follows(source, like):
        columns = like.features
    features = feature_names(source, columns, ignore, taken)
    has_vectors = features[0] in source.vector_names or isinstance(source, ArraySource)
    if has_vectors and len(features) > 1:
        raise DataError(f"{source.path}: --columns: expected one array, got {listed(features)}")
    is_wide = like is not None and like.is_wide
    return Layout(source.path, source.names, source.has_names, features, has_vectors, is_wide)


def _follows(source: Source, like: Layout) -> bool:
    """Whether its features must be the other file's. Columns of numbers are matched by name."""
    if source.names == like.names:
        return True
    if not (source.has_names and like.has_names):
        return False
    return like.features[0] in source.names if like.has_vectors else not source.vector_names


def _values(source: Source, layout: Layout, spool: Spool, is_named: bool) -> Matrix:
    """`is_named` says that the user chose the features, so other columns do not matter."""
    lacking = [name for name in layout.features if name not in source.names]
    extra = [name for name in source.names if name not in layout.names]
    if lacking or (extra and not is_named and not layout.has_vectors):
        raise DataError(
            f"the shards disagree: {source.path} has the columns {listed(source.names)}, but "
            f"{layout.path} has {listed(layout.names)}"
        )
    if not layout.has_vectors:
        return source.matrix(layout.features, spool, layout.is_wide)
    values = source.vectors(layout.features[0], spool, layout.is_wide)
    if not is_named and source.path == layout.path and values.shape[1]:
        refuse_a_stand_in(source, layout.features[0], values.shape[1])
    return values


def _one_each(source: Source, name: str, cells: pd.Series, count: int) -> pd.Series:
    if len(cells) != count:
        raise DataError(f"{source.path}: {name} has {len(cells):,} values for {count:,} vectors")
    return cells


def _of_one_width(shards: list[Shard], spool: Spool) -> list[Shard]:
    """A shard whose vectors are all missing gets the others' width."""
    filled = [shard for shard in shards if shard.values.shape[1]]
    if not filled:
        raise DataError(f"{shards[0].path}: every vector is missing")
    width = filled[0].values.shape[1]
    for shard in filled:
        if shard.values.shape[1] != width:
            first = int(as_tensor(shard.values[:, 0]).isfinite().byte().argmax())
            raise DataError(
                f"the shards disagree: {shard.path}, row "
                f"{first if shard.rows is None else shard.rows[first]} has "
                f"{shard.values.shape[1]:,} numbers, but those of {filled[0].path} have {width:,}"
            )
    gap = np.full((1, width), np.nan, np.float16)
    return [
        shard
        if shard.values.shape[1]
        else dataclasses.replace(shard, values=spool.mapped(gap for _ in shard.values))
        for shard in shards
    ]
