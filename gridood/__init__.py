"""Grid codes, DPP attention and relational binding for PyTorch.

Names load on first use, so that `import gridood.ops` brings in torch and nothing else heavy.
"""

import importlib
from typing import TYPE_CHECKING

from gridood._runtime.lazy import submodules_of as _submodules_of
from gridood._version import __version__ as __version__

if TYPE_CHECKING:
    from gridood import codes, dpp, nn, ops, parts, tasks
    from gridood.codes import GridCode, TableCode, select_bands
    from gridood.coresets import coreset
    from gridood.dpp import dpp_kernel
    from gridood.errors import RunError, SpecError, UnusedSettingWarning
    from gridood.runs.api import evaluate, run, spec
    from gridood.runs.loading import load
    from gridood.runs.registry import register
    from gridood.runs.results import Result
    from gridood.runs.spec import Spec
    from gridood.studies.inspection import inspect
    from gridood.studies.relations.insides.gates import gates
    from gridood.studies.relations.insides.predictions import predictions
    from gridood.studies.relations.insides.states import attention_maps, hidden_states
    from gridood.studies.sweep import sweep

__all__ = [
    "GridCode",
    "Result",
    "RunError",
    "Spec",
    "SpecError",
    "TableCode",
    "UnusedSettingWarning",
    "attention_maps",
    "codes",
    "coreset",
    "dpp",
    "dpp_kernel",
    "evaluate",
    "gates",
    "hidden_states",
    "inspect",
    "load",
    "nn",
    "ops",
    "parts",
    "predictions",
    "register",
    "run",
    "select_bands",
    "spec",
    "sweep",
    "tasks",
]

_HOMES = {
    "gridood.codes": (
        "GridCode",
        "TableCode",
        "select_bands",
    ),
    "gridood.coresets": ("coreset",),
    "gridood.dpp": ("dpp_kernel",),
    "gridood.errors": ("RunError", "SpecError", "UnusedSettingWarning"),
    "gridood.runs.results": ("Result",),
    "gridood.runs.api": ("evaluate", "run", "spec"),
    "gridood.runs.loading": ("load",),
    "gridood.runs.registry": ("register",),
    "gridood.runs.spec": ("Spec",),
    "gridood.studies.inspection": ("inspect",),
    "gridood.studies.relations.insides.gates": ("gates",),
    "gridood.studies.relations.insides.predictions": ("predictions",),
    "gridood.studies.relations.insides.states": ("attention_maps", "hidden_states"),
    "gridood.studies.sweep": ("sweep",),
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(home), name)
        return _submodules_of(__name__)(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
