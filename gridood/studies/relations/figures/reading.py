"""What a report must know of a run on relations to read its scores rightly."""

import functools

import torch

from gridood.errors import DataError, RunError
from gridood.runs.results import Result
from gridood.runs.spec import stored_spec
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.blind import blind_accuracy
from gridood.tasks.foils import LATTICE, RELATION
from gridood.tasks.problems import TRAIN
from gridood.tasks.task import Task

_POINTS, _PROBLEMS_TO_PLACE = 4096, 256
_FEWEST_BLIND, _MOST_BLIND = 200, 10_000
_SPLIT_OF_OPERATION = {"add": "addition", "multiply": "multiplication"}


def guess_mse(spec: RelationsSpec) -> float | None:
    """The error of predicting each cell's mean, in the band that varies most over training."""
    try:
        code, generator = spec.parts.code.build(None), torch.Generator().manual_seed(0)
    except (DataError, RunError, OSError):  # Its table of cells is not at hand.
        return None
    points = torch.randint(spec.region_size, (_POINTS, spec.dimensions), generator=generator)
    if spec.parts.task.fitted:
        points = torch.cat(list(spec.parts.task.build().training_locations(points.device)))
        points = points[torch.randperm(len(points), generator=generator)[:_POINTS]]
    return code.by_band(points[code.covers(points)]).var(0).mean(-1).max().item()


def repeats_training(spec: RelationsSpec, split: str, k: int | None) -> bool:
    return (split.partition("/")[0], k) in _regions_inside(spec)


@functools.lru_cache(1024)
def _regions_inside(spec: RelationsSpec) -> set[tuple[str, int | None]]:
    """Those within the training range, as scale 1 is, and those not shifted clear of it."""
    part = spec.parts.task
    # The tests of a run on a file are made from the file, and those that overlap it are left out.
    if part.fitted or (spec.data and "task" in spec.outside_parts):
        return set()
    task, indices = part.build(), torch.arange(_PROBLEMS_TO_PLACE, device="cpu")
    low, bound = task.bounds(TRAIN)
    found = set()
    for region, split in {(s.kind, s.k): s for s in reversed(task.test_splits)}.items():
        problems = task.problems(split, indices)
        points = torch.cat((problems.context, problems.answers[:, None]), dim=1)
        inside = ((low <= points) & (points < bound)).all(-1)  # (N, T + 1)
        if inside.all() or (split.kind in part.shifted_kinds and inside[:, -1].any()):
            found.add(region)
    return found


def blind_scores(spec: RelationsSpec, task: Task) -> dict[str, dict[str, float]]:
    """By split and region, for the foils that form a pattern around the answer."""
    found: dict[str, dict[str, float]] = {}
    count = min(max(spec.test_problems, _FEWEST_BLIND), _MOST_BLIND)
    for split in task.test_splits if spec.parts.readout.can_guess else ():
        if split.k and split.foils in (LATTICE, RELATION):
            found.setdefault(split.name, {})[str(split.k)] = blind_accuracy(task, split, count)
    return found


@functools.lru_cache(1024)
def blind_scores_again(spec: RelationsSpec) -> dict[str, dict[str, float]]:
    """For a result that was stored without them. Its file of problems may be gone."""
    return {} if spec.data else blind_scores(spec, spec.parts.task.build())


def operation_score(result: Result, split: str, test: str) -> float | None:
    """The training or validation score of the one operation that this test asks for."""
    own = result.details.get("operations", {}).get(split, {})
    scores: dict[str, float] = {_SPLIT_OF_OPERATION.get(name, name): at for name, at in own.items()}
    return scores.get(test.partition("/")[0])


def asks_one_operation(spec: RelationsSpec, test: str) -> bool:
    operations = spec.parts.task.build().operations
    return test.partition("/")[0] in (_SPLIT_OF_OPERATION.get(name, name) for name in operations)


def warps_used(result: Result) -> list[str]:
    """Each operation has a warp of its own, which is named with it if they differ."""
    warps = result.details.get("warps", [])
    if len(set(warps)) < 2:
        return [f"{warp} warp" for warp in warps[:1] if warp != "none"]
    operations = stored_spec(result.config).parts.task.build().operations
    return [
        f"{warp} warp for {_SPLIT_OF_OPERATION.get(operation, operation)}"
        for operation, warp in zip(operations, warps, strict=True)
        if warp != "none"
    ]
