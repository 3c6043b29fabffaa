"""The released tables of parts, as live views of the registry."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from typing import Any

from gridood._compat import entries
from gridood._compat.conversion import to_core
from gridood._compat.entries import Method
from gridood.codes import PRESETS
from gridood.codes.warps import WARPS
from gridood.runs.registry import parts_of
from gridood.runs.settings import settings_of
from gridood.studies.binding import parts as rules
from gridood.studies.binding.rules import almeida_pineda, backprop, chl, leabra
from gridood.studies.relations import bands
from gridood.studies.relations.parts import methods

_RULES = {
    rules.Leabra: leabra.Leabra,
    rules.CHL: chl.ContrastiveHebbian,
    rules.AlmeidaPineda: almeida_pineda.AlmeidaPineda,
    rules.SymmetricAlmeidaPineda: almeida_pineda.SymmetricAlmeidaPineda,
    rules.Backprop: backprop.Backprop,
}
_BAND_RULES: dict[Any, bands.BandRule] = {
    methods.Method.choose_bands: bands.all_bands,
    methods.DPP.choose_bands: bands.dpp_band,
    methods.FixedBand.choose_bands: bands.fixed_band,
    methods.RandomBand.choose_bands: bands.random_band,
    methods.Greedy.choose_bands: bands.greedy_band,
}


def part_for(kind: type, spec: Any) -> Any:
    """A part of this class with a spec's settings, whichever part the spec itself names."""
    core = to_core(spec)
    source = vars(core).get("released", core)
    part = kind(**{name: getattr(source, name, s.default) for name, s in settings_of(kind).items()})
    object.__setattr__(part, "spec", core)
    return part


def _entry_of(part: Any) -> Any:
    def build(spec: Any, *arguments: Any) -> Any:
        return part_for(part, spec).build(*arguments)

    def choose_bands(code: Any, task: Any, spec: Any, progress: Any) -> Any:
        return part_for(part, spec).choose_bands(code, task, progress)

    if not issubclass(part, methods.Method):
        return _RULES.get(part, build)
    rule = _BAND_RULES.get(part.choose_bands, choose_bands)
    return Method(rule, build) if part.changes_cells else Method(rule)


class Table(MutableMapping[str, Any]):
    """An entry that is read and written back is the part that it was, traits and all."""

    def __init__(self, kind: str, adapter: type[entries.EntryPart]) -> None:
        self._kind, self._adapter = kind, adapter
        self._entries: dict[type, Any] = {}

    def __getitem__(self, name: str) -> Any:
        part = self._parts()[name]
        if part not in self._entries:
            self._entries[part] = _entry_of(part)
        return self._entries[part]

    def __setitem__(self, name: str, entry: Any) -> None:
        part = next((part for part, known in self._entries.items() if known is entry), None)
        if part is None:
            members = {"entry": staticmethod(entry), "__module__": _module_of(entry)}
            members |= {
                "__doc__": f"The entry {name} of a table.",
                **self._adapter.traits(name, entry),
            }
            part = dataclasses.dataclass(frozen=True)(type("Entry", (self._adapter,), members))
            self._entries[part] = entry
        parts_of(self._kind)[name] = part

    def __delitem__(self, name: str) -> None:
        self[name]  # which raises KeyError for a task of the other study
        del parts_of(self._kind)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts())

    def __len__(self) -> int:
        return len(self._parts())

    def __repr__(self) -> str:
        return repr(self.copy())

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __ior__(self, other: Mapping[str, Any]) -> "Table":
        self.update(other)
        return self

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def _parts(self) -> dict[str, type]:
        base = self._adapter.__bases__[-1]
        return {name: part for name, part in parts_of(self._kind).items() if issubclass(part, base)}


def _module_of(entry: Any) -> str:
    """The user's module, which a stored run names as the plugin that it needs."""
    functions = vars(entry).values() if isinstance(entry, Method) else [entry]
    modules = (getattr(function, "__module__", None) or "gridood" for function in functions)
    return next((name for name in modules if name.partition(".")[0] != "gridood"), "builtins")


TASKS = Table("task", entries.TaskEntry)
CODES = Table("code", entries.CodeEntry)
METHODS = Table("method", entries.MethodEntry)
REASONERS = Table("reasoner", entries.ReasonerEntry)
READOUTS = Table("readout", entries.ReadoutEntry)
RULES = Table("rule", entries.RuleEntry)
NAMES: dict[str, Collection[str]] = {
    "task": TASKS,
    "method": METHODS,
    "reasoner": REASONERS,
    "readout": READOUTS,
    "code": CODES,
    "ladder": (*PRESETS, "fit"),
    "warp": (*WARPS, "auto"),
    "precision": ("float32", "tf32", "bfloat16"),
}
