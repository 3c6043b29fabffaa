"""Users' words, as they go into a line of output, a page or a cell of a CSV."""

import json
import re
from collections.abc import Sequence

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)


def format_value(value: object) -> str:
    """A setting's value as its flag takes it. None is a setting that is not in use."""
    if isinstance(value, list | tuple):
        return ",".join(map(format_value, value))
    if isinstance(value, bool | dict):
        return json.dumps(value)
    return "" if value is None else str(value)


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def flag_of(name: str) -> str:
    """How the command line spells a setting."""
    return name if name == "task" else "--" + name.replace("_", "-")


def printable(text: str) -> str:
    """On one line and valid UTF-8: a control character or a stray byte becomes an escape."""
    return text if text.isprintable() else "".join(map(_escaped, text))


def cell_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from taking the text for a formula."""
    text = printable(text)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def _escaped(letter: str) -> str:
    if "\udc80" <= letter <= "\udcff":  # how Python holds a byte of a name that is not UTF-8
        return f"\\x{ord(letter) - 0xDC00:02x}"
    return letter if letter.isprintable() else ascii(letter)[1:-1]
