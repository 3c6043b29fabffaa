"""The released specs: flat, frozen dataclasses. Importing them needs no torch."""

import dataclasses
import math
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from gridood.errors import SpecError

if TYPE_CHECKING:
    from gridood.runs.spec import Spec as CoreSpec
    from gridood.studies.binding.task import World

MAX_REGION_SIZE = 2**30
TASK = "binding"
INHIBITIONS = ("kwta", "mean", "fixed")
SETTLINGS = ("fast", "full")

_Flat = TypeVar("_Flat", bound="FlatSpec")


@dataclass(frozen=True)
class FlatSpec:
    """It has what a `gridood.Spec` has too, so that functions written for those can take it."""

    task: str
    budget: str
    seed: int

    def __new__(cls: type[_Flat], *values: Any, **named: Any) -> _Flat:
        if values or named:
            given = dict(zip((f.name for f in dataclasses.fields(cls)), values, strict=False))
            if given.get("budget", named.get("budget")) in ("smoke", "paper"):
                _warn_of_label(cls, given | named)
        return super().__new__(cls)

    def to_spec(self) -> "CoreSpec[Any]":
        """The same run as a `gridood.Spec`."""
        from gridood._compat.conversion import to_core

        return to_core(self)

    @property
    def parts(self) -> Any:
        return self.to_spec().parts

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            try:
                return getattr(self.to_spec(), name)
            except (AttributeError, SpecError):
                pass
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __eq__(self, other: object) -> bool:
        if type(other) is type(self):
            return self._values() == other._values()
        if isinstance(other, FlatSpec) or not hasattr(other, "identity"):
            return NotImplemented
        return self.to_spec() == other  # such as a loaded model's spec

    def __hash__(self) -> int:
        return hash(self._values())

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def _check_fields(self, released: type, names: Collection[str] = ()) -> None:
        """Each field's type, the range of each number, and the choices of those in `names`."""
        from gridood._compat.conversion import own_settings

        for field in dataclasses.fields(released):
            value, kind = getattr(self, field.name), type(field.default)
            if type(value) is not kind and (kind, type(value)) != (float, int):
                raise SpecError(field.name, kind.__name__, value)
            setting = own_settings(released).get(field.name)
            if setting and (kind is not str or field.name in names):
                setting.decode(value)


@dataclass(frozen=True, eq=False)
class RunSpec(FlatSpec):
    """Everything that decides a run's result. The defaults are the quick analogy run."""

    task: str = "analogy"
    budget: str = "quick"
    seed: int = 0
    method: str = "dpp"
    reasoner: str = "lstm"
    readout: str = "choice"
    code: str = "grid"
    ladder: str = "paper"
    region_size: int = 100
    choices: int = 7
    standardize: bool = True
    hidden_size: int = 128
    input_gain: float = 4.0
    steps: int = 3000
    batch_size: int = 256
    learning_rate: float = 6e-3
    decay_fraction: float = 0.8
    weight_decay: float = 0.1
    validate_every: int = 250
    train_problems: int = 653_216
    validation_problems: int = 10_000
    test_problems: int = 10_000
    gate_steps: int = 600
    gate_learning_rate: float = 0.1
    band_tolerance: float = 0.05
    band_count: int = 9
    top_bands: int = 1
    fixed_band: int = 0
    penalty_weight: float = 0.01
    layers: int = 6
    heads: int = 8
    head_size: int = 32
    mlp_size: int = 512
    one_hot_regions: int = 3
    smoothing: float = 10.0
    encoder_size: int = 256
    dimensions: int = 2
    phase_count: int = 100
    kernel_locations: int = 65_536
    regions: int = 9
    space_size: int = 0
    shift: str = ""
    scale: str = ""
    spread: int = 0
    foils: str = "uniform"
    warp: str = "none"
    coarser_bands: int = 2
    finer_bands: int = 10
    precision: str = "float32"
    data: str = ""
    data_sha256: str = ""

    def check(self) -> None:
        """Raise SpecError for the first field of a wrong type or outside its range."""
        self._check_fields(RunSpec)
        points, batch = self.region_size**self.dimensions, 2**17 // self.choices
        for name, most, expected in (
            ("choices", points, f"the {points} points"),
            ("top_bands", self.band_count, f"the {self.band_count} bands"),
            ("fixed_band", self.band_count - 1, self.band_count - 1),
            ("batch_size", batch, f"{batch} at {self.choices} choices"),
        ):
            if getattr(self, name) > most:
                raise SpecError(name, f"at most {expected}", getattr(self, name))


@dataclass(frozen=True, eq=False)
class BindingSpec(FlatSpec):
    """Everything that decides a binding run's result. The defaults are the quick Leabra run."""

    task: str = "binding"
    budget: str = "quick"
    seed: int = 0
    rule: str = "leabra"
    grid_size: int = 4
    features: int = 8
    novel_objects: int = 2
    agent_locations: int = 400
    patients: int = 20
    test_items: int = 640
    hidden_size: int = 200
    trials: int = 384_000
    batch_size: int = 32
    learning_rate: float = 0.015
    decay_fraction: float = 0.24
    weight_range: float = 0.38
    hidden_winners: int = 25
    inhibition: str = "kwta"
    inhibition_share: float = 0.58
    fixed_inhibition: float = 2.0
    answer_share: float = 0.15
    location_strength: float = 2.2
    object_strength: float = 1.0
    relation_strength: float = 0.53
    hebbian_share: float = 0.0013
    weight_gain: int = 6
    weight_offset: float = 1.1
    settling: str = "full"
    cycles: int = 10
    step_size: float = 1.0
    error_limit: float = 1.5
    weight_decay: float = 0.0

    @property
    def world(self) -> "World":
        from gridood.studies.binding.task import World

        return World(self.grid_size, self.features, self.novel_objects)

    @property
    def epoch_trials(self) -> int:
        return self.agent_locations * self.patients * 4  # questions

    @property
    def epochs(self) -> int:
        return math.ceil(self.trials / self.epoch_trials)

    @property
    def strengths(self) -> tuple[float, ...]:
        return (1.0, 1.0, self.location_strength, self.object_strength, self.relation_strength)

    def check(self) -> None:
        """Raise SpecError for the first setting that no run can have, naming its limit."""
        self._check_fields(BindingSpec, ("inhibition", "settling"))
        if self.task != TASK:
            raise SpecError("task", TASK, self.task)
        self.to_spec().check()


def quietly(kind: type[_Flat], /, **values: Any) -> _Flat:
    """A spec whose values are known to be meant, whatever its budget is called."""
    spec = object.__new__(kind)
    kind.__init__(spec, **values)
    return spec


def _warn_of_label(kind: type[FlatSpec], given: dict[str, Any]) -> None:
    from gridood._compat.conversion import core_type

    core, budget = core_type(kind), given["budget"]
    values = next(changes for when, changes in core.presets if when == {"budget": budget})
    defaults = {name: getattr(kind, name) for name in values if name in core.format_1}
    lacking = [name for name in defaults if name not in given and defaults[name] != values[name]]
    # `dataclasses.replace` passes every field, though it may have changed the label alone.
    if len(defaults) > 1 and all(given.get(name) == defaults[name] for name in defaults):
        lacking = list(defaults)
    if lacking:
        name = "steps" if "steps" in lacking else lacking[0]
        warnings.warn(
            f"in a {kind.__name__} the budget is only a label: {name} is {defaults[name]}, and not "
            f"the {budget} budget's. gridood.spec({given.get('task', core.format_1['task'])!r}, "
            f"budget={budget!r}) gives the budget's values",
            stacklevel=3,
        )
