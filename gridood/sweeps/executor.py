"""What every executor offers, and what each of its workers or jobs does.

Runs that differ only in how they are tested share one training.
"""

import contextlib
import functools
import glob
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
from gridood.runs.runner import retest, start_run
from gridood.runs.spec import Spec, digest, stored_spec
from gridood.runs.study import study_of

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


def training_of(spec: Spec[Any]) -> str:
    """The same for all the runs that end with the same weights."""
    tests = spec.test_settings
    return digest(
        {n: value for n, value in spec.identity.items() if n.removesuffix("_sha256") not in tests}
    )


def in_rounds(folders: Mapping[Spec[Any], Path]) -> list[dict[Spec[Any], Path]]:
    """One run of each training, and then any others, which will find it finished."""
    leaders: dict[str, Spec[Any]] = {}
    first, later = {}, {}
    for spec, folder in folders.items():
        if leaders.setdefault(training_of(spec), spec) is spec:
            first[spec] = folder
        else:
            later[spec] = folder
    return [runs for runs in (first, later) if runs]


def retests_among(folders: Mapping[Spec[Any], Path]) -> set[Spec[Any]]:
    """The runs that will only be tested, on the weights of a finished run or of an earlier one."""
    trainings, retests = set(), set()
    for parent in {folder.parent for folder in folders.values()}:
        for weights in parent.glob(f"*/{results.WEIGHTS_FILE}"):
            with contextlib.suppress(RunError, SpecError, OSError):
                if (result := results.read_result(weights.parent)).scores:
                    trainings.add(training_of(stored_spec(result.config)))
    for spec, folder in folders.items():
        if (training := training_of(spec)) in trainings and not (folder / CHECKPOINT_FILE).exists():
            retests.add(spec)
        trainings.add(training)
    return retests


def trained_beside(spec: Spec[Any], folder: Path) -> Path | None:
    """A finished run in a sweep's folder next to this one, with the weights that this would get."""
    stem, training = folder.name.rpartition("-")[0], training_of(spec)
    for other in sorted({*folder.parent.glob(f"{glob.escape(stem)}-*")} - {folder}):
        try:
            result = results.read_result(other)
            if result.scores and training_of(stored_spec(result.config)) == training:
                results.read_weights(other, result)
                return other
        except (RunError, SpecError, OSError):
            continue
    return None
