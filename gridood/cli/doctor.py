"""`gridood doctor`."""

import platform

import torch

from gridood import ops
from gridood._runtime.devices import describe_hardware, resolve_device
from gridood._version import __version__
from gridood.cli.entry import COMMANDS
from gridood.cli.parsing import Parser

_BACKENDS = (
    "A backend such as cpu-avx2 or cuda is a native kernel. The backend named reference is "
    "plain PyTorch, which is slower, and unavailable means that torch cannot use the device."
)


def main(arguments: list[str]) -> None:
    Parser("doctor", f"{COMMANDS['doctor']} {_BACKENDS}").parse(arguments)
    device = resolve_device()
    print(f"gridood {__version__}, torch {torch.__version__}, Python {platform.python_version()}")
    print(f"Runs use {device} by default: {describe_hardware(device)}\n")
    # Plain columns, so that a row pasted into a bug report or piped to grep stays whole.
    rows = [("op", "device", "backend", "reason")]
    rows += [(entry.op, entry.device, entry.name, entry.reason) for entry in ops.backends()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
