"""The modules at the released import paths. Each one looks its names up where they live today."""

import importlib
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.resources import files
from types import ModuleType
from typing import Any

from gridood._compat.paths import HOMES, RENAMED


def _read_imports() -> dict[str, dict[str, tuple[str, str]]]:
    """By module and name: the module that it was imported from, and its name there."""
    table: dict[str, dict[str, tuple[str, str]]] = {}
    for line in files(__package__).joinpath("imports.txt").read_text("utf-8").splitlines()[1:]:
        path, *imports = line.split()
        for source, _, names in (entry.partition(":") for entry in imports):
            for alias, _, name in (entry.partition("=") for entry in names.split(",")):
                table.setdefault(path, {})[alias] = source, name or alias
    return table


_IMPORTS = _read_imports()


def _module(path: str) -> ModuleType:
    return importlib.import_module(f"gridood.{path}".rstrip("."))


class ReleasedModule(ModuleType):
    """Setting one of its names sets it in its home too, so that a patch takes effect."""

    def __init__(self, path: str) -> None:
        super().__init__(f"gridood.{path}", "A module of release 0.1.0. See docs/upgrading.md.")
        vars(self).update(_path=path, _imports=_IMPORTS.get(path, {}), _patched={})

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [known for known in dir(self) if not known.startswith("_")]
        if name in self._imports:
            source, name = self._imports[name]
            return getattr(_module(source), name)
        if f"{self._path}.{name}" in HOMES:
            return _module(f"{self._path}.{name}")
        if not name.startswith("__") and (place := self._place_of(name)):
            return getattr(*place)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(value, ReleasedModule) and value._path == f"{self._path}.{name}":
            return  # The import of a submodule: it must not hide the function `binding.run`.
        place = None if name.startswith("__") else self._place_of(name)
        if place and getattr(*place) is getattr(self, name):
            self._patched.setdefault(name, getattr(*place))
            setattr(*place, value)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._patched and (place := self._place_of(name)):
            setattr(*place, self._patched.pop(name))

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle, which sends jobs to a cluster, knows only plain modules.
        return importlib.import_module, (self.__name__,)

    def __dir__(self) -> list[str]:
        homes = (name for home in HOMES[self._path] for name in vars(_module(home)))
        return sorted({*vars(self), *self._imports, *RENAMED.get(self._path, {}), *homes})

    def _place_of(self, name: str) -> tuple[ModuleType, str] | None:
        name = RENAMED.get(self._path, {}).get(name, name)
        homes = map(_module, HOMES[self._path])
        return next(((home, name) for home in homes if hasattr(home, name)), None)


class _Loader(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return ReleasedModule(spec.name.partition(".")[2])

    def exec_module(self, module: ModuleType) -> None:
        pass


def find_spec(path: str) -> ModuleSpec | None:
    """`path` is a module's name without "gridood."."""
    if path not in HOMES:
        return None
    is_package = any(other.startswith(f"{path}.") for other in HOMES)
    return ModuleSpec(f"gridood.{path}", _Loader(), is_package=is_package)
