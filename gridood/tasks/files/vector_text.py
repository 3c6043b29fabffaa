"""A vector in one cell of text, as Python, NumPy, torch and Postgres print it."""

import re

import numpy as np

BRACKETED = re.compile(r"[\[{(]\s*[-+.]*\d[-+\d.eE,;\s]*[\]})]")
_OPENS = re.compile(r"\s*(array|tensor)?[\[({]")
_WRAPPING = re.compile(r"\b(np\.\w+|array|tensor)(?=\()|\b\w+=(\([^)]*\)|[^\s,)]+)")
_SIGNS = str.maketrans("[](){},;\N{MINUS SIGN}", "        -")
_ENTRY = re.compile(
    r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)|null|none|\.\.\.|…", re.I
)
_SECOND_ROW = re.compile(r"\]\s*,?\s*\[")
_ENOUGH_TO_TELL = 200  # characters


def is_vector(cell: str) -> bool:
    """Judged from its start, so that a damaged vector is one too, and `parse_vector` says why."""
    entries = _entries(cell[:_ENOUGH_TO_TELL])
    if len(cell) > _ENOUGH_TO_TELL:
        entries = entries[:-1]
    if not entries or not all(map(_ENTRY.fullmatch, entries)):
        return False
    if _OPENS.match(cell):
        return len(entries) > 1 or _is_open(cell)
    return len(entries) > 1 and "." in entries[0] and entries[0][-1].isdigit()


def parse_vector(cell: str) -> np.ndarray:
    """In float64. Raises ValueError with the cause."""
    if "..." in cell or "…" in cell:
        raise ValueError(
            "the vector was printed with ... in place of most of its numbers, which are lost. Save "
            "the vectors again, as Parquet or after .tolist()"
        )
    if _is_open(cell):
        raise ValueError("the vector's bracket is never closed. It is cut short, or needs quotes")
    if cell.count("[") > 1 and _SECOND_ROW.search(cell):
        raise ValueError("expected one vector, got a matrix")
    entries = _entries(cell)
    if "n" in cell or "N" in cell:
        entries = ["nan" if entry.lower() in ("null", "none") else entry for entry in entries]
    try:
        return np.array(entries, np.float64)
    except ValueError:
        word = next(entry for entry in entries if not _ENTRY.fullmatch(entry))
        raise ValueError(f"expected a vector of numbers, got {word[:60]!r}") from None


def _entries(cell: str) -> list[str]:
    return (_WRAPPING.sub("", cell) if "(" in cell else cell).translate(_SIGNS).split()


def _is_open(cell: str) -> bool:
    return sum(map(cell.count, "[({")) > sum(map(cell.count, "])}"))
