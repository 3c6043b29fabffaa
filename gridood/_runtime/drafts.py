"""Writing the one file that a command's --out names."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gridood.errors import DataError


@contextlib.contextmanager
def draft_of(out: Path, overwrite: bool) -> Iterator[Path]:
    """A path of the same name, whose file takes the place of `out` once it is whole."""
    target = Path(os.path.realpath(out))
    try:
        with tempfile.TemporaryDirectory(".partial", ".gridood-", target.parent) as folder:
            yield (draft := Path(folder, out.name))
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if not overwrite:
                target.touch(exist_ok=False)  # Of two commands, only one can create it.
            draft.replace(target)
    except FileExistsError:
        raise DataError(f"{out} was made meanwhile; add --overwrite to replace it") from None
    except OSError as error:
        raise DataError(f"cannot write {out}: {error.strerror or error}") from error
