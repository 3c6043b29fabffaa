"""Which columns of a source are the embedding.

A column of vectors is. Otherwise the columns of numbers are, less those that plainly hold ids.
Where two readings remain, an error names the column and the flag.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np

from gridood.cli.embeddings.arrays import ArraySource
from gridood.cli.embeddings.source import Source
from gridood.errors import DataError
from gridood.tasks.files.table import listed

NAMES_A_ROW = re.compile(
    r"(?i:unnamed: \d+|#|no\.?|row|(__index_)?level_\d_*|(.*[ _.-])?(id|idx|index|key))"
    r"|.*[a-z](Id|ID)"
)
NAMES_NO_FEATURE = re.compile(r"(.*[ _.-])?(label|target|class|score|relevance|weight)s?", re.I)
_NAMES_VECTORS = re.compile(r"(.*[ _.-])?(emb|embed|embedding|vec|vector)s?", re.I)
_NAMES_OTHER_LISTS = re.compile(r"(.*[ _.-])?(ids|indices|mask|tokens|labels)", re.I)
# Fewer whole numbers than this may well all differ by chance.
_ENOUGH_TO_BE_IDS = 20


def feature_names(
    source: Source, columns: Sequence[str], ignore: Sequence[str], taken: Collection[str]
) -> list[str]:
    """One column of vectors, or columns of numbers. Those `taken` have another job."""
    ignored = {*_expanded(source, ignore), *taken}
    names = [name for name in _expanded(source, columns) or source.names if name not in ignored]
    vectors = [name for name in names if name in source.vector_names]
    if columns and vectors and len(names) > 1:
        raise DataError(
            f"{source.path}: --columns: expected one column of vectors, or columns of numbers, "
            f"got {listed(names)}"
        )
    if not columns:
        vectors = [name for name in vectors if not _NAMES_OTHER_LISTS.fullmatch(name)]
        if vectors:
            return [_only_vectors(source, vectors, names)]
        if isinstance(source, ArraySource):
            raise source.no_vectors()
        names = _number_columns(source, names)
    if not names:
        raise DataError(
            f"{source.path}: no column of features is left among {listed(source.names)}"
        )
    return names


def refuse_a_stand_in(source: Source, name: str, width: int) -> None:
    """A short vector, such as a bounding box, may lie beside an embedding of many columns."""
    others = [other for other in source.names if other != name]
    if len(others) <= width or isinstance(source, ArraySource):
        return
    fractions = [n for n in others if not source.is_text(n) and (source.numbers(n) % 1 > 0).any()]
    if len(fractions) > width:
        raise DataError(
            f"{source.path}: the embedding could be column {name}, or the columns "
            f"{listed(fractions)}. Say which with --columns"
        )


def _only_vectors(source: Source, vectors: list[str], names: list[str]) -> str:
    rivals = vectors
    if not any(map(_NAMES_VECTORS.fullmatch, vectors)):
        rivals = [name for name in names if name in vectors or _NAMES_VECTORS.fullmatch(name)]
    if len(rivals) > 1:
        raise DataError(
            f"{source.path}: the embedding could be {' or '.join(rivals[:8])}. Say which with "
            "--columns"
        )
    return vectors[0]


def _expanded(source: Source, wanted: Sequence[str]) -> list[str]:
    """B:C is the columns from B to C."""
    names, found = source.names, []
    for entry in wanted:
        ends = [entry] if entry in names else entry.split(":", 1)
        for end in ends:
            source.require(end)
        start, stop = sorted(names.index(end) for end in (ends[0], ends[-1]))
        found += names[start : stop + 1]
    return list(dict.fromkeys(found))


def _number_columns(source: Source, names: list[str]) -> list[str]:
    """Without those that plainly hold ids, text or nothing. One in doubt raises DataError."""
    for name in filter(_NAMES_VECTORS.fullmatch, names):
        if source.is_text(name) or not len(_finite(source, name)):
            raise _in_doubt(source, name, "is named like the embedding, but holds no vectors")
    plain = [name for name in names if NAMES_A_ROW.fullmatch(name) or source.is_text(name)]
    rest = [name for name in names if name not in plain]
    has_fractions = any((_finite(source, name) % 1 > 0).any() for name in rest)
    for name in rest:
        values = _finite(source, name)
        counts_rows = name == source.names[0] and _counts_rows(values)
        if not len(values) or (counts_rows and len(values) > 2):
            plain.append(name)
        elif counts_rows and not source.has_names and values[0] in (0, has_fractions):
            raise _in_doubt(source, name, "may count the rows")
        elif doubt := _doubt(name, values, has_fractions):
            raise _in_doubt(source, name, doubt)
    if plain:
        source.notes.append(f"without the id, text or empty column(s) {listed(plain)}")
    return [name for name in names if name not in plain]


def _finite(source: Source, name: str) -> np.ndarray:
    values = source.numbers(name)
    return values[np.isfinite(values)]


def _counts_rows(values: np.ndarray) -> bool:
    return bool((values % 1 == 0).all() and (np.diff(values) == 1).all())


def _doubt(name: str, values: np.ndarray, has_fractions: bool) -> str | None:
    if NAMES_NO_FEATURE.fullmatch(name):
        return "is not named like a feature"
    if (values % 1 > 0).any():
        return None
    distinct = len(np.unique(values))
    if distinct > 1 and has_fractions:
        return "has whole numbers where others have fractions, so it may be an id or a label"
    rises = len(values) > 2 and (np.diff(values) > 0).all()
    if distinct == len(values) and (len(values) >= _ENOUGH_TO_BE_IDS or rises):
        return "has a different whole number in each row, so it may be an id"
    return None


def _in_doubt(source: Source, name: str, doubt: str) -> DataError:
    return DataError(
        f"{source.path}: column {name} {doubt}. Leave it out with --ignore, or name the features "
        "with --columns FIRST:LAST"
    )
