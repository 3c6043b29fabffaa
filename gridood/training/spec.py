"""A run as data."""

import dataclasses
import math
from dataclasses import dataclass

# Half the range of coordinates, which leaves room for a test region.
MAX_REGION_SIZE = 2**30
_MAX_COUNT = 2**31 - 1
_MAX_CHOICES_PER_BATCH = 2**17
_RANGES: dict[str, tuple[float, float]] = {
    "seed": (0, 2**32 - 1),  # torch's CPU generator ignores higher bits
    "region_size": (3, MAX_REGION_SIZE),
    "choices": (2, 256),
    "hidden_size": (1, 4096),
    "input_gain": (math.ulp(0), 100),
    "steps": (1, _MAX_COUNT),
    "batch_size": (1, _MAX_COUNT),
    "learning_rate": (math.ulp(0), 100),
    "decay_fraction": (0, 1),
    "weight_decay": (0, 100),
    "validate_every": (1, _MAX_COUNT),
    "train_problems": (1, _MAX_COUNT),
    "validation_problems": (1, _MAX_COUNT),
    "test_problems": (1, _MAX_COUNT),
    "gate_steps": (0, _MAX_COUNT),
    "gate_learning_rate": (math.ulp(0), 100),
    "band_tolerance": (0, 1),
    "band_count": (1, 64),
    "top_bands": (1, 64),
    "fixed_band": (0, 63),
    "penalty_weight": (0, 1e9),
    "layers": (1, 64),
    "heads": (1, 64),
    "head_size": (1, 512),
    "mlp_size": (1, 16384),
    "one_hot_regions": (2, 10),
    "smoothing": (0.01, 1000),
    "encoder_size": (1, 4096),
    "dimensions": (1, 8),
    "phase_count": (1, 4096),
    "space_size": (0, 2**31),
    "regions": (1, 100),
    "spread": (0, 2**31),
    "kernel_locations": (100, 2**24),
    "coarser_bands": (0, 64),
    "finer_bands": (0, 64),
}


class SpecError(ValueError):
    """A setting that no run can have."""

    def __init__(self, field: str, expected: str, got: object) -> None:
        super().__init__(field, expected, got)
        self.field = field
        self.complaint = f"expected {expected}, got {got!r}"

    def __str__(self) -> str:
        return f"{self.field}: {self.complaint}"


