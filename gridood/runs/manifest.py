"""The file that says which of a folder's runs a sweep asked for, and what it varied."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gridood.errors import RunError
from gridood.runs import results
from gridood.runs.naming import digest
from gridood.runs.spec import Spec

MANIFEST_FILE = "gridood-sweep.json"


@dataclass(frozen=True)
class Manifest:
    varied: tuple[str, ...]
    conditions: tuple[str, ...]  # from `condition_of`, in the order of the grid
    seeds: int


def condition_of(spec: Spec[Any]) -> str:
    """The same for all the runs that differ only in their seeds."""
    return digest({name: value for name, value in spec.identity.items() if name != "seed"})


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    try:
        return TypeAdapter(Manifest).validate_json(path.read_bytes())
    except ValidationError as error:
        raise RunError(f"{path} is damaged: delete it, and run the sweep again") from error


def extend_manifest(
    folder: Path, varied: Iterable[str], specs: Iterable[Spec[Any]], seeds: int
) -> None:
    """A later sweep into the same folder adds its conditions to the earlier ones."""
    earlier = read_manifest(folder) if (folder / MANIFEST_FILE).exists() else Manifest((), (), 0)
    manifest = Manifest(
        tuple(dict.fromkeys([*earlier.varied, *varied])),
        tuple(dict.fromkeys([*earlier.conditions, *map(condition_of, specs)])),
        max(seeds, earlier.seeds),
    )
    text = TypeAdapter(Manifest).dump_json(manifest, indent=1)
    results.write_files(folder, {MANIFEST_FILE: text + b"\n"})
