"""The finished runs under a folder, found by their settings wherever they lie."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gridood.errors import SpecError
from gridood.experiments.kinds import Spec, kind_of, stored_spec
from gridood.runs import results


@dataclass(frozen=True)
class Store:
    runs: dict[Spec, results.Result]
    folders: dict[Spec, Path]
    unreadable: list[str]  # a message for each result.json that was left out


def read_store(folder: Path) -> Store:
    """Needs each run's result.json alone, so results can be kept without their weights."""
    store = Store({}, {}, [])
    for path in sorted(folder.rglob(results.RESULT_FILE)):
        try:
            result = results.read_result(path.parent)
            spec = stored_spec(result)
            splits = result.by_split().keys()
            if splits != (kind_of(spec).splits(spec) if result.diverged_step is None else set()):
                raise results.RunError(f"{path} is damaged: it has scores for {sorted(splits)}")
        except (results.RunError, OSError) as error:
            store.unreadable.append(str(error))
        except SpecError as error:
            store.unreadable.append(f"{path} holds a run that this release cannot build: {error}")
        else:
            # An older run's config lacks the settings that were added later.
            store.runs[spec] = dataclasses.replace(result, config=dataclasses.asdict(spec))
            store.folders[spec] = path.parent
    return store


def settings_digest(settings: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]


def run_folder(folder: Path, spec: Spec) -> Path:
    """Named after every setting, so a changed recipe never lands on an older run."""
    variant = "-".join(getattr(spec, name) for name in kind_of(spec).variant)
    name = f"{spec.task}-{variant}-{spec.budget}-seed{spec.seed}"
    return folder / "runs" / f"{name}-{settings_digest(dataclasses.asdict(spec))}"
