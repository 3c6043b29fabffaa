"""The values of the settings that a run does not give: by budget, and in a stored config.

The budgets are changes to the fields' defaults, which are the quick analogy run. Later lines win.
"""

import math
from typing import Any

from gridood.runs.spec import Preset

# What a stored config of format 1 means by a key that it lacks. Never change these values.
FORMAT_1: dict[str, Any] = {
    "task": "analogy",
    "budget": "quick",
    "seed": 0,
    "method": "dpp",
    "reasoner": "lstm",
    "readout": "choice",
    "code": "grid",
    "ladder": "paper",
    "region_size": 100,
    "choices": 7,
    "standardize": True,
    "hidden_size": 128,
    "input_gain": 4.0,
    "steps": 3000,
    "batch_size": 256,
    "learning_rate": 0.006,
    "decay_fraction": 0.8,
    "weight_decay": 0.1,
    "validate_every": 250,
    "train_problems": 653216,
    "validation_problems": 10000,
    "test_problems": 10000,
    "gate_steps": 600,
    "gate_learning_rate": 0.1,
    "band_tolerance": 0.05,
    "band_count": 9,
    "top_bands": 1,
    "fixed_band": 0,
    "penalty_weight": 0.01,
    "layers": 6,
    "heads": 8,
    "head_size": 32,
    "mlp_size": 512,
    "one_hot_regions": 3,
    "smoothing": 10.0,
    "encoder_size": 256,
    "dimensions": 2,
    "phase_count": 100,
    "kernel_locations": 65536,
    "regions": 9,
    "space_size": 0,
    "shift": "",
    "scale": "",
    "spread": 0,
    "foils": "uniform",
    "warp": "none",
    "coarser_bands": 2,
    "finer_bands": 10,
    "precision": "float32",
    "data": "",
    "data_sha256": "",
}


def _epochs(count: int, problems: int, batch_size: int) -> dict[str, Any]:
    epoch = math.ceil(problems / batch_size)
    return {"batch_size": batch_size, "steps": count * epoch, "validate_every": epoch}


# These were chosen on validation at range 50.
_RAVEN = {"task": "raven"}
_RAVEN_PRESETS: tuple[Preset, ...] = (
    (
        _RAVEN,
        {
            "dimensions": 1,
            "choices": 8,
            "region_size": 50,
            "readout": "phase-vote",
            # The paper's ladder, continued to the finest band that whole numbers can use.
            "band_count": 15,
            "phase_count": 8,
            "standardize": True,
            "hidden_size": 64,
            "input_gain": 2.0,
            "steps": 6000,
            "batch_size": 21,
            "learning_rate": 0.016,
            "decay_fraction": 0.8,
            "weight_decay": 0.05,
            "validate_every": 2000,
            "train_problems": 6000,
            "validation_problems": 2000,
            "test_problems": 2000,
            "gate_steps": 600,
            "gate_learning_rate": 0.1,
        },
    ),
    (
        {**_RAVEN, "budget": "smoke"},
        {
            "hidden_size": 8,
            "steps": 20,
            "batch_size": 4,
            "validate_every": 10,
            "train_problems": 80,
            "validation_problems": 20,
            "test_problems": 20,
            "gate_steps": 200,
        },
    ),
    (
        {**_RAVEN, "budget": "paper"},
        {"hidden_size": 128, "steps": 40_000, "batch_size": 42, "learning_rate": 0.008},
    ),
    ({**_RAVEN, "readout": "exact"}, {"shared_bands": True}),
)

_ANALOGIES, _SUMS = 653_216, 80_000  # the paper's training sets
PRESETS: tuple[Preset, ...] = (
    ({}, {"scale_kernel": True}),
    # Otherwise the group that fires fastest wins, whatever its cells tell of the place.
    ({"code": "table"}, {"table_scaling": "group"}),
    (
        {"budget": "smoke"},
        {
            "hidden_size": 32,
            "steps": 20,
            "batch_size": 64,
            "validate_every": 10,
            "train_problems": 1280,
            "validation_problems": 200,
            "test_problems": 200,
            "gate_steps": 200,
            "one_hot_regions": 2,
            "encoder_size": 16,
        },
    ),
    (
        {"budget": "paper"},
        {
            **_epochs(50, _ANALOGIES, 256),
            "standardize": False,
            "hidden_size": 512,
            "input_gain": 1.0,
            "learning_rate": 1e-3,
            "decay_fraction": 0.0,
            "weight_decay": 0.0,
            "train_problems": _ANALOGIES,
            "validation_problems": 163_304,
            "test_problems": 20_000,
            "gate_steps": _epochs(50, _ANALOGIES, 256)["steps"],
            "gate_learning_rate": 1e-3,
            "encoder_size": 1024,
        },
    ),
    (
        {"budget": "paper", "task": "arithmetic"},
        {
            **_epochs(500, _SUMS, 256),
            "train_problems": _SUMS,
            "validation_problems": 20_000,
            "test_problems": 10_000,  # of each operation
            "gate_steps": _epochs(500, _SUMS, 256)["steps"],
        },
    ),
    # Rounding to whole points moves an answer by more than a much finer band's period.
    ({"task": "rotation"}, {"finer_bands": 2}),
    (
        {"budget": "smoke", "reasoner": "transformer"},
        {"layers": 2, "heads": 2, "head_size": 16, "mlp_size": 64},
    ),
    (
        {"budget": "quick", "reasoner": "transformer"},
        {
            "hidden_size": 64,
            "layers": 2,
            "heads": 2,
            "head_size": 32,
            "mlp_size": 128,
            "steps": 7000,
            "batch_size": 128,
            "learning_rate": 4e-3,
            "validate_every": 1000,
        },
    ),
    (
        {"budget": "paper", "reasoner": "transformer"},
        {**_epochs(50, _ANALOGIES, 128), "hidden_size": 128, "learning_rate": 5e-4},
    ),
    (
        {"budget": "paper", "reasoner": "transformer", "task": "arithmetic"},
        {**_epochs(500, _SUMS, 128), "learning_rate": 5e-5},
    ),
    ({"budget": "paper", "reasoner": "lstm", "method": "tcn"}, {"hidden_size": 256}),
    # The smoke budget learns nothing, so it needs none of what follows.
    *(({"budget": "paper", "code": code}, {"lstm_init": True}) for code in ("one-hot", "smoothed")),
    # One-hots first learn that D tends to lie near B. That clue is faint, and two steps old, so it
    # takes open forget gates, large batches and little noise from the initial weights.
    (
        {"budget": "quick", "code": "one-hot"},
        {
            "lstm_init": True,
            "input_gain": 0.02,
            "forget_bias": 5.0,
            "hidden_size": 24,
            "batch_size": 4096,
            "learning_rate": 3e-2,
        },
    ),
    # Standardising divides a smoothed one-hot by its sum, which is 2πσ², or about 600.
    ({"budget": "quick", "code": "smoothed-encoded"}, {"encoder_gain": 600.0}),
    *(
        ({"budget": budget, "method": method}, {"decay_gates": False})
        for budget in ("quick", "paper")
        for method in ("l1", "one-step", "one-step-bands")
    ),
    *(
        ({"budget": "paper", "method": method}, {"detach_kernel": True})
        for method in ("one-step", "one-step-bands")
    ),
    *_RAVEN_PRESETS,
)
