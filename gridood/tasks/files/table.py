"""Tables of numbers in text files, as people and spreadsheets save them."""

import collections
import contextlib
import csv
import dataclasses
import itertools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from gridood.errors import DataError, one_line

# The layout is judged from this many lines.
_SAMPLE_LINES = 100
# Of two that fit equally the earlier wins, as ; must for 0,5;0,7.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(inf|infinity|nan)", re.I)
_MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_CELLS_AT_ONCE = 2**19
# Before 3.1, pandas may be a bit off unless it is asked. Since then, it warns if it is asked.
_ROUNDS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACTLY: dict[str, Any] = {"float_precision": "round_trip"} if _ROUNDS else {}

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
    unit: str = "line"  # what messages call a row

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
            cell = str(self.cells.at[line, name])
            has_other_mark = re.fullmatch(r"[-+]?\d*[.,]\d+", cell, re.ASCII)
            mark = f" with the file's decimal mark {self.decimal!r}" * bool(has_other_mark)
            raise DataError(f"{self.place(line, name)}: expected a number{mark}, got {cell[:60]!r}")
        return values

    def place(self, line: int, name: str) -> str:
        return f"{self.path}, {self.unit} {line}, column {name}"

    def _parsed(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        if name not in self.cells:
            raise DataError(f"{self.path} has no column {name!r}; it has {listed(self.names)}")
        column = self.cells[name]
        if column.dtype.kind in "biuf":
            return column.to_numpy(np.float64), np.zeros(len(column), bool)
        texts = column.map(self._plain)
        # `to_numeric` only tells numbers from words, as it may round.
        is_number = pd.to_numeric(texts, errors="coerce").notna()
        values = texts.where(is_number, "nan").to_numpy(object).astype(np.float64)
        return values, np.isnan(values) & ~texts.isin(_MISSING).to_numpy()

    def _plain(self, cell: object) -> str:
        text = str(cell).strip().lower().replace("\N{MINUS SIGN}", "-")
        if self.decimal == "." or not isinstance(cell, str):
            return text
        return text.replace(".", "?").replace(",", ".")  # A dot may group thousands here.


def listed(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:4], "...", *names[-3:]])


