"""The one reader of tables in text files, as people, scripts and spreadsheets save them.

CleverCSV finds the separator, and pandas parses the cells. What is left for this module is where
the data begin. Rows are numbered as a spreadsheet shows them, from 1 and with titles counted.
"""

import contextlib
import csv
import functools
import io
import itertools
import json
import re
import statistics
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import clevercsv
import numpy as np
import pandas as pd

from gridood.errors import DataError, one_line
from gridood.tasks.files.stored import opened_file
from gridood.tasks.files.vector_text import BRACKETED, is_vector

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
# The layout is judged from this much of a file's start.
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 100, 2**17
_CELLS_AT_ONCE = 2**19
_NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+−]?\d+)?|inf|infinity|nan)", re.I)
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_FRACTION = re.compile(r"[-+−]?\d*[.,]\d+(e[-+−]?\d+)?", re.I | re.ASCII)
_DECIMAL_COMMA = re.compile(r"(?<![^\s;|])[-+−]?\d+,\d+(e[-+−]?\d+)?(?![^\s;|])", re.I)
_QUOTED = re.compile(r'(?<![^\s,;|])"[^"]*(""[^"]*)*"(?![^\s,;|])')
_PUNCTUATION = re.compile(r"(?<=[^\W\d])[,;] (?=[^\W\d])")
MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")
# Before 3.1, pandas may be a bit off unless it is asked. Since then, it warns if it is asked.
_ROUNDS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACTLY: dict[str, Any] = {"float_precision": "round_trip"} if _ROUNDS else {}

_Rows = dict[int, list[str]]  # cells, by their row's number


class HeaderError(DataError):
    """A first row that may or may not be data."""


