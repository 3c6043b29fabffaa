"""The parts that a run can name: gridood's own, and those that plugins add.

Only the user names a plugin to load. A stored run never does.
"""

import dataclasses
import functools
import hashlib
import importlib
import importlib.util
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from gridood.errors import MissingPartError, RunError, SpecError, one_line
from gridood.runs.plugin_digest import digest_of
from gridood.runs.settings import Settings, settings_of

BUDGETS = ("smoke", "quick", "paper")
ENTRY_POINTS = "gridood.parts"
# The studies register themselves as a plugin would, so that nothing here knows a paper.
_STUDIES = "gridood.studies"
# No setting may have the name of a command's flag, or of what every run and part has.
_RUN_FLAGS = ("out", "device", "overwrite", "checkpoint_seconds", "config", "plugin", "tensorboard")
_SWEEP_FLAGS = ("vary", "seeds", "workers", "cluster", "minutes", "sbatch", "dry_run", "estimate")
_RESERVED = (*_RUN_FLAGS, *_SWEEP_FLAGS, "help", "budget", "seed", "spec", "build")
Plugins = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Part(Settings):
    """One choice that a run makes by name, such as its method, with the settings that it owns."""

    # The defaults that choosing this part gives to any of the run's settings, for each budget.
    budgets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # The only number of dimensions that it works in, or 0 if it works in any.
    only_dimensions: ClassVar[int] = 0

    @classmethod
    def suits(cls, task: type["Part"]) -> bool:
        """Whether some run of this task could have this part. If not, the help leaves it out."""
        return len({cls.only_dimensions, task.only_dimensions} - {0}) < 2


_P = TypeVar("_P", bound=type[Part])
_bases: dict[str, type[Part]] = {}
_parts: dict[str, dict[str, type[Any]]] = {}
# gridood's own parts by kind and name, even those that a plugin has replaced.
OWN_PARTS: dict[tuple[str, str], type[Any]] = {}


def declare_kind(kind: str) -> Callable[[_P], _P]:
    """Make the decorated class the base of a new kind of part."""

    def declare(base: _P) -> _P:
        _bases[kind], _parts[kind] = base, {}
        return base

    return declare


def register(kind: str, name: str, *, replace: bool = False) -> Callable[[_P], _P]:
    """Give a part of your own a name, so that runs can use it.

    Use this as a decorator on a subclass of one of the base classes in `gridood.parts`. Each field
    of the class becomes a setting of `gridood.spec`, and a flag of `gridood run`.

    Args:
        kind: task, code, method, reasoner, readout or rule.
        name: the name by which a run chooses the part, as in `--method NAME`.
        replace: whether it may take the name from another part.

    Raises:
        ValueError: the kind is unknown, or the name of the part or of a setting cannot be used.
        TypeError: the class has the wrong base class, or lacks a method or a setting's default.
    """
    importlib.import_module(_STUDIES)
    if kind not in _bases:
        raise ValueError(f"kind: expected {' or '.join(_bases)}, got {kind!r}")
    if not isinstance(name, str) or not name[:1].isalnum() or not _fits_a_folder_name(name):
        raise ValueError(f"name: expected letters and digits, with - _ or . inside, got {name!r}")

    def add(part: _P) -> _P:
        base = _bases[kind]
        if not (isinstance(part, type) and issubclass(part, base)):
            raise TypeError(f"a {kind} must be a subclass of gridood.parts.{base.__name__}")
        if "__dataclass_fields__" not in vars(part):
            dataclasses.dataclass(frozen=True)(part)
        if missing := sorted(getattr(part, "__abstractmethods__", ())):
            raise TypeError(f"{kind} {name} must define {' and '.join(missing)}")
        reserved = {*_RESERVED, *_bases, *_inherited_members(part)}
        if taken := [field for field in settings_of(part) if field in reserved]:
            raise ValueError(f"{kind} {name}: rename its setting {taken[0]}, which gridood uses")
        if unknown := [budget for budget in part.budgets if budget not in BUDGETS]:
            expected = " or ".join(BUDGETS)
            raise ValueError(f"{kind} {name}: its budgets are {expected}, not {unknown[0]!r}")
        earlier = _parts[kind].get(name, part)
        # Running a notebook's cell again defines the same class again.
        again = earlier.__name__ == part.__name__ and is_plugin(earlier)
        if not (earlier is part or again or replace):
            raise ValueError(
                f"{kind} {name} is already {earlier.__module__}.{earlier.__name__}: "
                "choose another name, or pass replace=True"
            )
        _parts[kind][name] = part
        if not is_plugin(part):
            OWN_PARTS[kind, name] = part
        return part

    return add


