"""The settings that smoke, quick and paper stand for."""

import math
from dataclasses import replace
from typing import Any

from gridood.training.spec import RunSpec, SpecError

_QUICK = RunSpec()
_SMOKE = replace(
    _QUICK,
    budget="smoke",
    hidden_size=32,
    steps=20,
    batch_size=64,
    validate_every=10,
    train_problems=1280,
    validation_problems=200,
    test_problems=200,
    gate_steps=200,
    one_hot_regions=2,
    encoder_size=16,
)
_PAPER_EPOCH = math.ceil(653_216 / 256)
_PAPER = replace(
    _QUICK,
    budget="paper",
    standardize=False,
    hidden_size=512,
    input_gain=1.0,
    steps=50 * _PAPER_EPOCH,
    batch_size=256,
    learning_rate=1e-3,
    decay_fraction=0.0,
    weight_decay=0.0,
    validate_every=_PAPER_EPOCH,
    train_problems=653_216,
    validation_problems=163_304,
    test_problems=20_000,
    gate_steps=50 * _PAPER_EPOCH,
    gate_learning_rate=1e-3,
    encoder_size=1024,
)

_PAPER_ARITHMETIC_EPOCH = math.ceil(80_000 / 256)
_PAPER_ARITHMETIC = replace(
    _PAPER,
    task="arithmetic",
    steps=500 * _PAPER_ARITHMETIC_EPOCH,
    validate_every=_PAPER_ARITHMETIC_EPOCH,
    train_problems=80_000,
    validation_problems=20_000,
    test_problems=10_000,  # of each operation
    gate_steps=500 * _PAPER_ARITHMETIC_EPOCH,
)
_SMOKE_TRANSFORMER = replace(
    _SMOKE, reasoner="transformer", layers=2, heads=2, head_size=16, mlp_size=64
)
_QUICK_TRANSFORMER = replace(
    _QUICK,
    reasoner="transformer",
    hidden_size=64,
    layers=2,
    heads=2,
    head_size=32,
    mlp_size=128,
    steps=7000,
    batch_size=128,
    learning_rate=4e-3,
    validate_every=1000,
)


def _paper_transformer(spec: RunSpec, epochs: int, learning_rate: float) -> RunSpec:
    epoch = math.ceil(spec.train_problems / 128)
    return replace(
        spec,
        reasoner="transformer",
        hidden_size=128,
        batch_size=128,
        learning_rate=learning_rate,
        steps=epochs * epoch,
        validate_every=epoch,
    )


_OF_THE_PAPER = (
    _SMOKE,
    _QUICK,
    _PAPER,
    replace(_SMOKE, task="arithmetic"),
    replace(_QUICK, task="arithmetic"),
    _PAPER_ARITHMETIC,
    _SMOKE_TRANSFORMER,
    _QUICK_TRANSFORMER,
    _paper_transformer(_PAPER, 50, 5e-4),
    replace(_SMOKE_TRANSFORMER, task="arithmetic"),
    replace(_QUICK_TRANSFORMER, task="arithmetic"),
    _paper_transformer(_PAPER_ARITHMETIC, 500, 5e-5),
)
# Rounding to whole points moves an answer by more than a much finer band's period.
_ROTATIONS = tuple(
    replace(spec, task="rotation", finer_bands=2)
    for spec in _OF_THE_PAPER
    if spec.task == "analogy"
)
_LSTMS = tuple(spec for spec in (*_OF_THE_PAPER, *_ROTATIONS) if spec.reasoner == "lstm")
# Least squares solves a linear model before its first step, which should then not disturb it.
_SOLVED: dict[str, Any] = {"steps": 1, "learning_rate": 1e-12, "weight_decay": 0.0}
# Each pairing of a task and a reasoner has one spec per budget. Methods share it.
SPECS = (
    *_OF_THE_PAPER,
    *_ROTATIONS,
    *(replace(spec, reasoner="mlp") for spec in _LSTMS),
    *(
        replace(spec, reasoner="linear", code="raw", readout="coordinates", **_SOLVED)
        for spec in _LSTMS
    ),
)
# By budget, reasoner and method: where the paper gives a method settings of its own.
_EXCEPTIONS: dict[tuple[str, str, str], dict[str, Any]] = {
    ("paper", "lstm", "tcn"): {"hidden_size": 256},
}
BUDGETS = tuple(dict.fromkeys(spec.budget for spec in SPECS))


def budget_spec(
    task: str, budget: str = "quick", reasoner: str = "lstm", method: str = "dpp"
) -> RunSpec:
    """The spec that a budget stands for. Vary it with `dataclasses.replace`."""
    matching = list(SPECS)
    for field, wanted in (("task", task), ("reasoner", reasoner), ("budget", budget)):
        names = dict.fromkeys(getattr(spec, field) for spec in matching)
        if wanted not in names:
            raise SpecError(field, " or ".join(names), wanted)
        matching = [spec for spec in matching if getattr(spec, field) == wanted]
    if method == matching[0].method:
        return matching[0]
    return replace(matching[0], method=method, **_EXCEPTIONS.get((budget, reasoner, method), {}))
