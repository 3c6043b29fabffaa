"""The activation function of Leabra's point neuron."""

import functools

import torch
from torch import Tensor

THRESHOLD, GAIN, NOISE = 0.25, 600, 0.005
_POINTS = 8193  # Straight lines between this many are within 3e-5 of the curve.
_OVERSAMPLING = 8


@functools.cache
def activation_curve(device: torch.device, dtype: torch.dtype) -> Tensor:
    """x / (x + 1) of the potential above threshold, smoothed by noise, at potentials in [0, 1]."""
    steps = (_POINTS - 1) * _OVERSAMPLING
    reach = round(4 * NOISE * steps)
    potentials = torch.arange(-reach, steps + reach + 1, dtype=torch.float64) / steps
    above = GAIN * (potentials - THRESHOLD).clamp(min=0)
    noise = (-((torch.arange(-reach, reach + 1).double() / (steps * NOISE)) ** 2)).exp()
    size = 2 * steps  # No shorter than the potentials, so the part that is kept does not wrap.
    spectrum = torch.fft.rfft(above / (above + 1), size) * torch.fft.rfft(noise / noise.sum(), size)
    curve = torch.fft.irfft(spectrum, size)[2 * reach : 2 * reach + steps + 1 : _OVERSAMPLING]
    # The transform leaves rounding noise where the curve is zero.
    return curve.where(curve > 1e-9, 0).to(device, dtype).contiguous()
