"""The names of run folders. They follow from a run's identity alone."""

import glob
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gridood.errors import RunError, SpecError
from gridood.runs import checkpoints, results
from gridood.runs.spec import Spec, stored_spec


def digest(settings: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]


def folder_from(out: str | os.PathLike[str], name: str = "out") -> Path:
    """An empty string is usually a shell variable that was never set, and not a wish for "."."""
    if not os.fspath(out).strip():
        raise SpecError(name, "the name of a folder", out)
    return Path(out).expanduser()


def default_folder(spec: Spec[Any]) -> Path:
    """A folder of its own under runs/. Settings off the budget add a digest to the name."""
    named = {name: spec.settings[name] for name in ("task", spec.known_by[-1], "budget")}
    plain = type(spec)(**named, seed=spec.seed)
    stem = "-".join([*named.values(), f"seed{spec.seed}"])
    return _or_as_named_before(Path("runs"), stem, spec, digested=spec != plain)


def sweep_folder(parent: Path, spec: Spec[Any]) -> Path:
    """The folder of one run among many."""
    names = [spec.settings[name] for name in ("task", *spec.known_by, "budget")]
    return _or_as_named_before(parent / "runs", "-".join([*names, f"seed{spec.seed}"]), spec, True)


def _or_as_named_before(parent: Path, stem: str, spec: Spec[Any], digested: bool) -> Path:
    """Release 0.1.0 took its digests over other settings, so its folders are known by content."""
    folder = parent / (f"{stem}-{digest(spec.identity)}" if digested else stem)
    if spec.outside_parts and _spec_in(folder) not in (None, spec, spec.without_digest()):
        # A plugin's code or defaults have been edited, and the earlier run keeps its name.
        folder = parent / f"{stem}-{digest(spec.settings)}"
    if folder.exists():
        return folder
    earlier = (parent / stem, *sorted(parent.glob(f"{glob.escape(stem)}-*")))
    same = (spec, spec.without_digest())
    return next((other for other in earlier if _spec_in(other) in same), folder)


def _spec_in(folder: Path) -> Spec[Any] | None:
    try:
        return stored_spec(checkpoints.stored_config(folder) or results.read_result(folder).config)
    except (RunError, SpecError, OSError):
        return None
