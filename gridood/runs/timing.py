"""How long a run will take, from a few of its own steps."""

import itertools
import math
import time
from dataclasses import replace

from gridood.binding import BindingSpec
from gridood.studies.binding.loop import epoch_batches, epoch_steps
from gridood.studies.binding.model import BindingModel
from gridood.studies.binding.task import TRAIN
from gridood.training.run import run
from gridood.training.spec import RunSpec

# Timing a run this short would take about as long as the run.
_SHORT_RUN_STEPS, _SHORT_RUN_SECONDS = 100, 2.0
_WARM_STEPS, _TIMED_STEPS, _TIMED_PROBLEMS = 2, 4, 512


def cost_class(spec: RunSpec) -> RunSpec:
    """One spec for all those that differ only in settings that cost nothing."""
    return replace(spec, seed=0, penalty_weight=0.01, smoothing=10.0, fixed_band=0)


def estimate_seconds(spec: RunSpec, device: str) -> float:
    if spec.steps <= _SHORT_RUN_STEPS:
        return _SHORT_RUN_SECONDS
    last = _WARM_STEPS + _TIMED_STEPS
    stamps: dict[tuple[str, int, bool], float] = {}

    def stamp(stage: str, done: int, total: int, note: str = "") -> None:
        stamps[stage, done, bool(note)] = time.perf_counter()

    def per_step(stage: str) -> float:
        ends = [stamps.get((stage, done, False), 0) for done in (_WARM_STEPS, last)]
        return (ends[1] - ends[0]) / _TIMED_STEPS

    brief = replace(spec, steps=last, validate_every=last, gate_steps=last)
    _, result = run(
        replace(brief, validation_problems=_TIMED_PROBLEMS, test_problems=1), device, stamp
    )
    per_problem = (stamps["train", last, True] - stamps["train", last, False]) / _TIMED_PROBLEMS
    problems = spec.validation_problems * (math.ceil(spec.steps / spec.validate_every) + 1)
    problems += spec.test_problems * (len(result.scores) - 1)
    return (
        per_step("gates") * spec.gate_steps
        + per_step("train") * spec.steps
        + per_problem * problems
    )


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def binding_cost_class(spec: BindingSpec) -> BindingSpec:
    return replace(spec, seed=0, hebbian_share=0.001)


def estimate_binding_seconds(spec: BindingSpec, device: str) -> float:
    model = BindingModel(spec).to(device)
    batches = list(
        itertools.islice(epoch_batches(model, model.splits()[TRAIN], 0), 2 * _TIMED_STEPS)
    )
    for _ in range(2):  # The first pass warms up.
        started = time.perf_counter()
        for trials in batches:
            model.rule.learn(model.network, trials, spec.learning_rate)
        model.network.largest_weight()  # waits for a GPU
    per_step = (time.perf_counter() - started) / len(batches)
    return _SHORT_RUN_SECONDS + per_step * spec.epochs * epoch_steps(spec)
