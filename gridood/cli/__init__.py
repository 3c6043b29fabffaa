"""The `gridood` command."""

from gridood.cli.entry import main

__all__ = ["main"]
