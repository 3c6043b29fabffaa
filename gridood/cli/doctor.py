"""`gridood doctor`."""

import platform
from dataclasses import dataclass

import torch

import gridood
from gridood import ops
from gridood._runtime.devices import describe_hardware, resolve_device


@dataclass(frozen=True)
class Doctor:
    """Say which backend each op will use on each kind of device, and why."""

    def execute(self, arguments: list[str]) -> None:
        device = resolve_device()
        print(
            f"gridood {gridood.__version__}, torch {torch.__version__}, "
            f"Python {platform.python_version()}"
        )
        print(f"Runs use {device} by default: {describe_hardware(device)}\n")
        # Plain columns, so that a row pasted into a bug report or piped to grep stays whole.
        rows = [("op", "device", "backend", "reason")]
        rows += [(entry.op, entry.device, entry.name, entry.reason) for entry in ops.backends()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())
