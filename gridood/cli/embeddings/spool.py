"""A temporary file that takes rows in batches, and gives them back mapped."""

import contextlib
import io
import os
import secrets
import socket
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gridood._runtime import ranks
from gridood.errors import DataError


class Spool:
    """Its file has no name, so the space is freed however the process ends.

    Under torchrun, the ranks of a machine write the same bytes to the same places of one file. So
    they share its disk and its cache, and none has to wait for another's rows.
    """

    def __init__(self) -> None:
        # On many systems /tmp lies in memory, and /var/tmp is the place for large files.
        usual = "/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp"
        self._folder = Path(os.environ.get("TMPDIR") or usual)
        self._file: io.BufferedRandom | None = None  # Files that are mapped in place need none.

    def mapped(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        """Batches (n, D) of one dtype as one array (N, D) of floats that hold their values."""
        file = self._file = self._file or self._open()
        start = file.seek(-file.tell() % 64, os.SEEK_CUR)
        count, width, dtype = 0, 0, np.dtype(np.float32)
        for batch in batches:
            count, width = count + len(batch), batch.shape[1]
            dtype = float_type(batch.dtype)
            try:
                file.write(np.ascontiguousarray(batch, dtype).data)
                file.flush()
            except OSError as error:
                raise self._no_room(error) from error
        if not count * width:
            return np.empty((count, width), dtype)
        end = file.tell()
        values = np.memmap(file, dtype, "r", start, (count, width))
        file.seek(end)  # memmap went to the file's end, which another rank may have moved.
        return values

    def close(self) -> None:
        """The maps stay valid."""
        if self._file:
            self._file.raw.close()  # Bytes that found no room are not tried again.

    def _open(self) -> io.BufferedRandom:
        token = ranks.on_rank_zero(secrets.token_hex)
        path = self._folder / f"gridood-{socket.gethostname()}-{token}"
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            ranks.all_reduce_max(0)  # Every rank has it open before it loses its name.
        except OSError as error:
            raise self._no_room(error) from error
        finally:
            with contextlib.suppress(OSError):
                path.unlink()
        return open(descriptor, "r+b")

    def _no_room(self, error: OSError) -> DataError:
        return DataError(
            f"cannot keep a copy of the vectors in {self._folder}: {error.strerror}. Set TMPDIR to "
            "a folder with room for them"
        )


def float_type(dtype: np.dtype) -> np.dtype:
    """The smallest that holds its values, in the machine's byte order."""
    return np.dtype(f"f{min(np.promote_types(dtype, np.float16).itemsize, 8)}")
