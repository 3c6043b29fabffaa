"""Files with one value for each item: scores, a mask or groups."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from gridood.cli.embeddings.features import NAMES_A_ROW, NAMES_NO_FEATURE
from gridood.cli.embeddings.formats import is_table, open_source
from gridood.cli.embeddings.source import Source
from gridood.cli.embeddings.tables import TableSource
from gridood.errors import DataError
from gridood.tasks.files.table import HeaderError, find_labels, listed


@dataclasses.dataclass(frozen=True)
class Owner:
    """The items that the values belong to."""

    name: str
    count: int
    id_column: str | None = None
    ids: pd.Series | None = None


def read_scores(path: Path, owner: Owner) -> np.ndarray:
    """In float64, (N,). The count of items tells a header of 0 from a score."""
    try:
        source = open_source(path)
    except HeaderError:
        source = open_source(path, header=False)
    if isinstance(source, TableSource) and not source.has_names:
        last = source.texts(source.names[-1])
        if len(last) == owner.count + 1 and str(last.iloc[0]) == "0":
            source = open_source(path, header=True)
    names = [name for name in source.names if not source.is_text(name)]
    scores = source.numbers(_only_column(source, names or source.names, owner, "scores"))
    _check_order(source, len(scores), owner, "scores")
    return scores


def read_labels(path: Path, owner: Owner) -> pd.Series:
    """As text, (N,). Words look like a header, so the count of items says whether there is one."""
    source = _table_of_labels(path, owner.count) if is_table(path) else open_source(path)
    labels = source.texts(_only_column(source, source.names, owner, "values"))
    _check_order(source, len(labels), owner, "values")
    return labels.reset_index(drop=True)


def _table_of_labels(path: Path, count: int) -> Source:
    source = TableSource(find_labels(path, header=False))
    cells = source.texts(source.names[-1]).fillna("")
    if not len(cells):
        return source
    top = cells.iloc[0]
    is_unique = not cells.iloc[1:].eq(top).any()
    is_title = is_unique and (NAMES_NO_FEATURE.fullmatch(top) or top.lower() == "group")
    if is_title or (len(cells) == count + 1 and (is_unique or top == "0")):
        return TableSource(find_labels(path, header=True))
    return source


def _only_column(source: Source, names: list[str], owner: Owner, what: str) -> str:
    if len(names) > 1:
        names = [name for name in names if source.texts(name).notna().any()]
        plain = [name for name in names if name != owner.id_column]
        names = [name for name in plain if not NAMES_A_ROW.fullmatch(name)] or plain[-1:]
    if len(names) != 1:
        raise DataError(f"{source.path}: expected one column of {what}, got {listed(source.names)}")
    return names[0]


def _check_order(source: Source, count: int, owner: Owner, what: str) -> None:
    """Values go by their place, so ids beside them must be in the items' order."""
    if count != owner.count:
        raise DataError(
            f"{source.path} has {count:,} {what}, but {owner.name} has {owner.count:,} rows"
        )
    if owner.ids is None or not source.has_names or owner.id_column not in source.names:
        return
    ids, wanted = source.texts(owner.id_column).reset_index(drop=True), owner.ids
    if (differs := ids.ne(wanted).fillna(False).to_numpy(bool)).any():
        index = int(differs.argmax())
        raise DataError(
            f"{source.place(index, owner.id_column)}: expected {wanted[index]!r}, as in "
            f"{owner.name}, got {ids[index]!r}. Put both in one order"
        )
