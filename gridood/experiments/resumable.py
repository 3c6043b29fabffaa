"""Runs into a folder, which go on from its checkpoint."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from gridood import ranks, results
from gridood.checkpoints import Checkpoint, Checkpoints
from gridood.experiments.kinds import Spec, kind_of, run, save
from gridood.experiments.store import read_store
from gridood.profiling import phase
from gridood.training.progress import Progress


def checkpoints_of(spec: Spec, folder: Path, seconds: float | None = None) -> Checkpoints:
    defaults = dataclasses.asdict(kind_of(spec).spec_type())
    return Checkpoints(folder, dataclasses.asdict(spec), defaults=defaults, seconds=seconds)


def finish(
    spec: Spec,
    device: str | torch.device,
    progress: Progress,
    checkpoints: Checkpoints,
    resumed: Checkpoint | None,
    **options: Any,
) -> results.Result:
    """Do what is left of a run, and write it beside its checkpoint. The caller holds the folder."""
    model, result = run(spec, device, progress, checkpoints=checkpoints, resumed=resumed, **options)
    folder = checkpoints.path.parent
    if result.diverged_step is not None and (folder / results.RESULT_FILE).exists():
        # A finding of divergence is stored, but never in the place of an earlier run.
        checkpoints.discard()
        result.refuse_if_diverged()
    with phase("save"):
        ranks.on_first(lambda: save(folder, model, result))
    # Only now: until result.json is in place, the checkpoint shows whose the other files are.
    checkpoints.discard()
    return result


def finish_in_sweep(spec: Spec, folder: Path, device: str, progress: Progress) -> results.Result:
    checkpoints = checkpoints_of(spec, folder)
    with results.claim_folder(folder):
        if (folder / results.RESULT_FILE).exists():
            # A job can be requeued just as it ends.
            if (stored := read_store(folder).runs.get(spec)) is None:
                raise results.RunError(f"its {results.RESULT_FILE} is unusable; move it away")
            checkpoints.discard()
            return stored
        try:
            resumed = checkpoints.load()
        except results.RunError as error:
            raise results.RunError(f"{error}; delete the checkpoint to start again") from error
        return finish(spec, device, progress, checkpoints, resumed)
