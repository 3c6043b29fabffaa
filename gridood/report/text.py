"""Users' words, as they go into a page, a table, a plot or a printed command."""

import json
import os
import shlex
from collections.abc import Iterable, Sequence


def spelt(value: object) -> str:
    """A setting's value as its flag takes it. None is a setting that is not in use."""
    if isinstance(value, list | tuple):
        return ",".join(map(spelt, value))
    if isinstance(value, bool | dict):
        return json.dumps(value)
    return "" if value is None else str(value)


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def flag_of(name: str) -> str:
    """How the command line spells a setting."""
    return name if name == "task" else "--" + name.replace("_", "-")


def shell_words(words: Iterable[str]) -> str:
    """A command on one line, which bash and zsh read back as these words."""
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if not word.isprintable():
        return f"$'{_as_bytes(word)}'"
    quoted = shlex.quote(word)
    return f"'{word}'" if quoted.startswith("=") else quoted  # zsh reads =name as a program's path.


def _as_bytes(word: str) -> str:
    return "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
