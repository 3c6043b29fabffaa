"""The one loop that trains every model."""

import functools
from collections.abc import Callable

from gridood._runtime.progress import Progress, silent
from gridood.nn.model import Model
from gridood.profiling import phase
from gridood.runs.results import Validation
from gridood.studies.relations.evaluation import evaluate
from gridood.studies.relations.spec import RelationsSpec
from gridood.studies.relations.state import TrainingState
from gridood.studies.relations.step import scheduled_steps
from gridood.tasks.problems import VALIDATION


def learning_rate(spec: RelationsSpec, step: int) -> float:
    """The rate of a step counted from 0: constant, then falling linearly to zero."""
    return spec.learning_rate * min(
        1, (spec.steps - step) / max(1, spec.decay_fraction * spec.steps)
    )


def train(
    model: Model,
    spec: RelationsSpec,
    progress: Progress = silent,
    *,
    state: TrainingState | None = None,
    between_steps: Callable[[], None] = lambda: None,
) -> tuple[list[Validation], int]:
    """Train, then restore the weights that validated best. Returns the history and their step.

    Training goes on from `state`, which is whole whenever `between_steps` is called.
    """
    state = state or TrainingState(model, spec)
    rate = functools.partial(learning_rate, spec)
    with scheduled_steps(model, state.optimizer, spec, state.loss, state.step, rate) as take_step:
        model.train()
        while state.step < spec.steps:
            take_step()
            state.step += 1
            progress("train", state.step, spec.steps)
            if state.step % spec.validate_every == 0 or state.step == spec.steps:
                with phase("validate"):
                    latest = state.record(evaluate(model, VALIDATION, spec.validation_problems))
                model.train()
                note = f"loss {latest.loss:.4f}, validation {model.readout.metric} "
                progress("train", state.step, spec.steps, f"{note}{latest.value:.4f}")
            between_steps()

    model.eval().load_state_dict(state.best_weights)
    return state.history, state.best_step
