"""The spec of a binding run, and what its budgets stand for."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field

from gridood.runs.settings import TAKES_MEMORY, Fraction, Settings
from gridood.runs.spec import Preset, Spec
from gridood.studies.binding.network import QUESTIONS
from gridood.studies.binding.rules.base import RulePart
from gridood.studies.binding.task import BindingTask, World

# What a stored config of format 1 means by a key that it lacks. Never change these values.
FORMAT_1: dict[str, Any] = {
    "task": "binding",
    "budget": "quick",
    "seed": 0,
    "rule": "leabra",
    "grid_size": 4,
    "features": 8,
    "novel_objects": 2,
    "agent_locations": 400,
    "patients": 20,
    "test_items": 640,
    "hidden_size": 200,
    "trials": 384000,
    "batch_size": 32,
    "learning_rate": 0.015,
    "decay_fraction": 0.24,
    "weight_range": 0.38,
    "hidden_winners": 25,
    "inhibition": "kwta",
    "inhibition_share": 0.58,
    "fixed_inhibition": 2.0,
    "answer_share": 0.15,
    "location_strength": 2.2,
    "object_strength": 1.0,
    "relation_strength": 0.53,
    "hebbian_share": 0.0013,
    "weight_gain": 6,
    "weight_offset": 1.1,
    "settling": "full",
    "cycles": 10,
    "step_size": 1.0,
    "error_limit": 1.5,
    "weight_decay": 0.0,
}
# The better of each search's start and end (results/binding-search). Leabra's are the defaults.
_SEARCHED = (
    "learning_rate",
    "decay_fraction",
    "weight_range",
    "weight_decay",
    "batch_size",
    "cycles",
)
_TUNED = {
    "chl": (0.14, 0.24, 0.5, 0.0, 8, 8),
    "almeida-pineda": (0.15, 0.066, 0.26, 1.6e-6, 32, 20),
    "almeida-pineda-symmetric": (0.22, 0.18, 0.65, 1.6e-5, 32, 20),
    "backprop": (0.54, 0.13, 1.3, 3.3e-5, 16, 1),
}
PRESETS: tuple[Preset, ...] = (
    *(({"rule": rule}, dict(zip(_SEARCHED, v, strict=True))) for rule, v in _TUNED.items()),
    ({"budget": "smoke"}, {"trials": 1, "patients": 2, "test_items": 64}),
    # The paper gives no settings, but its simulator learned after each trial.
    ({"budget": "paper"}, {"batch_size": 1}),
)


@dataclass(frozen=True)
class Training(Settings):
    """The network, and how long it is trained."""

    hidden_size: Annotated[int, Field(ge=2, le=4096), TAKES_MEMORY] = 200
    """The number of hidden units."""
    trials: Annotated[int, Field(ge=1, le=2**40)] = 384_000
    """The number of questions to train on, rounded up to whole passes over the training set."""
    batch_size: Annotated[int, Field(ge=1, le=8192), TAKES_MEMORY] = 32
    """The number of trials whose changes are summed into one update."""
    learning_rate: Annotated[float, Field(gt=0, le=1000)] = 0.015
    """The learning rate for one trial."""
    decay_fraction: Fraction = 0.24
    """The last fraction of training, over which the learning rate falls linearly to zero."""
    weight_range: Annotated[float, Field(ge=0, le=100)] = 0.38
    """The weights start within this distance of 0. For Leabra, they start this close to 0.5."""


@dataclass(frozen=True)
class Parts:
    task: BindingTask
    rule: RulePart
    training: Training


class BindingSpec(Spec[Parts]):
    layout = Parts
    default_parts: ClassVar = {"task": "binding", "rule": "leabra"}
    format_1 = FORMAT_1
    presets = PRESETS
    label_parts = ("rule",)

    @property
    def world(self) -> World:
        return self.parts.task.world

    @property
    def epoch_trials(self) -> int:
        return self.parts.task.agent_locations * self.parts.task.patients * len(QUESTIONS)

    @property
    def epochs(self) -> int:
        return math.ceil(self.parts.training.trials / self.epoch_trials)

    @property
    def epoch_steps(self) -> int:
        return math.ceil(self.epoch_trials / self.parts.training.batch_size)

    @property
    def strengths(self) -> tuple[float, ...]:
        """Leabra's relative strengths of the five layers that the hidden layer hears."""
        return (1.0, 1.0, self.location_strength, self.object_strength, self.relation_strength)
