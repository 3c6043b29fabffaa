"""A binding run as data."""

import dataclasses
import math
from dataclasses import dataclass

from gridood.binding.task import World
from gridood.binding.trials import QUESTIONS
from gridood.training.spec import SpecError

TASK = "binding"
INHIBITIONS = ("kwta", "mean", "fixed")
SETTLINGS = ("fast", "full")
_MAX_ITEMS = 2**22
_ABOVE_ZERO = math.ulp(0)
_RANGES: dict[str, tuple[float, float]] = {
    "seed": (0, 2**32 - 1),  # torch's CPU generator ignores higher bits
    "grid_size": (2, 16),
    "features": (3, 32),
    "test_items": (1, 2**18),
    "hidden_size": (2, 4096),
    "trials": (1, 2**40),
    "batch_size": (1, 8192),
    "learning_rate": (_ABOVE_ZERO, 1000),
    "decay_fraction": (0, 1),
    "weight_range": (0, 100),
    "inhibition_share": (0, 1),
    "fixed_inhibition": (0, 10),
    "answer_share": (0, 1),
    "location_strength": (0, 100),
    "object_strength": (0, 100),
    "relation_strength": (0, 100),
    "hebbian_share": (0, 1),
    "weight_gain": (1, 16),
    "weight_offset": (0.1, 10),
    "cycles": (1, 1000),
    "step_size": (_ABOVE_ZERO, 1),
    "error_limit": (1, 1e9),
    "weight_decay": (0, 1),
}


# As with RunSpec, a new field's default must keep the old behaviour. Docstrings are flags' help.
@dataclass(frozen=True)
class BindingSpec:
    """Everything that decides a binding run's result. The defaults are the quick Leabra run."""

    task: str = TASK
    """The kind of problem."""
    budget: str = "quick"
    """The set of defaults that the other settings start from."""
    seed: int = 0
    """Decides the novel objects, the splits, the order of trials and the first weights."""
    rule: str = "leabra"
    """How the network settles and learns."""
    grid_size: int = 4
    """Cells on each side of the grid."""
    features: int = 8
    """An object is two of this many features."""
    novel_objects: int = 2
    """Objects that training never shows."""
    agent_locations: int = 400
    """Pairs of an agent and its cell to train on. The other pairs validate and test."""
    patients: int = 20
    """Patients, each with its cell, trained for each of those pairs."""
    test_items: int = 640
    """Size of the validation set and of each test set. An item is asked all four questions."""
    hidden_size: int = 200
    """Hidden units."""
    trials: int = 384_000
    """The length of training, which is rounded up to whole passes over the training set."""
    batch_size: int = 32
    """Trials whose changes are summed into one update."""
    learning_rate: float = 0.015
    """The rate for one trial."""
    decay_fraction: float = 0.24
    """The last part of training, over which the rate falls linearly to zero."""
    weight_range: float = 0.38
    """Weights start within this of 0, or under Leabra of 0.5."""
    hidden_winners: int = 25
    """Leabra: k of the hidden layer's k-winners-take-all."""
    inhibition: str = "kwta"
    """Leabra: what sets the hidden inhibition: the k winners, the layer's mean, or nothing."""
    inhibition_share: float = 0.58
    """Leabra: kWTA's hidden inhibition lies this far from the losers' mean to the winners'."""
    fixed_inhibition: float = 2.0
    """Leabra: the conductance of fixed inhibition."""
    answer_share: float = 0.15
    """Leabra: a visible layer's inhibition lies this far from its best loser to its last winner."""
    location_strength: float = 2.2
    """Leabra: how much the Location layer counts in the hidden input, where Input counts 1."""
    object_strength: float = 1.0
    """Leabra: the same for the Object layer."""
    relation_strength: float = 0.53
    """Leabra: the same for the Relation layer."""
    hebbian_share: float = 0.0013
    """Leabra: the Hebbian part of each change. The rest is error-driven."""
    weight_gain: int = 6
    """Leabra: the steepness of the weights' contrast."""
    weight_offset: float = 1.1
    """Leabra: above 1, the contrast favours weak weights."""
    settling: str = "full"
    """Leabra: full takes 15 to 60 Euler steps. fast jumps to fixed points, and answers differ."""
    cycles: int = 10
    """Cycles of settling, and of passing errors back. Leabra's full settling has its own count."""
    step_size: float = 1.0
    """CHL and Almeida-Pineda: how far a cycle moves a unit towards its input."""
    error_limit: float = 1.5
    """Almeida-Pineda: the largest size of a visible unit's settling error."""
    weight_decay: float = 0.0
    """All but Leabra: each trial shrinks the weights by this times the rate."""

    @property
    def world(self) -> World:
        return World(self.grid_size, self.features, self.novel_objects)

    @property
    def epoch_trials(self) -> int:
        return self.agent_locations * self.patients * len(QUESTIONS)

    @property
    def epochs(self) -> int:
        return math.ceil(self.trials / self.epoch_trials)

    @property
    def strengths(self) -> tuple[float, ...]:
        """Leabra's relative strengths of the five layers that the hidden layer hears."""
        return (1.0, 1.0, self.location_strength, self.object_strength, self.relation_strength)

    def check(self) -> None:
        """Raise SpecError for the first setting that no run can have, naming its limit."""
        for field in dataclasses.fields(BindingSpec):
            value, kind = getattr(self, field.name), type(field.default)
            if type(value) is not kind and (kind, type(value)) != (float, int):
                raise SpecError(field.name, kind.__name__, value)
        for name, (low, high) in _RANGES.items():
            start = "above 0 and up" if low == _ABOVE_ZERO else f"from {low}"
            self._expect(name, low, high, f"a value {start} to {high}")
        for name, known in (
            ("task", (TASK,)),
            ("inhibition", INHIBITIONS),
            ("settling", SETTLINGS),
        ):
            if getattr(self, name) not in known:
                raise SpecError(name, " or ".join(known), getattr(self, name))
        self._check_counts()
        if self.rule == "leabra":
            most = self.hidden_size - 1
            why = f"below the {self.hidden_size} hidden units"
            self._expect("hidden_winners", 1, most, f"1 to {most}, {why}")
            self._expect("weight_range", 0, 0.5, "at most 0.5, as Leabra's weights lie in [0, 1]")

    def _check_counts(self) -> None:
        world = self.world
        most = world.objects - 2
        self._expect(
            "novel_objects", 1, most, f"1 to {most}, to leave 2 of {world.objects} objects"
        )
        most = world.agent_locations - 1
        why = f"to leave one of the {world.agent_locations} agent-locations for testing"
        self._expect("agent_locations", 1, most, f"1 to {most}, {why}")
        self._expect("patients", 1, world.patients, f"1 to the {world.patients} that an agent has")
        most = _MAX_ITEMS // self.agent_locations
        self._expect("patients", 1, most, f"at most {most}, for {_MAX_ITEMS} training items")
        untrained = (world.agent_locations - self.agent_locations) * world.patients
        most = min(untrained // 2, world.novel_items)
        why = f"half the {untrained} untrained items and no more than the {world.novel_items} novel"
        self._expect("test_items", 1, most, f"at most {most}: {why}")

    def _expect(self, name: str, low: float, high: float, expected: str) -> None:
        if not low <= getattr(self, name) <= high:
            raise SpecError(name, expected, getattr(self, name))
