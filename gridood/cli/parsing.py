"""tyro, with its complaints on one line."""

import contextlib
import io
import itertools
from decimal import Decimal
from typing import Annotated, Any

import tyro
from rich.text import Text

_RULE = " -─│╰╯"


class UsageError(Exception):
    """A command line that cannot be parsed."""


def _whole_number(words: list[str]) -> int:
    try:
        number = Decimal(words[0])
        if abs(number) < 2**63 and number % 1 == 0:
            return int(number)
    except ArithmeticError:
        pass
    raise ValueError(f"expected a whole number, such as 1000 or 1e9, got {words[0]!r}")


LargeInt = Annotated[
    int,
    tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="INT",
        instance_from_str=_whole_number,
        is_instance=lambda value: isinstance(value, int),
        str_from_instance=lambda value: [str(value)],
    ),
]


def parse(kind: Any, arguments: list[str], **options: Any) -> Any:
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            return tyro.cli(kind, args=arguments, **options)
    except SystemExit as stop:
        if not stop.code:
            raise
        raise UsageError(_first_section(complaint.getvalue())) from None


def _first_section(panel: str) -> str:
    """tyro prints a title, the complaint and hints, parted by rules and boxed on UTF-8 output."""
    _, *rows = Text.from_ansi(panel).plain.strip().splitlines()
    sections = itertools.groupby(rows, key=lambda row: bool(row.strip(_RULE)))
    complaint = next(section for has_text, section in sections if has_text)
    return " ".join(word for row in complaint for word in row.strip("│ ").split())
