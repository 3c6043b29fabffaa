"""The parts that a spec can name. A new part is its class and one line in a table here."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import torch

from gridood.codes import PRESETS, Code, GridCode, preset_ladder
from gridood.models.attention import Attention
from gridood.models.baselines import BandAttention, LockedDropout, TemporalContextNorm
from gridood.models.embedding import Embedding
from gridood.models.gates import DPPGates, L1Gates
from gridood.models.model import Model
from gridood.models.network import Network
from gridood.models.one_hot import EncodedCode, OneHotCode, SmoothedCode
from gridood.models.readouts import ChoiceReadout, Readout, RegressionReadout
from gridood.models.reasoners import LookupLSTMReasoner, LSTMReasoner, Reasoner
from gridood.models.transformer import TransformerReasoner
from gridood.tasks.analogy import Analogy
from gridood.tasks.arithmetic import Arithmetic
from gridood.tasks.task import Task
from gridood.training.bands import BandRule, all_bands, dpp_band, fixed_band, random_band
from gridood.training.spec import RunSpec, SpecError

_MAX_WEIGHTS = 2**29


@dataclass(frozen=True)
class Method:
    """Which bands are computed, and what is done to their cells."""

    choose_bands: BandRule
    attention: Callable[[RunSpec, Embedding], Attention] = lambda _, cells: Attention(cells.width)


def _sequence_length(spec: RunSpec) -> int:
    return TASKS[spec.task](spec).context_length + 1


def _one_hot(spec: RunSpec, width: int) -> OneHotCode:
    return OneHotCode(spec.one_hot_regions * spec.region_size, width)


def _smoothed(spec: RunSpec, width: int) -> OneHotCode:
    extent = spec.one_hot_regions * spec.region_size
    return SmoothedCode(extent, width, spec.smoothing, unit_sum=spec.standardize)


TASKS: dict[str, Callable[[RunSpec], Task]] = {
    "analogy": lambda spec: Analogy(spec.seed, spec.region_size, spec.choices),
    "arithmetic": lambda spec: Arithmetic(spec.seed, spec.region_size, spec.choices),
}
# Given the bands to compute, or None for all.
CODES: dict[str, Callable[[RunSpec, Sequence[int] | None], Code]] = {
    "grid": lambda spec, bands: GridCode(preset_ladder(spec.ladder, spec.band_count), bands=bands),
    "one-hot": lambda spec, _: _one_hot(spec, 4 * spec.hidden_size),
    "smoothed": lambda spec, _: _smoothed(spec, 4 * spec.hidden_size),
    "one-hot-encoded": lambda spec, _: EncodedCode(_one_hot(spec, spec.encoder_size)),
    "smoothed-encoded": lambda spec, _: EncodedCode(_smoothed(spec, spec.encoder_size)),
}
METHODS: dict[str, Method] = {
    "dpp": Method(dpp_band),
    "none": Method(all_bands),
    "tcn": Method(
        all_bands,
        lambda spec, cells: TemporalContextNorm(
            cells.width, spec.hidden_size, _sequence_length(spec)
        ),
    ),
    "dropout": Method(all_bands, lambda _, cells: LockedDropout(cells.width)),
    "l1": Method(all_bands, lambda spec, cells: L1Gates(cells.width, spec.penalty_weight)),
    "band-attention": Method(all_bands, lambda _, cells: BandAttention(cells.width, cells.bands)),
    "one-step": Method(all_bands, lambda spec, cells: DPPGates(cells, spec.penalty_weight, 1)),
    "one-step-bands": Method(
        all_bands, lambda spec, cells: DPPGates(cells, spec.penalty_weight, cells.bands)
    ),
    "fixed-band": Method(fixed_band),
    "random-band": Method(random_band),
}
# Given the width of a token.
REASONERS: dict[str, Callable[[RunSpec, int], Reasoner]] = {
    "lstm": lambda spec, width: LSTMReasoner(width, spec.hidden_size, spec.input_gain),
    "transformer": lambda spec, width: TransformerReasoner(
        width,
        spec.hidden_size,
        length=_sequence_length(spec),
        layers=spec.layers,
        heads=spec.heads,
        head_size=spec.head_size,
        mlp_size=spec.mlp_size,
    ),
}
READOUTS: dict[str, Callable[[RunSpec, Network], Readout]] = {
    "choice": lambda _, network: ChoiceReadout(network.reasoner.width),
    "regression": lambda _, network: RegressionReadout(
        network.reasoner.width, network.embedding.width
    ),
}

# The names that each field of a spec may take.
NAMES: dict[str, Collection[str]] = {
    "task": TASKS,
    "method": METHODS,
    "reasoner": REASONERS,
    "readout": READOUTS,
    "code": CODES,
    "ladder": PRESETS,
    "precision": ("float32", "bfloat16"),
}


def check_spec(spec: RunSpec) -> None:
    """Raise SpecError unless the spec can be built."""
    spec.check()
    for field, names in NAMES.items():
        if getattr(spec, field) not in names:
            raise SpecError(field, " or ".join(names), getattr(spec, field))
    code = _outline(spec)
    if (weights := sum(weight.numel() for weight in code.parameters())) > _MAX_WEIGHTS:
        raise SpecError("code", f"at most 2^29 weights, not the {weights} of this size", spec.code)
    for field, names in _names_that_fit(code).items():
        if getattr(spec, field) not in names:
            expected = f"{' or '.join(names)} with code {spec.code}"
            raise SpecError(field, expected, getattr(spec, field))


def code_extent(spec: RunSpec) -> int | None:
    return _outline(spec).extent


def _outline(spec: RunSpec) -> Code:
    """The spec's code, with shapes but no memory."""
    with torch.device("meta"):
        return CODES[spec.code](spec, None)


def _names_that_fit(code: Code) -> dict[str, Collection[str]]:
    if isinstance(code, OneHotCode):
        # Its weights are the LSTM's input weights, so nothing can stand between the two.
        return {"method": ["none"], "reasoner": ["lstm"], "readout": ["choice"]}
    if code.learned:
        # Cells that are still to be learned can be neither scored in advance nor regressed on.
        methods = [name for name, method in METHODS.items() if method.choose_bands is all_bands]
        return {"method": methods, "readout": ["choice"]}
    return {}


def build_model(spec: RunSpec, bands: Sequence[int]) -> Model:
    """An untrained model on these bands, with weights from torch's global generator."""
    task = TASKS[spec.task](spec)
    embedding = Embedding(CODES[spec.code](spec, bands))
    attention = METHODS[spec.method].attention(spec, embedding)
    reasoner = (
        LookupLSTMReasoner(len(task.operations), spec.hidden_size, spec.input_gain)
        if isinstance(embedding.code, OneHotCode)
        else REASONERS[spec.reasoner](spec, attention.width + len(task.operations))
    )
    network = Network(embedding, attention, reasoner, len(task.operations))
    return Model(task, network, READOUTS[spec.readout](spec, network))