# Stored runs lack the fields added after them, so a new field's default must keep the old
# behaviour. Each field is also a flag of `gridood run`, and its docstring is the flag's help.
@dataclass(frozen=True)
class RunSpec:
    """Everything that decides a run's result. The defaults are the quick analogy run."""

    task: str = "analogy"
    """The kind of problem."""
    budget: str = "quick"
    """The set of defaults that the other settings start from."""
    seed: int = 0
    """Decides the problems, their order, the first gates and the first weights."""
    method: str = "dpp"
    """Which cells the reasoner sees."""
    reasoner: str = "lstm"
    """The network that reads the context and a choice."""
    readout: str = "choice"
    """How the reasoner's state becomes an answer."""
    code: str = "grid"
    """How points become cells."""
    ladder: str = "paper"
    """The code's frequencies. fit scales the paper's to the training region."""
    region_size: int = 100
    """Training points lie in [0, size - 1] on each axis."""
    choices: int = 7
    """Choices per problem, the right one included."""
    standardize: bool = True
    """Give the cells mean 0 and deviation 1 / bands over the training region."""
    hidden_size: int = 128
    """The width of the reasoner."""
    input_gain: float = 4.0
    """The LSTM's input weights start this many times larger than torch's default."""
    steps: int = 3000
    """Training steps."""
    batch_size: int = 256
    """Problems per step."""
    learning_rate: float = 6e-3
    """Adam's rate."""
    decay_fraction: float = 0.8
    """The last part of training, over which the rate falls linearly to zero."""
    weight_decay: float = 0.1
    """Decoupled weight decay, as in AdamW."""
    validate_every: int = 250
    """Steps between validations. The weights that validate best are kept."""
    train_problems: int = 653_216
    """Size of the training set."""
    validation_problems: int = 10_000
    """Size of the validation set."""
    test_problems: int = 10_000
    """Problems per test region."""
    gate_steps: int = 600
    """Adam steps that fit the DPP gates."""
    gate_learning_rate: float = 0.1
    """Adam's rate for the gates."""
    band_tolerance: float = 0.05
    """Bands within this fraction of the best score tie, and the finest wins. 0 is an argmax."""
    band_count: int = 9
    """Bands in the grid code. Past the ladder's end, each is √2 finer than the last."""
    top_bands: int = 1
    """How many of the best bands method dpp keeps."""
    fixed_band: int = 0
    """The band that method fixed-band uses."""
    penalty_weight: float = 0.01
    """λ, the weight of the gates' term in the loss of l1 and of the one-step methods."""
    layers: int = 6
    """The transformer's layers."""
    heads: int = 8
    """The transformer's heads per layer."""
    head_size: int = 32
    """The width of each of those heads."""
    mlp_size: int = 512
    """The width of the transformer's MLPs."""
    one_hot_regions: int = 3
    """One-hot codes cover this many regions a side, and are tested only within them."""
    smoothing: float = 10.0
    """The deviation σ of the smoothed one-hot codes."""
    encoder_size: int = 256
    """The width of the encoder of the encoded one-hot codes."""
    dimensions: int = 2
    """The axes of the space."""
    phase_count: int = 100
    """Cells in each band."""
    kernel_locations: int = 65_536
    """V is exact for a training region of up to this many points, and else from such a sample."""
    regions: int = 9
    """Test regions of each kind, evenly spaced out to the farthest."""
    space_size: int = 0
    """The side of the space that the test regions reach across. 0 keeps the paper's spacing."""
    shift: str = ""
    """The farthest translation or sum, such as 1e9, or 500,-3000 for each axis its own."""
    scale: str = ""
    """The farthest scale, such as 1000 or 5,-20. Products and radii reach this many sides."""
    spread: int = 0
    """Also test analogies whose points are drawn from whole regions, up to this side."""
    foils: str = "uniform"
    """The test regions' foils: uniform, near, lattice or relation, several with commas, or all."""
    warp: str = "none"
    """A change of coordinates before the code. In arithmetic, a named one is multiplication's."""
    coarser_bands: int = 2
    """How many bands coarser than the trained one vote."""
    finer_bands: int = 10
    """How many finer ones vote."""
    precision: str = "float32"
    """Of the reasoner's matrix products in training. tf32 needs an Ampere or newer GPU."""
    data: str = ""
    """An .npz file of problems to train on. Its last fifth is the validation set."""
    data_sha256: str = ""
    """The digest of those problems, filled in when the file is read."""

    def check(self) -> None:
        """Raise SpecError for the first field of a wrong type or outside its range."""
        for field in dataclasses.fields(RunSpec):
            value, kind = getattr(self, field.name), type(field.default)
            if type(value) is not kind and (kind, type(value)) != (float, int):
                raise SpecError(field.name, kind.__name__, value)
        for name, (low, high) in _RANGES.items():
            if not low <= getattr(self, name) <= high:
                start = "above 0 and up" if low == math.ulp(0) else f"from {low}"
                raise SpecError(name, f"a value {start} to {high}", getattr(self, name))
        if self.choices > (points := self.region_size**self.dimensions):
            raise SpecError("choices", f"at most the {points} points", self.choices)
        if self.top_bands > self.band_count:
            raise SpecError("top_bands", f"at most the {self.band_count} bands", self.top_bands)
        if self.fixed_band >= self.band_count:
            raise SpecError("fixed_band", f"at most {self.band_count - 1}", self.fixed_band)
        if self.batch_size > (most := _MAX_CHOICES_PER_BATCH // self.choices):
            raise SpecError(
                "batch_size", f"at most {most} at {self.choices} choices", self.batch_size
            )
