"""How torch's threads wait between two parallel regions, in gridood's own commands."""

import contextlib
import os
from collections.abc import Iterator

# By default a thread spins for milliseconds. If another program takes a core, it then spins on the
# core that its partner needs. GNU's runtime can spin for about as long as a wake-up would take.
_BRIEF_SPINS = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "1000"}
WAIT_SETTINGS = (*_BRIEF_SPINS, "KMP_BLOCKTIME", "KMP_LIBRARY")


@contextlib.contextmanager
def brief_spins() -> Iterator[None]:
    """Holds for a torch that is first imported inside, and for the processes started inside."""
    chosen_by_user = any(name in os.environ for name in WAIT_SETTINGS)
    added = {} if chosen_by_user else _BRIEF_SPINS
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