@dataclass(frozen=True)
class Table:
    """Where a file's data lie. Its cells come as DataFrames that are indexed by row number."""

    path: Path
    separator: str
    quoting: bool  # If not, a quote mark is a letter like any other.
    decimal: str
    header_row: int  # 0 if there is none
    first_row: int
    titles: list[str]  # Without a header, they are 1, 2, 3 and so on.
    usual_width: int  # the cells in a typical row
    numbers_width: int  # the cells of a typical row up to its last number
    has_counts: bool  # whether it starts as word2vec's files do, and so has words in column 1

    @property
    def names(self) -> list[str]:
        """The titles, where blank and repeated ones get their column's place, as in pandas."""
        places: dict[str, int] = {}
        for place, title in enumerate(self.titles):
            name = title or f"Unnamed: {place}"
            places[f"{name}.{place}" if name in places else name] = place
        return list(places)

    def place(self, row: int, name: str) -> str:
        return f"{self.path}, row {row}, column {name}"

    def count_rows(self, most: int) -> int:
        """A bound on the rows of data, found without parsing. It stops once it passes `most`."""
        count, end = 1 - self.first_row, "\n"
        with opened_text(self.path) as file:
            while count <= most and (text := file.read(2**20)):
                count, end = count + text.count("\n"), text[-1]
        return count + (end != "\n")

    def read(self) -> pd.DataFrame:
        """Every row from the first on, the empty ones too."""
        with opened_text(self.path) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `numbers` names the cell.
            return self._labelled(self._parse(file))

    def read_in_pieces(self, rows: int = 0, as_text: bool = False) -> Iterator[pd.DataFrame]:
        """The same rows, for a file that may be too large to hold twice."""
        rows = rows or max(1, _CELLS_AT_ONCE // self._checked_width)
        dtype = object if as_text else None
        with opened_text(self.path) as file:
            for cells in self._parse(file, chunksize=rows, low_memory=False, dtype=dtype):
                yield self._labelled(cells)

    def short_rows(self) -> dict[int, int]:
        """How many cells each short row has, which pandas does not tell. A blank line has 0."""
        with opened_text(self.path) as file:
            width, least = len(self.titles), min(2, len(self.titles))
            return {
                number: len(row) if any(row) or len(row) >= least else 0
                for number, row in self._body(file)
                if len(row) < width
            }

    def is_text(self, column: pd.Series) -> bool:
        """Whether it has more words than numbers."""
        values, is_word = self._converted(column)
        return bool(is_word.sum() > (~np.isnan(values)).sum())

    def numbers(self, column: pd.Series) -> np.ndarray:
        """In float64, with NaN where a value is missing. A word raises DataError."""
        values, is_word = self._converted(column)
        if is_word.any():
            row = column.index[is_word.argmax()]
            cell, expected = str(column[row]), "a number"
            if _FRACTION.fullmatch(cell):
                expected += f" with the file's decimal mark {self.decimal!r}"
            place = self.place(row, column.name)
            raise DataError(f"{place}: expected {expected}, got {cell[:60]!r}")
        return values

    def _converted(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """The values, and which cells are words."""
        if column.dtype.kind in "biuf":
            return column.to_numpy(np.float64), np.zeros(len(column), bool)
        texts = column.map(self._plain)
        # `to_numeric` only tells numbers from words, as it may round.
        is_number = pd.to_numeric(texts, errors="coerce").notna()
        values = texts.where(is_number, "nan").to_numpy(object).astype(np.float64)
        return values, np.isnan(values) & ~texts.isin(MISSING).to_numpy()

    def _plain(self, cell: object) -> str:
        text = str(cell).strip().lower().replace("\N{MINUS SIGN}", "-")
        if self.decimal == "." or not isinstance(cell, str):
            return text
        return text.replace(".", "?").replace(",", ".")  # A dot may group thousands here.

    def _parse(self, file: IO[str], **options: Any) -> Any:
        return pd.read_csv(
            file,
            sep=r"\s+" if self.separator == " " else self.separator,
            decimal=self.decimal,
            quoting=csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE,
            names=range(self._checked_width),
            index_col=False,
            skiprows=self.first_row - 1,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            **_EXACTLY,
            **options,
        )

    def _labelled(self, cells: pd.DataFrame) -> pd.DataFrame:
        cells.index += self.first_row
        return cells.iloc[:, : len(self.titles)].set_axis(self.names, axis=1)

    def _body(self, file: IO[str]) -> Iterator[tuple[int, list[str]]]:
        return itertools.islice(_rows(file, self.separator, self.quoting), self.first_row - 1, None)

    @functools.cached_property
    def _checked_width(self) -> int:
        """The cells in the longest row.

        A long row may end in a note. One that has a number further right than usual is refused,
        since a stray separator has pushed its cells out of their columns. So is one that has
        swallowed others.
        """
        width = len(self.titles)
        usual, numbers_end = min(self.usual_width, width), min(self.numbers_width, width)
        with opened_text(self.path) as file:
            # Most files are cleared by this, which is far quicker than splitting their rows.
            lines = itertools.islice(file, self.first_row - 1, None)
            if not any(line.count(self.separator) >= usual or _is_cut(line) for line in lines):
                return width
            file.seek(0)
            for number, row in self._body(file):
                if len(row) > usual and any(_is_value(c.strip()) for c in row[numbers_end:]):
                    raise DataError(self._too_long(number, len(row)))
                if any(map(self._holds_a_row, row)):
                    raise DataError(
                        f"{self.path}, row {number}: a quote mark opens a cell that swallows the "
                        "rows below it; delete the mark, or put its cell in quotes and double it"
                    )
                width = max(width, len(row))
        return width

    def _holds_a_row(self, cell: str) -> bool:
        if "\n" not in cell or is_vector(cell):
            return False
        for line in cell.split("\n")[1:-1]:
            row = [part.strip() for part in line.split(self.separator)]
            if len(row) == self.usual_width > 1 and _width_to(_is_value, row) == self.numbers_width:
                return sum(map(_is_number, row)) > 1 or any(map(is_vector, row))
        return False

    def _too_long(self, row: int, cells: int) -> str:
        if cells > len(self.titles):
            fault = f"expected {len(self.titles)} columns, got {cells}"
        else:
            fault = (
                f"expected {self.usual_width} cells, as most rows have, got {cells}. If the extra "
                "number belongs there, give every row that column"
            )
        if self.separator == ",":
            fault += ". A decimal comma splits a number in two"
        return f"{self.path}, row {row}: {fault}"


def find_table(
    path: Path,
    header: bool | None = None,
    is_name: Callable[[str], bool] | None = None,
    separator: str | None = None,
) -> Table:
    """Finds the separator, any title and, unless `header` says, whether there is a header.

    With `is_name`, the header is the row that has most of the caller's names, if any has two.
    """
    text = _sample(path)
    separator = separator or _separator(path, text, header)
    quoting = not _has_stray_quotes(path, separator)
    rows = _first_rows(path, separator, quoting)
    has_counts = separator == " " and not header and _starts_with_counts(rows)
    if is_name and (header_row := _row_of_names(path, rows, separator, is_name)):
        first_row, titles = header_row + 1, _titles(rows[header_row], separator)
        used = [place for place, title in enumerate(titles) if is_name(title)]
    else:
        if has_counts:
            number, (_, width) = next(iter(rows.items()))
            header_row, first_row, titles = 0, number + 1, _numbered(int(width) + 1)
        else:
            header_row, first_row, titles = _layout(path, rows, separator, header)
        used = list(range(len(titles)))
    body = {number: row for number, row in rows.items() if number >= first_row}
    data = {n: [row[place] for place in used if place < len(row)] for n, row in body.items()}
    typical = [row for row in body.values() if any(map(_is_value, row))] or [titles]
    return Table(
        path,
        separator,
        quoting,
        _decimal_mark(path, data, separator),
        header_row,
        first_row,
        titles,
        usual_width=statistics.median_low(map(len, typical)),
        numbers_width=statistics.median_low(_width_to(_is_value, row) for row in typical),
        has_counts=has_counts,
    )


def find_labels(path: Path, header: bool) -> Table:
    """A table that may hold only words. Nothing tells a title from those, so it has none."""
    separator = _sniffed(_masked(_sample(path)).splitlines()) or "\t"
    rows = _first_rows(path, separator, quoting=True)
    number, top = next(iter(rows.items()), (1, [""]))
    header_row, titles = (number, top) if header else (0, _numbered(len(top)))
    return Table(
        path,
        separator,
        quoting=True,
        decimal=".",
        header_row=header_row,
        first_row=header_row + 1,
        titles=titles,
        usual_width=len(top),
        numbers_width=len(top),
        has_counts=False,
    )


def listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:4], "...", *names[-3:]])


