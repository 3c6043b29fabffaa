"""The command's lines: in whatever encoding the output has, and once under torchrun."""

import contextlib
import io
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from gridood._runtime.text import flag_of, printable
from gridood.errors import DataWarning, UnusedSettingWarning


def say(line: str) -> None:
    """A line of output, from the first rank alone."""
    if is_first_rank():
        print(printable(line), flush=True)


def tell(message: str) -> None:
    """One line on stderr, even if it names a file with a line break in its name."""
    print(f"gridood: {printable(message)}", file=sys.stderr, flush=True)


def is_first_rank() -> bool:
    from gridood._runtime import ranks  # It imports torch.

    return ranks.is_first()


def escape_what_cannot_be_encoded() -> None:
    """Python does so on stderr already."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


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
