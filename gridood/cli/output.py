"""The command's lines: in whatever encoding the output has, and once under torchrun."""

import codecs
import contextlib
import io
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from gridood._runtime.text import printable
from gridood.cli.parsing import flag_of
from gridood.errors import DataWarning, UnusedSettingWarning

_SPELT_OUT = "gridood.spelt_out"
_IN_ASCII = {
    "\N{PLUS-MINUS SIGN}": "+-",
    "\N{MULTIPLICATION SIGN}": "x",
    "\N{SUPERSCRIPT TWO}": "^2",
    "\N{GREEK SMALL LETTER LAMDA}": "lambda",
    "\N{LESS-THAN OR EQUAL TO}": "<=",
    "\N{GREATER-THAN OR EQUAL TO}": ">=",
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}": "-",
    "\N{HORIZONTAL ELLIPSIS}": "~",  # one letter, as it ends a cell of a table
}


def say(line: str) -> None:
    """A line of output, from the first rank alone."""
    if is_first_rank():
        print(printable(line), flush=True)


def tell(message: str) -> None:
    """One line on stderr, even if it names a file with a line break in its name."""
    print(f"gridood: {printable(message)}", file=sys.stderr, flush=True)


def is_first_rank() -> bool:
    """Known from the environment, so also before the ranks have met."""
    from gridood._runtime import ranks

    return ranks.launched() == 1 or os.environ["RANK"] == "0"


@contextlib.contextmanager
def in_any_encoding() -> Iterator[None]:
    """Spell out what stdout or stderr cannot encode, instead of failing."""
    codecs.register_error(_SPELT_OUT, _spelt_out)
    streams = {s: s.errors for s in (sys.stdout, sys.stderr) if isinstance(s, io.TextIOWrapper)}
    for stream in streams:
        stream.reconfigure(errors=_SPELT_OUT)
    try:
        yield
    finally:
        for stream, errors in streams.items():
            with contextlib.suppress(OSError):  # It flushes, and a pipe's reader may have left.
                stream.reconfigure(errors=errors)


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each unused setting once, as one line that names its flag, and each word on a file."""
    shown, usual = set(), warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if not issubclass(category, UnusedSettingWarning | DataWarning):
            usual(message, category, *place, **more)
        elif str(message) not in shown and is_first_rank():
            shown.add(str(message))
            name, _, rest = str(message).partition(" ")
            tell(f"warning: {name if issubclass(category, DataWarning) else flag_of(name)} {rest}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UnusedSettingWarning)
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = show
        yield


def _spelt_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    letters = error.object[error.start : error.end]
    return "".join(_IN_ASCII.get(letter, ascii(letter)[1:-1]) for letter in letters), error.end