@contextlib.contextmanager
def opened_text(path: Path) -> Iterator[IO[str]]:
    """With \\n for every line end. After an empty line that ends in \\r, pandas skips a row."""
    with opened_file(path) as raw:
        encoding = json.detect_encoding(raw.peek(4))  # UTF-8, 16 or 32, with or without a mark
        try:
            with io.TextIOWrapper(raw, encoding, errors="replace") as file:
                yield file
        except csv.Error as error:
            raise DataError(f"{path}: {error}; is a quote never closed?") from error
        except pd.errors.ParserError as error:
            cause = one_line(error)
            if quote := re.search(r"inside string starting at row (\d+)", cause):  # counted from 0
                cause = f"a quote that opens in row {int(quote[1]) + 1} is never closed"
            raise DataError(f"{path}: {cause}") from error


def _sample(path: Path) -> str:
    with opened_text(path) as file:
        text = file.read(_SAMPLE_CHARACTERS) + file.readline(16 * _SAMPLE_CHARACTERS)
    if not text.strip():
        raise DataError(f"{path} is empty")
    if "\0" in text:
        raise DataError(
            f"{path} is not a table in text. Save a workbook as CSV, unpack a compressed file, "
            "and give a binary file its usual ending, such as .npz or .npy"
        )
    return text


def _masked(text: str) -> str:
    """Without the signs in quotes, vectors and sentences, which would outvote the separator."""
    text = _QUOTED.sub(lambda cell: "0.5" if _is_value(cell[0][1:-1]) else "text", text)
    return _PUNCTUATION.sub(" ", BRACKETED.sub("0.5", text))


def _separator(path: Path, sample: str, header: bool | None) -> str:
    """Judged from the lines that have numbers, as a title or a header may hold any sign."""
    lines = _masked(sample).split("\n")
    start = next((n for n, line in enumerate(lines) if _has_number(line)), 0)
    data = [line for line in lines if _has_number(line)] or lines
    plain = [_DECIMAL_COMMA.sub("0", line) for line in data]
    if separator := _sniffed(plain):
        return separator
    if 2 * sum(" " in line.strip() for line in plain) > len(plain):
        return " "
    # What is left is one column, or else two of whole numbers.
    if not (pair := next(filter(None, map(_DECIMAL_COMMA.search, data)), None)):
        return "\t"
    above = (line for line in lines[: start + 1] if not _DECIMAL_COMMA.search(line))
    if any(re.search("," if header else r",\S", line) for line in above):
        return ","
    raise DataError(
        f"{path}: {pair[0]} could be two whole numbers, or one with a decimal comma. Give two "
        "columns a header, or one column decimal points, or pass --separator , or --separator ';'"
    )


