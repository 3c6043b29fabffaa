"""Leabra, a batch at a time. `binding/reference.py` is the same rule, written plainly."""

import functools
from typing import Any

import torch
from torch import Tensor

from gridood import ops
from gridood.studies.binding.network import Network, State
from gridood.studies.binding.rules.neuron import activation_curve
from gridood.studies.binding.rules.rule import Rule
from gridood.studies.binding.trials import Layout, Trials

CLAMP = 0.95  # the activity of a clamped unit that is on


@functools.lru_cache(maxsize=8)
def _sender_scales(
    layout: Layout, strengths: tuple[float, ...], device: torch.device, dtype: torch.dtype
) -> Tensor:
    """(S, 1): makes the net input a weighted mean over the layers, of means over active units."""
    scales = [part / sum(strengths) / k for part, k in zip(strengths, layout.active, strict=True)]
    return torch.tensor(scales, dtype=dtype, device=device)[layout.layer_of[:, None]]


class Leabra(Rule):
    """Point neurons under kWTA, with error-driven and Hebbian changes to contrasted weights."""

    ops = ("kwta_settle", "leabra_update")

    def first_weights(self, noise: Tensor) -> Tensor:
        effective = 0.5 + self.spec.weight_range * noise
        odds = (1 / effective - 1) ** (1 / self.spec.weight_gain)
        return 1 / (1 + odds / self.spec.weight_offset)

    def effective(self, weights: Tensor) -> Tensor:
        odds = weights.reciprocal().sub_(1).mul_(self.spec.weight_offset)
        # torch multiplies for squares and cubes, but takes 20 times as long for other powers.
        power = self.spec.weight_gain
        while power > 1:
            factor = next((small for small in (2, 3) if power % small == 0), power)
            odds.pow_(factor)
            power //= factor
        return odds.add_(1).reciprocal_()

    def settle(self, network: Network, trials: Trials) -> State:
        return self._settle(network, CLAMP * trials.cued, trials.free_layers)

    def learn(self, network: Network, trials: Trials, rate: float) -> State:
        # Both phases in one call. With no layer free, the plus phase is a closed form.
        clamped = torch.stack([trials.cued, trials.answered]).mul_(CLAMP)
        free = torch.stack([trials.free_layers, torch.zeros_like(trials.free_layers)])
        senders, hidden = self._settle(network, clamped, free)
        weights = (network.up, network.down, network.hidden_bias, network.visible_bias)
        settings = (network.layout.sizes, rate, self.spec.hebbian_share)
        changed = ops.leabra_update(senders, hidden, *weights, *settings)
        for old, new in zip(weights, changed, strict=True):
            old.copy_(new)
        return State(senders[0], hidden[0])

    def _settle(self, network: Network, clamped: Tensor, free: Tensor) -> State:
        spec, layout, kind = self.spec, network.layout, (clamped.device, clamped.dtype)
        winning = spec.hidden_winners / spec.hidden_size
        top, rest, tonic = {
            "kwta": (spec.inhibition_share, 1 - spec.inhibition_share, 0.0),
            "mean": (winning, 1 - winning, 0.0),
            "fixed": (0.0, 0.0, spec.fixed_inhibition),
        }[spec.inhibition]
        fast: dict[str, Any] = {
            "instant": True,
            "min_cycles": min(3, spec.cycles),
            "max_cycles": spec.cycles,
        }
        senders, hidden, _ = ops.kwta_settle(
            clamped,
            free,
            self.effective(network.up).mul_(_sender_scales(layout, spec.strengths, *kind)),
            self.effective(network.down).div_(spec.hidden_winners),
            network.hidden_bias / layout.senders,
            network.visible_bias / spec.hidden_size,
            activation_curve(*kind),
            layout.sizes[2:],
            (*layout.active[2:], spec.hidden_winners),
            top=top,
            rest=rest,
            tonic=tonic,
            share=spec.answer_share,
            **(fast if spec.settling == "fast" else {}),
        )
        return State(senders, hidden)
