"""Tables of numbers in text files, as people and spreadsheets save them."""

import collections
import contextlib
import csv
import dataclasses
import itertools
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from gridood.errors import one_line
from gridood.tasks.from_file import DataError

# The layout is judged from this many lines.
_SAMPLE_LINES = 100
# Of two that fit equally the earlier wins, as ; must for 0,5;0,7.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(inf|infinity|nan)", re.I)
_MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

_Rows = dict[int, list[str]]  # cells, by their line's number


class HeaderError(DataError):
    """A first row that could be a header or data."""


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows that hold data. Without a header, the columns are named 1, 2, 3 and so on."""

    path: Path
    cells: pd.DataFrame  # indexed by line number
    has_header: bool
    decimal: str
    notes: list[str]  # how the file was read, for the user to check

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def is_text(self, name: str) -> bool:
        """Whether the column has more words than numbers."""
        values, wrong = self._parsed(name)
        return bool(wrong.sum() > (~np.isnan(values)).sum())

    def numbers(self, name: str) -> np.ndarray:
        """The column in float64, with NaN where a value is missing."""
        values, wrong = self._parsed(name)
        if wrong.any():
            line = self.cells.index[wrong.argmax()]
            raise DataError(
                f"{self.path}, line {line}, column {name}: expected a number, "
                f"got {str(self.cells.at[line, name])[:60]!r}"
            )
        return values

    def _parsed(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        if name not in self.cells:
            raise DataError(f"{self.path} has no column {name!r}; it has {listed(self.names)}")
        column = self.cells[name]
        if column.dtype.kind in "biuf":
            return column.to_numpy(np.float64), np.zeros(len(column), bool)
        texts = column.map(self._plain)
        values = pd.to_numeric(texts, errors="coerce").to_numpy(np.float64)
        return values, np.isnan(values) & ~texts.isin(_MISSING).to_numpy()

    def _plain(self, cell: object) -> str:
        text = str(cell).strip().lower().replace("\N{MINUS SIGN}", "-")
        if self.decimal == "." or not isinstance(cell, str):
            return text
        return text.replace(".", "?").replace(",", ".")  # A dot may group thousands here.


def listed(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:4], "...", *names[-3:]])


def read_table(path: Path, header: bool | None = None) -> Table:
    """Finds the separator, any title and, unless `header` says, whether there is a header."""
    try:
        return _read(path, header)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from error
    except pd.errors.ParserError as error:
        cause = one_line(error).removeprefix("Error tokenizing data. C error: ")
        raise DataError(f"{path}: {cause}") from error


def _read(path: Path, header: bool | None) -> Table:
    if path.exists() and not path.is_file():
        raise DataError(f"{path}: expected a file, not a folder or a pipe")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = list(itertools.islice(file, _SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise DataError(f"{path} is not UTF-8 text: save it as CSV UTF-8, or as a .npy file")
    splits = {}
    for separator in _SEPARATORS:
        with contextlib.suppress(csv.Error):  # A wide row is one huge cell to a wrong separator.
            splits[separator] = _split(lines, separator)
    if not splits:
        raise DataError(f"{path}: expected a table, but a cell in its first lines never ends")
    separator = max(splits, key=lambda s: sum(map(_count_numbers, splits[s].values())))
    first, names, titles = _layout(path, splits[separator], header)
    body = [row for line, row in splits[separator].items() if line >= first]
    decimal = _decimal_mark(path, body) if separator != "," else "."
    width = max(len(names), *map(len, body))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `numbers` names the stray cell.
        cells = pd.read_csv(
            path,
            sep=r"\s+" if separator == " " else separator,
            decimal=decimal,
            names=range(width),
            skiprows=first - 1,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            encoding="utf-8-sig",
            encoding_errors="replace",
        )
    cells.index += first
    present = cells.notna()
    _refuse_long_rows(path, present, len(names) or _usual_width(body))
    used = [place for place, some in enumerate(present.any()) if some or any(names[place:][:1])]
    rows = present.any(axis=1)
    cells = cells.loc[rows, used]
    cells.columns = _unique([names[place] if names else str(place + 1) for place in used])
    notes = [f"separated by {_SEPARATORS[separator]}"] * (width > 1)
    notes += ["with a header" if names else "with no header"]
    notes += [f"{titles} line(s) of title skipped"] * (titles > 0)
    if len(gaps := rows.index[~rows & (rows.index < cells.index[-1])]):
        notes.append(f"{len(gaps):,} empty row(s) not counted, the first at line {gaps[0]}")
    return Table(path, cells, bool(names), decimal, notes)


def _split(lines: list[str], separator: str) -> _Rows:
    """The rows that are not empty. As in pandas, a line break within quotes starts no new line."""
    texts = [line.strip() for line in lines] if separator == " " else lines
    rows = {
        number: [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in row]
        for number, row in enumerate(
            csv.reader(texts, delimiter=separator, skipinitialspace=True), 1
        )
    }
    return {number: row for number, row in rows.items() if any(row)}


def _count_numbers(row: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in row)


def _filled_width(row: list[str]) -> int:
    return max((place + 1 for place, cell in enumerate(row) if cell), default=0)


def _usual_width(rows: list[list[str]]) -> int:
    return collections.Counter(map(len, rows)).most_common(1)[0][0]


def _layout(path: Path, rows: _Rows, header: bool | None) -> tuple[int, list[str], int]:
    """The first line of data, the header's names if there is one, and the lines of title."""
    counts = sorted(filter(None, map(_count_numbers, rows.values())))
    if not counts:
        raise DataError(f"{path}: expected rows of numbers, one number to a column, and found none")

    def is_data(row: list[str]) -> bool:
        missing = sum(cell.lower() in _MISSING[1:] for cell in row)
        found = _count_numbers(row) + missing
        whole = found > 0 and found == sum(map(bool, row))
        return whole or 2 * found >= counts[len(counts) // 2]

    above = list(itertools.takewhile(lambda row: not is_data(row), rows.values()))
    lines = list(rows)[len(above) :]
    top, *rest = (rows[line] for line in lines)
    width = _usual_width([top, *rest])
    for place in reversed(range(len(above) if header is not False else 0)):
        names = [re.sub(r"^#\s*", "", name) for name in above[place][above[place][0] == "#" :]]
        missing = max(0, _filled_width(top) - len(names))  # R names no column of row names.
        wide = 2 * sum(map(bool, names)) >= max(width - 1, _filled_width(top))
        if wide and missing <= 1 and (width > 1 or len(names) == 1):
            return list(rows)[place + 1], [""] * missing + names, place
    if header is None and rest:
        header = _numbers_the_columns(path, lines[0], top, rest)
    if header and not rest:
        raise DataError(f"{path} has no rows below its header")
    if header:
        return lines[1], [""] * (len(top) == width - 1) + top, len(above)
    return lines[0], [], len(above)


def _numbers_the_columns(path: Path, line: int, top: list[str], rest: list[list[str]]) -> bool:
    """Whether a row like 0,1,2, which pandas writes by default, is a header."""
    places = [place for place, cell in enumerate(top) if _NUMBER.fullmatch(cell)]
    found = [top[place] for place in places]
    if found in ([str(start + n) for n in range(len(found))] for start in (0, 1)):
        below = [row[place] for row in rest for place in places if place < len(row)]
        fractions = not all(re.fullmatch(r"[-+]?\d*", cell) for cell in below)
        if fractions and (len(found) > 1 or not top[0]):
            return True
    elif not any(
        re.search(r"[^\W\d]", cell)
        and not _NUMBER.fullmatch(cell)
        and cell.lower() not in _MISSING
        and _count_numbers(rest[0][place:][:1])
        for place, cell in enumerate(top)
    ) or not all(cell.isdigit() for cell in found):
        return False
    raise HeaderError(
        f"{path}, line {line}: {listed(top)} could be a header or a row of data; "
        "say which with --header or --no-header, or give the columns names"
    )


def _decimal_mark(path: Path, rows: list[list[str]]) -> str:
    numbers = [cell for row in rows for cell in row if _NUMBER.fullmatch(cell)]
    commas = [cell for cell in numbers if "," in cell]
    if len(commas) <= sum("." in cell for cell in numbers):
        return "."
    if all(map(_GROUPED.fullmatch, commas)):
        raise DataError(
            f"{path}: the comma of {commas[0]} could mark decimals or thousands; "
            "save the numbers with a decimal point and no grouping"
        )
    return ","


def _refuse_long_rows(path: Path, present: pd.DataFrame, width: int) -> None:
    if (long := present.iloc[:, width:].any(axis=1)).any():
        raise DataError(f"{path}, line {long.idxmax()}: expected {width} columns, got more")


def _unique(names: list[str]) -> list[str]:
    """Blank and repeated names get their column's place, as pandas gives it."""
    return [
        f"Unnamed: {place}" if not name else f"{name}.{place}" if name in names[:place] else name
        for place, name in enumerate(names)
    ]