def _has_number(line: str) -> bool:
    return any(_is_number(word[0]) for word in re.finditer(r"[^\s,;|]+", line))


def _sniffed(lines: list[str]) -> str | None:
    """Of the signs that stand in half of the lines. Spaces are not among them, as text has many."""
    lines = [line for line in lines if line.strip()]
    signs = [s for s in SEPARATORS if s != " " and 2 * sum(s in n for n in lines) >= len(lines)]
    if len(signs) < 2:
        return signs[0] if signs else None
    dialect = clevercsv.Sniffer().sniff("\n".join(lines), delimiters=signs)
    return dialect.delimiter if dialect and dialect.delimiter else signs[0]


def _has_stray_quotes(path: Path, separator: str) -> bool:
    """Whether every line with an odd quote mark is a whole row, as in GloVe's files.

    Read as quotes, such marks would swallow the rows between them.
    """
    with opened_text(path) as file:
        if not any(map(_is_cut, file)):
            return False
        file.seek(0)
        sample = _rows(itertools.islice(file, _SAMPLE_ROWS), separator, quoting=False)
        shapes = [tuple(_is_value(cell.strip()) for cell in row) for _, row in sample]
        usual = statistics.mode([shape for shape in shapes if any(shape)] or [()])
        file.seek(0)
        opens = False
        for _, row in _rows(filter(_is_cut, file), separator, quoting=False):
            if tuple(_is_value(cell.strip()) for cell in row) != usual:
                return False
            opens = opens or any(cell.startswith('"') for cell in row)
    return opens


def _first_rows(path: Path, separator: str, quoting: bool) -> _Rows:
    with opened_text(path) as file:
        sample = itertools.islice(_rows(file, separator, quoting), _SAMPLE_ROWS)
        rows = {number: [cell.strip() for cell in row] for number, row in sample}
    return {number: row for number, row in rows.items() if any(row)}


def _rows(lines: Iterable[str], separator: str, quoting: bool) -> Iterator[tuple[int, list[str]]]:
    """With their numbers. As in pandas, a line break within quotes starts no new row."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") for line in lines)
    style: Any = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=style)
    return enumerate(reader, 1)


def _starts_with_counts(rows: _Rows) -> bool:
    """word2vec and fastText give the number of words, and then the numbers that each has."""
    if len(rows) < 2:
        return False
    top, below, *_ = rows.values()
    counts = len(top) == 2 and all(map(str.isdecimal, top))
    return counts and len(below) == int(top[1]) + 1 > 2


def _numbered(width: int) -> list[str]:
    return [str(place + 1) for place in range(width)]


def _is_cut(line: str) -> bool:
    """Whether it starts or ends within quotes."""
    return '"' in line and line.count('"') % 2 == 1


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_value(cell: str) -> bool:
    return _is_number(cell) or is_vector(cell)


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not _is_value(cell)


def _width_to(is_wanted: Callable[[str], bool], row: list[str]) -> int:
    """The cells up to the last that is wanted."""
    return max((place + 1 for place, cell in enumerate(row) if is_wanted(cell)), default=0)


def _titles(row: list[str], separator: str) -> list[str]:
    """numpy.savetxt starts its header with a #."""
    if separator == " " and row[0] == "#":
        return row[1:]
    return [re.sub(r"^#\s*(?=.)", "", row[0]), *row[1:]]


def _row_of_names(path: Path, rows: _Rows, separator: str, is_name: Callable[[str], bool]) -> int:
    """The number of the row that has most of the names, or 0 if none has two."""
    counts = {number: sum(map(is_name, _titles(row, separator))) for number, row in rows.items()}
    best = max(counts, key=counts.__getitem__, default=0)
    if counts.get(best, 0) < 2:
        return 0
    for above, row in rows.items():
        if above < best and sum(map(_is_number, row)) >= max(3, counts[best] / 2):
            raise DataError(f"{path}, row {above}: expected no data above the header in row {best}")
    return best