@dataclasses.dataclass(frozen=True)
class NamedTable:
    """A table below a header of known names. It is read in pieces, so it may be large."""

    path: Path
    separator: str
    decimal: str
    header_row: int
    titles: list[str]  # the header's cells
    width: int  # of the widest of the first rows
    usual_width: int  # of those below the header

    @property
    def names(self) -> list[str]:
        """The titles as a piece names its columns, each once."""
        return _unique(self.titles)

    def count_rows(self, most: int) -> int:
        """A bound on the rows below the header, found without parsing. It stops past `most`."""
        count, end = -self.header_row, "\n"
        with _reading(self.path), self.path.open(encoding="latin-1") as file:
            while count <= most and (text := file.read(2**20)):
                count, end = count + text.count("\n"), text[-1]
        return count + (end != "\n")

    def pieces(self) -> Iterator[Table]:
        """Every row below the header, the empty ones too."""
        # pandas cuts short a long row that starts a piece. One more column shows that it did.
        width, first = self.width + 1, self.header_row + 1
        rows = max(1, _CELLS_AT_ONCE // width)
        options = {"chunksize": rows, "low_memory": False, "index_col": False}
        with (
            _reading(self.path, self.too_long),
            _open(self.path) as file,
            _parse(file, self.separator, self.decimal, first, width, **options) as reader,
        ):
            for cells in reader:
                cells.index += first
                self._refuse_shifted_rows(cells)
                named = cells.iloc[:, : len(self.titles)].set_axis(self.names, axis=1)
                yield Table(self.path, named, True, self.decimal, [], "row")

    def _refuse_shifted_rows(self, cells: pd.DataFrame) -> None:
        """A note may stand right of the header. A number there was pushed out of its column."""
        for place in range(_filled_width(self.titles), cells.shape[1]):
            for row, cell in cells[place].dropna().items():
                if _NUMBER.fullmatch(str(cell).strip()):
                    raise DataError(self.too_long(str(row)))

    def refuse_shifts_past(self, used: int) -> None:
        """Refuse a row that is longer than usual, and has a number just past the `used` columns.

        pandas cannot tell an empty cell from none, so the cells are counted here.
        """
        if used >= _filled_width(self.titles):
            return  # `pieces` finds those.
        # Rows may leave out the empty cells at their end.
        longest = used if self.usual_width == used else max(self.usual_width, len(self.titles))
        with _reading(self.path), _open(self.path) as file, contextlib.suppress(csv.Error):
            body = itertools.islice(file, self.header_row, None)
            if not any(n.count(self.separator) >= longest or n.count('"') % 2 for n in body):
                return
            file.seek(0)
            for number, row in _rows(file, self.separator):
                is_long = number > self.header_row and len(row) > longest
                if is_long and _NUMBER.fullmatch(_stripped(row[used])):
                    raise DataError(self._shifted(number, len(row), self.names[used]))

    def _shifted(self, row: int, cells: int, name: str) -> str:
        if cells > len(self.titles):
            return self.too_long(str(row))
        return (
            f"{self.path}, row {row}: expected {self.usual_width} cells, as most rows have, got "
            f"{cells}{self._cause}. If column {name} does hold a number "
            "there, give every row that column"
        )

    @property
    def _cause(self) -> str:
        return "; a decimal comma splits a number in two" * (self.separator == ",")

    def too_long(self, row: str) -> str:
        """The message for a row with more cells than the header."""
        return (
            f"{self.path}, row {row}: expected the {_filled_width(self.titles)} columns that the "
            f"header in row {self.header_row} names, got more{self._cause}"
        )


def find_named_table(path: Path, is_known: Callable[[str], bool]) -> NamedTable | None:
    """The table under the row that has most of the known names, if any row has two."""
    with _reading(path):
        splits = _first_rows(path)
    headers = {
        (separator, line): _without_hash(row, separator)
        for separator, rows in splits.items()
        for line, row in rows.items()
    }
    known = {
        key: [place for place, title in enumerate(titles) if is_known(title)]
        for key, titles in headers.items()
    }
    separator, line = best = max(known, key=lambda key: len(known[key]), default=("", 0))
    if len(places := known.get(best, [])) < 2:
        return None
    for above, row in splits[separator].items():
        if above < line and _count_numbers(row) >= max(3, len(places) / 2):
            raise DataError(f"{path}, row {above}: expected no data above the header in row {line}")
    body = {below: row for below, row in splits[separator].items() if below > line}
    cells = {n: [row[place] for place in places if place < len(row)] for n, row in body.items()}
    decimal = _decimal_mark(path, cells, "row", dots_may_group=separator == ";")
    width = max(map(len, [headers[best], *body.values()]))
    usual = _usual_width([*body.values()] or [headers[best]])
    return NamedTable(path, separator, decimal, line, headers[best], width, usual)


def read_table(path: Path, header: bool | None = None) -> Table:
    """Finds the separator, any title and, unless `header` says, whether there is a header."""
    with _reading(path):
        return _read(path, header)


@contextlib.contextmanager
def _reading(path: Path, too_long: Callable[[str], str] | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from error
    except pd.errors.ParserError as error:
        cause = one_line(error).removeprefix("Error tokenizing data. C error: ")
        if too_long and (long := re.search(r"fields in line (\d+)", cause)):
            raise DataError(too_long(long[1])) from error
        if quote := re.search(r"inside string starting at row (\d+)", cause):  # counted from 0
            cause = f"a quote that opens in row {int(quote[1]) + 1} is never closed"
        raise DataError(f"{path}: {cause}") from error


def _first_rows(path: Path) -> dict[str, _Rows]:
    """The first rows, as each separator would split them."""
    if path.exists() and not path.is_file():
        raise DataError(f"{path}: expected a file, not a folder or a pipe")
    with _open(path) as file:
        lines = list(itertools.islice(file, _SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise DataError(f"{path} is not UTF-8 text: save it as CSV UTF-8")
    splits = {}
    for separator in _SEPARATORS:
        with contextlib.suppress(csv.Error):  # A wide row is one huge cell to a wrong separator.
            splits[separator] = _split(lines, separator)
    if not splits:
        raise DataError(f"{path}: expected a table, but a cell in its first lines never ends")
    return splits


def _open(path: Path) -> IO[str]:
    """With \\n for every line end. After an empty line that ends in \\r, pandas skips a row."""
    return path.open(encoding="utf-8-sig", errors="replace")


def _parse(file: IO[str], separator: str, decimal: str, first: int, width: int, **more: Any) -> Any:
    """The cells from line `first` on, in columns that are numbered from 0."""
    return pd.read_csv(
        file,
        sep=r"\s+" if separator == " " else separator,
        decimal=decimal,
        names=range(width),
        skiprows=first - 1,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        **_EXACTLY,
        **more,
    )


def _read(path: Path, header: bool | None) -> Table:
    splits = _first_rows(path)
    separator = max(splits, key=lambda s: sum(map(_count_numbers, splits[s].values())))
    first, names, titles = _layout(path, splits[separator], header)
    below = {line: row for line, row in splits[separator].items() if line >= first}
    decimal = _decimal_mark(path, below) if separator != "," else "."
    body = list(below.values())
    width = max(len(names), *map(len, body))
    with _open(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `numbers` names the stray cell.
        cells = _parse(file, separator, decimal, first, width)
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
    """The rows that are not empty."""
    rows = {number: list(map(_stripped, row)) for number, row in _rows(lines, separator)}
    return {number: row for number, row in rows.items() if any(row)}


def _rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """With their numbers. As in pandas, a line break within quotes starts no new line."""
    texts = map(str.strip, lines) if separator == " " else lines
    return enumerate(csv.reader(texts, delimiter=separator, skipinitialspace=True), 1)


def _stripped(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-")


def _without_hash(row: list[str], separator: str) -> list[str]:
    """numpy.savetxt starts its header with a #."""
    if separator == " " and row[0] == "#":
        return row[1:]
    return [re.sub(r"^#\s*(?=.)", "", row[0]), *row[1:]]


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


def _decimal_mark(path: Path, rows: _Rows, unit: str = "line", dots_may_group: bool = False) -> str:
    def place(cell: str) -> str:
        return f"{path}, {unit} {next(line for line, row in rows.items() if cell in row)}"

    numbers = [cell for row in rows.values() for cell in row if _NUMBER.fullmatch(cell)]
    commas, dots = ([cell for cell in numbers if mark in cell] for mark in ",.")
    if len(commas) <= len(dots):
        if dots_may_group and dots and all(map(_GROUPED.fullmatch, dots)):
            raise DataError(
                f"{place(dots[0])}: between semicolons, the dot of {dots[0]} could mark decimals "
                "or thousands; save the numbers with no grouping, and with commas between them"
            )
        return "."
    if all(map(_GROUPED.fullmatch, commas)):
        raise DataError(
            f"{place(commas[0])}: the comma of {commas[0]} could mark decimals or thousands; "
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
