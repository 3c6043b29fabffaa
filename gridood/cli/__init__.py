"""The `gridood` command."""

from gridood._runtime import interrupts  # noqa: F401  (importable from here in release 0.1.0)
from gridood.cli.entry import main

__all__ = ["main"]