def _layout(
    path: Path, rows: _Rows, separator: str, header: bool | None
) -> tuple[int, int, list[str]]:
    """The header's row or 0, the first row of data, and the columns' titles.

    Data begin at the first row that has no word, or half as many values as is usual. The header
    is the last row above it that names the columns of values.
    """
    counts = [count for row in rows.values() if (count := sum(map(_is_value, row)))]
    if not counts:
        raise DataError(f"{path}: expected rows of numbers, one number to a column, and found none")
    usual = statistics.median_high(counts)

    def is_data(row: list[str]) -> bool:
        words = sum(map(_is_word, row))
        return not words or 2 * (sum(map(bool, row)) - words) >= usual

    start = next(number for number, row in rows.items() if is_data(row))
    above = [number for number in rows if number < start]
    top, *rest = (row for number, row in rows.items() if number >= start)
    width, filled = statistics.median_high(map(len, [top, *rest])), _width_to(bool, top)
    firsts = [row[0] for row in (top, *rest)]
    has_row_names = _is_word(top[0]) or _counts_up(firsts)
    for number in reversed(above) if header is not False else ():
        titles = _titles(rows[number], separator)
        # R gives its row names no title. A lone cell above two columns is more likely a title.
        if has_row_names and len(titles) == filled - 1 and (len(titles) > 1 or separator == " "):
            titles = ["", *titles]
        # Between spaces, a longer row is a sentence.
        most = max(map(len, [top, *rest])) if separator == " " or width == 1 else len(titles)
        if filled <= len(titles) <= most and _names(titles, top, width):
            return number, number + 1, titles
    if header or (header is None and rest and _is_header(path, start, top, rest)):
        return start, start + 1, ["", *top] if len(top) == width - 1 else top
    first_row = _first_without_header(path, rows, above, start, header)
    return 0, first_row, _numbered(width)


def _names(titles: list[str], row: list[str], width: int) -> bool:
    """Whether they name half of the columns, and most of those with a value or the last one."""
    pairs = zip(titles, row, strict=False)
    named = [title.lower() not in MISSING for title, cell in pairs if not _is_word(cell) and cell]
    names_values = not named or named[-1] or 2 * sum(named) > len(named)
    return names_values and 2 * sum(map(bool, titles)) >= max(width - 1, _width_to(bool, row))


def _counts_up(cells: list[str]) -> bool:
    return cells in ([str(first + n) for n in range(len(cells))] for first in (0, 1))


def _is_header(path: Path, number: int, top: list[str], rest: list[list[str]]) -> bool:
    """For a first row of numbers. One like 0,1,2, as pandas writes by default, may be a header."""
    if any(map(is_vector, top)):
        return False
    places = [place for place, cell in enumerate(top) if _is_number(cell)]
    found = [top[place] for place in places]
    counts_columns = _counts_up(found)
    below = [row[place] for row in rest for place in places if place < len(row)]
    if counts_columns and any(map(is_vector, below)):
        return True
    if counts_columns and (len(found) > 1 or not top[0]) and any(map(_FRACTION.fullmatch, below)):
        return True
    names_numbers = any(_is_word(a) and _is_value(b) for a, b in zip(top, rest[0], strict=False))
    if found and (counts_columns or (names_numbers and all(map(str.isdigit, found)))):
        raise HeaderError(
            f"{path}, row {number}: {listed(top)} could be a header or a row of data; "
            "say which with --header or --no-header, or give the columns names"
        )
    return False


def _first_without_header(
    path: Path, rows: _Rows, above: list[int], start: int, header: bool | None
) -> int:
    """Titles are skipped. A row that only lacks its values is not, as it holds an index."""
    top = rows[start]
    while above and len(row := rows[above[-1]]) == len(top):
        if any(
            _is_word(cell) and not _is_word(below) for cell, below in zip(row, top, strict=True)
        ):
            break
        if header is None:
            raise HeaderError(
                f"{path}, row {above[-1]}: {row[0][:60]} could be a title or an item with no "
                "values; delete a title, or pass --no-header to count the row"
            )
        start, above = above[-1], above[:-1]
    return start if above else 1


def _decimal_mark(path: Path, rows: _Rows, separator: str) -> str:
    """The commoner mark, unless every number that has it could be a grouped whole number."""
    numbers = [(n, cell) for n, row in rows.items() for cell in row if _is_number(cell)]
    dots, commas = ([(n, cell) for n, cell in numbers if mark in cell] for mark in ".,")
    mark, name, marked = (",", "comma", commas) if len(commas) > len(dots) else (".", "dot", dots)
    may_group = mark == "," or separator == ";"
    if may_group and marked and all(_GROUPED.fullmatch(cell) for _, cell in marked):
        row, cell = marked[0]
        raise DataError(
            f"{path}, row {row}: the {name} of {cell} could mark decimals or thousands; save the "
            "numbers with a decimal point and no grouping, and with commas between them"
        )
    return mark
