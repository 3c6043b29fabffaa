"""The spec of a binding run, and what its budgets stand for."""

import math
from dataclasses import dataclass
from typing import ClassVar

from gridood.runs.spec import Preset, Spec
from gridood.studies.binding.format_1 import FORMAT_1
from gridood.studies.binding.parts import BindingTask, RulePart, Training
from gridood.studies.binding.task import World
from gridood.studies.binding.trials import QUESTIONS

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
    def strengths(self) -> tuple[float, ...]:
        """Leabra's relative strengths of the five layers that the hidden layer hears."""
        return (1.0, 1.0, self.location_strength, self.object_strength, self.relation_strength)
