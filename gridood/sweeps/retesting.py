"""Runs of a sweep that differ only in how they are tested, and so can share one training."""

import contextlib
import glob
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gridood.errors import RunError, SpecError
from gridood.runs import results
from gridood.runs.checkpoints import CHECKPOINT_FILE
from gridood.runs.spec import Spec, digest, stored_spec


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
