"""What every executor offers, and what each of its workers or jobs does."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gridood._runtime.devices import resolve_device
from gridood._runtime.progress import Progress
from gridood.errors import RunError, SpecError
from gridood.runs import results
from gridood.runs.checkpoints import CHECKPOINT_FILE
from gridood.runs.loading import load
from gridood.runs.registry import code_digest
from gridood.runs.results import Result
from gridood.runs.spec import Spec
from gridood.runs.start import retest, start_run
from gridood.runs.study import study_of
from gridood.sweeps.retesting import trained_beside

Folders = Mapping[Spec[Any], Path]
_MAX_COUNT = 1024
# A worker's runs may change what a plugin holds, so it is taken before the first of them.
_digest_on_loading = functools.cache(code_digest)


class Executor(ABC):
    @abstractmethod
    def check(self) -> None:
        """Refuse what cannot work, before anything is written."""

    @abstractmethod
    def check_run(self, spec: Spec[Any]) -> None:
        """Refuse a run that is already known not to suit the device."""

    @abstractmethod
    def run(self, folders: Folders, progress: Progress) -> list[str]:
        """Do every run, whatever becomes of the others. Returns a message for each that failed."""


def refuse_edits(spec: Spec[Any]) -> None:
    """In a worker, which imports the plugins for itself, perhaps hours after the sweep began."""
    parts = tuple(spec.plugin_parts.values())
    if parts and _digest_on_loading(parts) != spec.plugin_digest:
        raise RunError(
            f"the code of {spec.plugin_names}, or a value that it reads, is not what it was when "
            "the sweep began; start the sweep again"
        )


def finish_in_sweep(spec: Spec[Any], folder: Path, device: str, progress: Progress) -> Result:
    """Do what is left of one run. One that diverges is a finding, and is stored like any other."""
    place = resolve_device(device)
    begun = any((folder / name).exists() for name in (results.RESULT_FILE, CHECKPOINT_FILE))
    if spec.test_settings and not begun and (trained := trained_beside(spec, folder)):
        spec, inputs = study_of(spec).read_inputs(spec)
        return retest(spec, inputs, load(trained, place), folder, progress, overwrite=True)
    hint = "move it away to start that run again"
    return start_run(spec, folder, place, progress, hint=hint).result


def check_count(name: str, count: object) -> None:
    if count is not None and not (type(count) is int and 1 <= count <= _MAX_COUNT):
        raise SpecError(name, f"a value from 1 to {_MAX_COUNT}", count)
