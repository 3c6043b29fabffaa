"""Grid codes, DPP attention and relational binding for PyTorch.

Names load on first use, so that `import gridood.ops` brings in torch and nothing else heavy.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gridood import ops
    from gridood.codes import GridCode
    from gridood.dpp import dpp_kernel
    from gridood.experiments.kinds import load

__all__ = ["GridCode", "dpp_kernel", "load", "ops"]
__version__ = "0.1.0"

_HOMES = {
    "GridCode": "gridood.codes",
    "dpp_kernel": "gridood.dpp",
    "load": "gridood.experiments.kinds",
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "ops":
            return importlib.import_module("gridood.ops")
        if name in _HOMES:
            return getattr(importlib.import_module(_HOMES[name]), name)
        raise AttributeError(f"module 'gridood' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
