"""How long a run will take, from a few of its own steps."""

import math
import time

import torch

from gridood.runs.runner import execute
from gridood.runs.study import study_of
from gridood.studies.relations.spec import RelationsSpec

# Timing a run this short would take about as long as the run.
_SHORT_RUN_STEPS, _SHORT_RUN_SECONDS = 100, 2.0
_WARM_STEPS, _TIMED_STEPS, _TIMED_PROBLEMS = 2, 4, 512


def estimate_seconds(spec: RelationsSpec, device: str, trains: bool = True) -> float:
    if spec.steps <= _SHORT_RUN_STEPS:
        return _SHORT_RUN_SECONDS
    last = _WARM_STEPS + _TIMED_STEPS
    stamps: dict[tuple[str, int, bool], float] = {}

    def stamp(stage: str, done: int, total: int, note: str = "") -> None:
        stamps[stage, done, bool(note)] = time.perf_counter()

    def per_step(stage: str) -> float:
        ends = [stamps.get((stage, done, False), 0) for done in (_WARM_STEPS, last)]
        return (ends[1] - ends[0]) / _TIMED_STEPS

    spec, task = study_of(spec).read_inputs(spec)
    # At so high a rate the gates settle within these few steps, and a band can be chosen.
    brief = spec.replace(steps=last, validate_every=last, gate_steps=last, gate_learning_rate=2.0)
    brief = brief.replace(validation_problems=_TIMED_PROBLEMS, test_problems=1)
    _, result = execute(brief, task, torch.device(device), stamp)
    per_problem = (stamps["train", last, True] - stamps["train", last, False]) / _TIMED_PROBLEMS
    problems = spec.validation_problems + spec.test_problems * (len(result.scores) - 1)
    if not trains:
        return per_problem * problems
    problems += spec.validation_problems * math.ceil(spec.steps / spec.validate_every)
    return (
        per_step("gates") * spec.gate_steps
        + per_step("train") * spec.steps
        + per_problem * problems
    )
