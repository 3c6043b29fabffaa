"""How torch's threads wait between two parallel regions, in gridood's own commands."""

import contextlib
import os
from collections.abc import Iterator

# By default a thread spins for milliseconds. If another program takes a core, it then spins on the
# core that its partner needs.
WAIT_SETTINGS = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME", "KMP_LIBRARY")
# GNU's threads still spin for some microseconds, which spares most sleeps at the end of a region.
_BRIEF_SPINS = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "1000"}


@contextlib.contextmanager
def passive_waiting() -> Iterator[None]:
    """Holds for a torch that is first imported inside, and for the processes started inside."""
    chosen_by_user = any(name in os.environ for name in WAIT_SETTINGS)
    added = {} if chosen_by_user else _BRIEF_SPINS
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