def kinds() -> list[str]:
    _discover()
    return list(_parts)


def parts_of(kind: str) -> dict[str, type[Any]]:
    """The registered parts of one kind, by name."""
    _discover()
    return _parts[kind]


def find(kind: str, name: object) -> type[Any]:
    known = parts_of(kind)
    if not isinstance(name, str) or name not in known:
        raise MissingPartError(kind, " or ".join(known), name)
    return known[name]


def is_plugin(part: type) -> bool:
    return not part.__module__.startswith(f"{_STUDIES}.")


def code_digest(parts: tuple[type, ...]) -> str:
    """A digest of these parts' code as it is now, without their settings."""
    return digest_of(parts, settings_base=Settings)


def _inherited_members(part: type) -> set[str]:
    """The traits and methods of gridood's base classes, which a setting of that name would hide."""
    bases = [base for base in part.__mro__[1:] if base.__module__.startswith("gridood.")]
    fields = {name for b in bases if dataclasses.is_dataclass(b) for name in settings_of(b)}
    return {name for base in bases for name in vars(base)} - fields


def _fits_a_folder_name(name: str) -> bool:
    return all(letter.isalnum() or letter in "-_." for letter in name)


@functools.cache
def _entry_points() -> list[metadata.EntryPoint]:
    """Those still to be loaded."""
    return list(metadata.entry_points(group=ENTRY_POINTS))


def _discover() -> None:
    importlib.import_module(_STUDIES)
    while waiting := _entry_points():
        entry = waiting.pop(0)
        try:
            entry.load()
        except Exception as error:  # One broken package must not stop every other run.
            warnings.warn(f"plugin {entry.value} did not load: {one_line(error)}", stacklevel=2)


def load_plugins(plugins: Plugins) -> None:
    """Import each Python file or module. A file is run again if it has been edited since."""
    for plugin in [plugins] if isinstance(plugins, str | os.PathLike) else plugins:
        path = Path(plugin)
        is_module = path.suffix != ".py" and str(plugin).replace(".", "_").isidentifier()
        if not is_module and not (path.suffix == ".py" and path.is_file()):
            raise SpecError("plugin", "a Python file that exists, or a module", str(plugin))
        try:
            if is_module:
                importlib.import_module(str(plugin))
            else:
                _import_file(path.resolve())
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f" at line {f.lineno}" for f in frames if Path(f.filename) == path.resolve()]
            cause = f"{type(error).__name__}: {one_line(error)}"
            raise RunError(f"plugin {plugin} failed{''.join(lines[-1:])}: {cause}") from error


def source_of(part: type) -> str:
    """What `load_plugins` needs to register this part in another process, if anything does."""
    module = sys.modules.get(part.__module__)
    if getattr(module, "__package__", None):
        return part.__module__
    return getattr(module, "__file__", None) or ""


def _import_file(path: Path) -> None:
    # Named after its place, so that a plugin called random.py shadows nothing.
    name = f"_gridood_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"
    source = path.read_bytes()
    if getattr(sys.modules.get(name), "__source__", None) == source:
        return
    found = importlib.util.spec_from_file_location(name, path)
    assert found is not None
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    # As for a script, the files beside it can be imported.
    sys.path.append(str(path.parent))
    vars(module)["__source__"] = source
    try:
        # Python's cache of bytecode misses an edit that keeps the file's size and second.
        exec(compile(source, path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
