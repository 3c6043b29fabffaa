"""A digest of what a user's parts do: their classes, and the user's code and values that those use.

It is taken from the objects in memory. A notebook has no file, and a file may have been edited
since it was imported. Comments, docstrings, line numbers and code that is not reached do not count.
"""

import collections
import contextlib
import dataclasses
import dis
import functools
import hashlib
import importlib.util
import pickle
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from gridood.runs.settings import Settings

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
# Wherever these are installed, they are no part of a plugin.
_LIBRARIES = {"gridood", "torch", "numpy", *sys.stdlib_module_names} - {"__main__"}
# By id: containers that were empty when first seen. They are caches and logs, which runs fill.
_scratch: dict[int, object] = {}


def digest_of(parts: Sequence[type]) -> str:
    packages = {part.__module__.partition(".")[0] for part in parts}
    state, waiting = hashlib.sha256(), collections.deque[object](parts)
    seen: dict[int, tuple[int, object]] = {}  # Holding each object keeps its id from being reused.
    while waiting:
        value, inner = waiting.popleft(), []
        if type(value) in _PLAIN:
            label = repr(value)
        elif id(value) in seen:
            label = f"object {seen[id(value)][0]}"
        else:
            if not isinstance(value, tuple | frozenset):  # The compiler shares equal constants.
                seen[id(value)] = len(seen), value
            label, inner = type(value).__name__, list(_contents(value, packages))
        state.update(f"{label} {len(inner)}\n".encode())
        waiting.extend(inner)
    return state.hexdigest()[:12]


def _contents(value: Any, packages: set[str]) -> Iterable[object]:
    if isinstance(value, ModuleType):
        return _members(value) if _is_own(value.__name__, packages) else [value.__name__]
    if isinstance(value, type):
        own = _is_own(value.__module__, packages)
        return [value.__bases__, *_members(value)] if own else [value.__qualname__]
    if isinstance(value, FunctionType) and _is_own(value.__globals__.get("__name__", ""), packages):
        return [value.__defaults__, value.__kwdefaults__, *_steps(value.__code__, value, packages)]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, torch.Tensor):
        numbers = value.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8)
        return [str(value.dtype), *value.shape, hashlib.sha256(numbers.numpy().data).hexdigest()]
    if isinstance(value, list | dict | set):
        if not value or id(value) in _scratch:
            _scratch[id(value)] = value
            return []
        if isinstance(value, dict):
            return value.items()
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    with contextlib.suppress(Exception):
        if isinstance(value, FunctionType | staticmethod | classmethod) or "__wrapped__" in dir(
            value
        ):
            return [value.__qualname__, getattr(value, "__wrapped__", None)]
        holds_own_code = isinstance(value, torch.nn.Module | functools.partial | MethodType)
        if not (holds_own_code or _is_own(type(value).__module__, packages)):
            pickle.dumps(value)  # What cannot be pickled, such as a logger's stream, is no data.
        reduced = value.__reduce_ex__(4)
        return [tuple(part) if isinstance(part, Iterator) else part for part in reduced]
    return [type(value), getattr(value, "__name__", None)]


def _members(owner: type | ModuleType) -> Iterator[tuple[str, object]]:
    """Without a part's settings and their defaults, whose values the run records anyway."""
    left_out, is_part = {"_abc_impl"}, False
    if isinstance(owner, type) and (is_part := issubclass(owner, Settings)):
        settings = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
        left_out |= {"budgets", *(setting.name for setting in settings)}
    for name, member in sorted(vars(owner).items()):
        # Python makes the other special members, and `dataclass` makes a part's from its settings.
        is_written = name == "__post_init__" if is_part else isinstance(member, FunctionType)
        if name not in left_out and (is_written or not name.startswith("__")):
            yield name, member


def _steps(code: CodeType, function: FunctionType, packages: set[str]) -> Iterator[object]:
    """The arguments, each instruction, and the value of each variable that is read from outside."""
    yield code.co_varnames[: code.co_argcount]
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("NOP", "EXTENDED_ARG")]
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for place, step in enumerate(steps):
        yield step.opname
        if isinstance(step.argval, CodeType):
            yield tuple(_steps(step.argval, function, packages))
        elif step.opcode in dis.hasjrel:
            yield sum(other.offset < step.argval for other in steps)
        else:
            yield code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if step.opname == "IMPORT_NAME":
            name = "." * steps[place - 2].argval + step.argval
            with contextlib.suppress(Exception):  # It fails again if the run reaches it.
                name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
                yield importlib.import_module(name) if _is_own(name, packages) else None
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval not in assigned:
            yield function.__globals__.get(step.argval)
        elif step.opname == "LOAD_DEREF" and step.argval in cells.keys() - assigned:
            with contextlib.suppress(ValueError):  # The cell is empty.
                yield cells[step.argval].cell_contents


def _is_own(module: str, packages: set[str]) -> bool:
    """Whether it belongs to a part's own package, or is not installed as a library."""
    package = module.partition(".")[0]
    if package in _LIBRARIES:
        return False
    if package in packages:
        return True
    if loaded := sys.modules.get(package):
        file = vars(loaded).get("__file__") or next(iter(vars(loaded).get("__path__", ())), "")
    else:
        file = getattr(package and importlib.util.find_spec(package), "origin", None) or ""
    return {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
