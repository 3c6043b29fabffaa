"""Lets a package's modules be reached as its attributes, without importing them all at once."""

import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType


def submodules_of(package: str) -> Callable[[str], ModuleType]:
    """A module-level `__getattr__` for the package."""

    def submodule(name: str) -> ModuleType:
        is_public = name.isidentifier() and not name.startswith("_")
        if is_public and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return submodule
