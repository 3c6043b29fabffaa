"""The activation function of Leabra's point neuron."""

import functools

import torch
from torch import Tensor

THRESHOLD, GAIN, NOISE = 0.25, 600, 0.005
STEPS = 1000  # The simulator both smooths and tabulates at this resolution.


@functools.cache
def activation_curve(device: torch.device, dtype: torch.dtype) -> Tensor:
    """x / (x + 1) of the potential above threshold, smoothed by noise, at potentials in [0, 1]."""
    reach = round(3 * NOISE * STEPS)
    shifts = torch.arange(-reach, reach + 1, dtype=torch.float64) / STEPS
    potentials = torch.linspace(0, 1, STEPS + 1, dtype=torch.float64)
    above = GAIN * (potentials[:, None] + shifts - THRESHOLD).clamp(min=0)
    return (above / (above + 1) @ torch.softmax(-((shifts / NOISE) ** 2), 0)).to(device, dtype)
