"""The parts that a spec can name. A new part is its class and one line in a table here."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from gridood.codes import PRESETS, Code, GridCode
from gridood.models.attention import Attention
from gridood.models.baselines import BandAttention, LockedDropout, TemporalContextNorm
from gridood.models.embedding import Embedding
from gridood.models.exact import ExactReadout
from gridood.models.gates import DPPGates, KeptCells, L1Gates
from gridood.models.learned_codes import AscentCode, PlaceLearnedCode
from gridood.models.model import Model
from gridood.models.network import Network
from gridood.models.one_hot import EncodedCode, OneHotCode, SmoothedCode
from gridood.models.other_codes import PlaceCode, band_cells, fourier_features, sinusoids
from gridood.models.outside import CoordinatesReadout, LinearReasoner, MLPReasoner, RawCode
from gridood.models.readouts import ChoiceReadout, Readout, RegressionReadout
from gridood.models.reasoners import LookupLSTMReasoner, LSTMReasoner, Reasoner
from gridood.models.transformer import TransformerReasoner
from gridood.models.voting import VoteReadout
from gridood.models.warps import WARPS, AxisGridCode, Warps
from gridood.tasks.analogy import Analogy
from gridood.tasks.arithmetic import Arithmetic
from gridood.tasks.rotation import Rotation
from gridood.tasks.task import Task
from gridood.training.bands import (
    BandRule,
    all_bands,
    dpp_band,
    fixed_band,
    greedy_band,
    random_band,
)
from gridood.training.limits import (
    check_combination,
    check_sizes,
    check_table_side,
    check_warped_range,
)
from gridood.training.space import FITTED_LADDER, check_space, ladder_of, task_fields
from gridood.training.spec import RunSpec, SpecError

_SCORING_RULES = (dpp_band, greedy_band)
_ONE_BAND_RULES = (*_SCORING_RULES, fixed_band, random_band)


@dataclass(frozen=True)
class Method:
    """Which bands are computed, and what is done to their cells."""

    choose_bands: BandRule
    attention: Callable[[RunSpec, Embedding], Attention] = lambda _, cells: Attention(cells.width)


def _sequence_length(spec: RunSpec) -> int:
    return TASKS[spec.task](spec).context_length + 1


def _one_hot(spec: RunSpec, width: int) -> OneHotCode:
    check_table_side(spec)
    return OneHotCode(spec.one_hot_regions * spec.region_size, width)


def _smoothed(spec: RunSpec, width: int) -> OneHotCode:
    check_table_side(spec)
    extent = spec.one_hot_regions * spec.region_size
    return SmoothedCode(extent, width, spec.smoothing, unit_sum=spec.standardize)


def _grid(spec: RunSpec, bands: Sequence[int] | None) -> GridCode:
    kind = AxisGridCode if spec.warp in ("log", "auto") else GridCode
    # Warped and stretched points are float64, which would make the rates so too.
    dtype = torch.float32 if spec.warp != "none" or spec.readout in ("vote", "exact") else None
    sizes: dict[str, Any] = {"phase_count": spec.phase_count, "dimensions": spec.dimensions}
    return kind(ladder_of(spec), bands=bands, dtype=dtype, **sizes)


def _groups(spec: RunSpec, bands: Sequence[int] | None) -> list[float]:
    ladder = ladder_of(spec)
    return list(ladder) if bands is None else [ladder[band] for band in bands]


def _sizes(spec: RunSpec) -> tuple[int, int]:
    return spec.phase_count, spec.dimensions


TASKS: dict[str, Callable[[RunSpec], Task]] = {
    "analogy": lambda spec: Analogy(*task_fields(spec)),
    "arithmetic": lambda spec: Arithmetic(*task_fields(spec)),
    "rotation": lambda spec: Rotation(*task_fields(spec)),
}
# Given the bands to compute, or None for all.
CODES: dict[str, Callable[[RunSpec, Sequence[int] | None], Code]] = {
    "grid": _grid,
    "one-hot": lambda spec, _: _one_hot(spec, 4 * spec.hidden_size),
    "smoothed": lambda spec, _: _smoothed(spec, 4 * spec.hidden_size),
    "one-hot-encoded": lambda spec, _: EncodedCode(_one_hot(spec, spec.encoder_size)),
    "smoothed-encoded": lambda spec, _: EncodedCode(_smoothed(spec, spec.encoder_size)),
    "learned": lambda spec, bands: AscentCode(ladder_of(spec), bands, *_sizes(spec), spec.seed),
    "place-learned": lambda spec, bands: PlaceLearnedCode(
        ladder_of(spec), bands, *_sizes(spec), spec.seed
    ),
    "place": lambda spec, bands: PlaceCode(_groups(spec, bands), *_sizes(spec)),
    "band": lambda spec, bands: band_cells(_groups(spec, bands), *_sizes(spec)),
    "sinusoid": lambda spec, bands: sinusoids(_groups(spec, bands), spec.dimensions),
    "fourier": lambda spec, bands: fourier_features(_groups(spec, bands), *_sizes(spec), spec.seed),
    "raw": lambda spec, _: RawCode(spec.dimensions),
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
    "greedy": Method(greedy_band),
    "greedy-cells": Method(greedy_band, lambda _, cells: KeptCells(cells.width)),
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
    "mlp": lambda spec, width: MLPReasoner(width, spec.hidden_size, _sequence_length(spec)),
    "linear": lambda spec, width: LinearReasoner(width, _sequence_length(spec)),
}
READOUTS: dict[str, Callable[[RunSpec, Network], Readout]] = {
    "choice": lambda _, network: ChoiceReadout(network.reasoner.width),
    "regression": lambda _, network: RegressionReadout(
        network.reasoner.width, network.embedding.width
    ),
    "vote": lambda spec, network: VoteReadout(
        network.reasoner.width, spec.coarser_bands, spec.finer_bands
    ),
    "exact": lambda spec, network: ExactReadout(network.reasoner.width, spec.dimensions + 1),
    "coordinates": lambda spec, network: CoordinatesReadout(
        network.reasoner.width, spec.dimensions, spec.region_size
    ),
}

# The names that each field of a spec may take.
NAMES: dict[str, Collection[str]] = {
    "task": TASKS,
    "method": METHODS,
    "reasoner": REASONERS,
    "readout": READOUTS,
    "code": CODES,
    "ladder": (*PRESETS, FITTED_LADDER),
    "warp": (*WARPS, "auto"),
    "precision": ("float32", "tf32", "bfloat16"),
}


def check_spec(spec: RunSpec) -> None:
    """Raise SpecError unless the spec can be built."""
    spec.check()
    for field, names in NAMES.items():
        if getattr(spec, field) not in names:
            raise SpecError(field, " or ".join(names), getattr(spec, field))
    check_space(spec, TASKS[spec.task](spec))
    code = _outline(spec)
    check_sizes(spec, code, scores_bands=METHODS[spec.method].choose_bands in _SCORING_RULES)
    check_combination(spec, code, _methods_with(all_bands), _methods_with(*_ONE_BAND_RULES))
    check_warped_range(spec, TASKS[spec.task](spec))


def _methods_with(*rules: BandRule) -> list[str]:
    return [name for name, method in METHODS.items() if method.choose_bands in rules]


def code_extent(spec: RunSpec) -> int | None:
    return _outline(spec).extent


def _outline(spec: RunSpec) -> Code:
    """The spec's code, with shapes but no memory."""
    with torch.device("meta"):
        return CODES[spec.code](spec, None)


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
    warps = None if spec.warp == "none" else Warps(_first_warps(spec, task), spec.region_size)
    network = Network(embedding, attention, reasoner, len(task.operations), warps)
    return Model(task, network, READOUTS[spec.readout](spec, network))


def _first_warps(spec: RunSpec, task: Task) -> list[str]:
    """Addition needs no warp. `auto` chooses later, when it can see the problems."""
    named = "none" if spec.warp == "auto" else spec.warp
    return ["none" if operation == "add" else named for operation in task.operations or ("",)]
