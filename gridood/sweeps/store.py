"""The finished runs under a folder, found by their settings wherever they lie."""

import collections
import dataclasses
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gridood._runtime.files import write_files
from gridood.errors import RunError, SpecError
from gridood.runs import results
from gridood.runs.loading import spec_of
from gridood.runs.spec import Spec, digest
from gridood.runs.study import study_of

MANIFEST_FILE = "gridood-sweep.json"


@dataclass(frozen=True)
class Manifest:
    """Which of a folder's runs a sweep asked for, and what it varied."""

    varied: tuple[str, ...]
    conditions: tuple[str, ...]  # from `condition_of`, in the order of the grid
    seeds: int


@dataclass(frozen=True)
class Store:
    runs: dict[Spec[Any], results.Result]
    folders: dict[Spec[Any], Path]
    unreadable: list[str]  # a message for each run or folder that was left out
    sweeps: dict[Path, Manifest] = field(default_factory=dict)

    def as_stored(self, spec: Spec[Any]) -> Spec[Any]:
        """A run that recorded nothing of its plugins' code is found by its settings alone."""
        earlier = spec.without_digest()
        return earlier if earlier in self.runs and spec not in self.runs else spec

    def outside_sweeps(self) -> list[Spec[Any]]:
        swept = {condition for sweep in self.sweeps.values() for condition in sweep.conditions}
        return [spec for spec in self.runs if condition_of(spec) not in swept]


def read_store(folder: Path) -> Store:
    """Needs each run's result.json alone, so results can be kept without their weights."""
    store = Store({}, {}, [])
    for place, files in sorted(_walk(folder, store.unreadable)):
        try:
            if results.RESULT_FILE in files:
                _add_run(store, place)
            if MANIFEST_FILE in files:
                store.sweeps[place] = read_manifest(place)
        except (RunError, OSError) as error:
            store.unreadable.append(str(error))
    return store


def _add_run(store: Store, folder: Path) -> None:
    result, path = results.read_result(folder), folder / results.RESULT_FILE
    spec, splits = spec_of(result, path), result.by_split().keys()
    try:
        expected = study_of(spec).splits(spec) if result.diverged_step is None else set()
        earlier = store.folders.get(spec)
    except SpecError as error:
        raise RunError(f"{path} is damaged or needs a newer gridood: {error}") from error
    # A code with gaps may have left out every region of a split.
    found = splits | result.details.get("left_out", {}).keys()
    # A split has a further measure, such as range/exact, only where its problems allow it.
    further = {f"{s}/{measure}" for s in expected for measure in result.details.get("chances", ())}
    if not expected <= found <= expected | further:
        raise RunError(f"{path} is damaged: it has scores for {sorted(splits)}")
    if earlier:
        same = "{} has the same settings and seed as {}, which is used"
        if store.runs[spec].scores and not result.scores:
            raise RunError(same.format(folder, earlier))
        store.unreadable.append(same.format(earlier, folder))
    # An older run's config lacks the settings that were added later.
    store.runs[spec] = dataclasses.replace(result, config=spec.config)
    store.folders[spec] = folder


def _walk(root: Path, left_out: list[str]) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, with its files' names. Links wait, so that a folder keeps its own name."""
    waiting = collections.deque([root] if root.is_dir() else [])
    seen: set[Path] = set()
    above = root.resolve().parents
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in above:
            left_out.append(f"{folder} is a link to {real}, which holds this whole folder")
        elif real not in seen:
            seen.add(real)
            try:
                paths = sorted(folder.iterdir())
            except OSError as error:
                left_out.append(f"{folder} cannot be read: {error.strerror}")
                continue
            for path in paths:
                if os.path.isdir(path):
                    (waiting.append if path.is_symlink() else waiting.appendleft)(path)
                elif os.path.islink(path) and not os.path.exists(path):
                    left_out.append(f"{path} is a broken link to {os.readlink(path)}")
            yield folder, [path.name for path in paths if os.path.exists(path)]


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
    write_files(folder, {MANIFEST_FILE: text + b"\n"})
