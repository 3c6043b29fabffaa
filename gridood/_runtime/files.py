"""Paths that users give, and writing files so that none is ever found half written."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from gridood.errors import DataError, RunError, SpecError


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


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write files in order, under a lock. None replaces an old one until all are on the disk."""
    drafts = {name: folder / f".{name}.partial" for name in contents}
    try:
        for name, draft in drafts.items():
            with draft.open("wb") as file:
                file.write(contents[name])
                file.flush()
                os.fsync(file.fileno())
        for name, draft in drafts.items():
            draft.replace(folder / name)
            _sync_names(folder)
    except OSError as error:
        raise RunError(f"cannot write to {folder}: {error.strerror}") from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _sync_names(folder: Path) -> None:
    """Make a rename outlast a power cut, where the file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def folder_from(out: str | os.PathLike[str], name: str = "out") -> Path:
    """An empty string is usually a shell variable that was never set, and not a wish for "."."""
    if not os.fspath(out).strip():
        raise SpecError(name, "the name of a folder", out)
    return Path(out).expanduser()
