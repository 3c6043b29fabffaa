"""argparse, with each error on one line, and the flags that several commands have."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from gridood._runtime.files import folder_from
from gridood._runtime.text import flag_of
from gridood.errors import SpecError

if TYPE_CHECKING:
    from gridood.runs.settings import Setting

_NEGATIVE_NUMBER = re.compile(r"-(\.?\d|inf|nan)")


class UsageError(Exception):
    """A command line that cannot be parsed."""


class Parser(argparse.ArgumentParser):
    """The flags of one command. Call `parse`, which raises UsageError."""

    def __init__(self, command: str, description: str | None = None, **options: Any) -> None:
        super().__init__(f"gridood {command}".strip(), allow_abbrev=False, **options)
        self.description = description

    def error(self, message: str) -> NoReturn:
        raise UsageError(message.removeprefix("argument "))

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        flags, rest = self.parse_intermixed(arguments)
        if rest:
            unknown = [word for word in rest if word.startswith("--")] or rest
            self.error(f"Unrecognized options: {' '.join(unknown)}")
        return flags

    def parse_intermixed(self, arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
        """The flags that this parser knows, and the other words."""
        words = _normalized(arguments)
        # argparse's own intermixed parsing loses what follows `--`.
        return (self.parse_known_args if "--" in words else self.parse_known_intermixed_args)(words)

    def add_path(self, name: str, text: str, metavar: str = "DIR", **options: Any) -> None:
        self.add_argument(name, type=folder, metavar=metavar, help=text, **options)

    def add_count(self, name: str, text: str, default: int | None = None) -> None:
        self.add_argument(name, type=whole, default=default, metavar="N", help=text)

    def add_switch(self, name: str, text: str) -> None:
        self.add_argument(name, action="store_true", help=text)

    def add_device(self) -> None:
        text = "Where to compute: cpu, cuda or cuda:N. The default, auto, uses a GPU if it can."
        self.add_argument("--device", default="auto", help=text)

    def add_plugin(self) -> None:
        """Pass the flag's list to `gridood.runs.registry.load_plugins`."""
        text = "A Python file or module that registers parts of your own. Repeat it for several."
        self.add_argument("--plugin", action="append", default=[], metavar="FILE.py", help=text)


def add_setting(
    group: argparse._ActionsContainer, setting: "Setting", **options: Any
) -> argparse.Action:
    """The flag of a run's setting. Its value stays text, for `Setting.parse`."""
    if setting.takes_paths:
        options |= {"action": "extend", "nargs": "+"}
    elif setting.type_name == "bool":
        options |= {"action": argparse.BooleanOptionalAction}
    return group.add_argument(flag_of(setting.name), **options)


def whole(text: str) -> int:
    """A flag's `type` for integers, which takes 1e3 as well as 1000."""
    from gridood.runs.settings import whole_number

    return _for_argparse(lambda: whole_number("", text))


def folder(text: str) -> Any:
    """A flag's `type` for a folder's Path, which refuses an empty name."""
    return _for_argparse(lambda: folder_from(text))


def _for_argparse(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except SpecError as error:
        raise argparse.ArgumentTypeError(error.message) from None


def _normalized(arguments: Sequence[str]) -> list[str]:
    """With - for _ in flags. argparse takes -1e9 for a flag, so it is joined to its own."""
    words: list[str] = []
    for place, word in enumerate(arguments):
        if word == "--":
            return [*words, *arguments[place:]]
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            words.append(flag.replace("_", "-") + equals + value)
        elif words and re.fullmatch("--[^=]+", words[-1]) and _NEGATIVE_NUMBER.match(word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words
