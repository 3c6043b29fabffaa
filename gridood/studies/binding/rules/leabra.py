"""Leabra, a batch at a time. Tests hold it to a plain version that takes one trial at a time."""

import functools
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from gridood import ops
from gridood.errors import SpecError
from gridood.runs.registry import register
from gridood.runs.settings import Fraction
from gridood.studies.binding.network import Layout, Network, State, Trials
from gridood.studies.binding.rules.base import Cycles, Rule, RulePart, Strength

CLAMP = 0.95  # the activity of a clamped unit that is on
THRESHOLD, GAIN, NOISE = 0.25, 600, 0.005  # of the point neuron's activation function
STEPS = 1000  # The simulator both smooths and tabulates at this resolution.


@register("rule", "leabra")
class Leabra(RulePart):
    """Error-driven and Hebbian learning, under k-winners-take-all (kWTA) inhibition."""

    hidden_winners: int = 25
    """The number of winners, k, in the hidden layer."""
    inhibition: Literal["kwta", "mean", "fixed"] = "kwta"
    """What sets the hidden layer's inhibition: its k winners, its mean, or a fixed value."""
    inhibition_share: Fraction = 0.58
    """Where kwta sets the hidden layer's inhibition: from 0, the mean level that would silence a
    losing unit, to 1, the mean level that would silence a winner."""
    fixed_inhibition: Annotated[float, Field(ge=0, le=10)] = 2.0
    """The strength (conductance) of the hidden layer's inhibition, with --inhibition fixed."""
    answer_share: Fraction = 0.15
    """Where the inhibition of the Location, Object and Relation layers is set: from 0, which just
    silences the strongest losing unit, to 1, which just silences the weakest winner."""
    location_strength: Strength = 2.2
    """How much the Location layer counts in the hidden layer's input, where Input counts 1."""
    object_strength: Strength = 1.0
    """How much the Object layer counts in the hidden layer's input."""
    relation_strength: Strength = 0.53
    """How much the Relation layer counts in the hidden layer's input."""
    hebbian_share: Fraction = 0.0013
    """The Hebbian fraction of each change in the weights. The rest is error-driven."""
    weight_gain: Annotated[int, Field(ge=1, le=16)] = 6
    """The steepness of the sigmoid that pushes each weight towards 0 or 1 before it is used."""
    weight_offset: Annotated[float, Field(ge=0.1, le=10)] = 1.1
    """The offset of the weights' sigmoid. Above 1, it pushes more of the weights towards 0."""
    settling: Literal["fast", "full"] = "full"
    """How the activity settles. full takes 15 to 60 small steps. fast jumps to each unit's fixed
    point, which makes it a different model."""
    cycles: Cycles = 10
    """The number of cycles of settling. Leabra uses it only for fast settling."""

    def build(self) -> Rule:
        return LeabraRule(self.spec)

    def unused(self) -> Iterable[str]:
        if self.inhibition != "kwta":
            yield "inhibition_share"
        if self.inhibition != "fixed":
            yield "fixed_inhibition"
        if self.settling == "full":
            yield "cycles"

    def check(self) -> None:
        units = self.spec.hidden_size
        if not 1 <= self.hidden_winners < units:
            expected = f"1 to {units - 1}, below the {units} hidden units"
            raise SpecError("hidden_winners", expected, self.hidden_winners)
        if self.spec.weight_range > 0.5:
            expected = "at most 0.5, as Leabra's weights lie in [0, 1]"
            raise SpecError("weight_range", expected, self.spec.weight_range)


class LeabraRule(Rule):
    """Point neurons under kWTA, with error-driven and Hebbian changes to contrasted weights."""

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
        changed = ops.leabra_update(
            senders, hidden, *weights, network.layout.sizes, rate, self.spec.hebbian_share
        )
        for old, new in zip(weights, changed, strict=True):
            old.copy_(new)
        return State(senders[0], hidden[0])

    def _settle(self, network: Network, clamped: Tensor, free: Tensor) -> State:
        spec, layout = self.spec, network.layout
        scales = _sender_scales(layout, spec.strengths, clamped.device, clamped.dtype)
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
            self.effective(network.up).mul_(scales),
            self.effective(network.down).div_(spec.hidden_winners),
            network.hidden_bias / layout.senders,
            network.visible_bias / spec.hidden_size,
            activation_curve(clamped.device, clamped.dtype),
            layout.sizes[2:],
            (*layout.active[2:], spec.hidden_winners),
            top=top,
            rest=rest,
            tonic=tonic,
            share=spec.answer_share,
            **(fast if spec.settling == "fast" else {}),
        )
        return State(senders, hidden)


@functools.lru_cache(maxsize=8)
def _sender_scales(
    layout: Layout, strengths: tuple[float, ...], device: torch.device, dtype: torch.dtype
) -> Tensor:
    """(S, 1): makes the net input a weighted mean over the layers, of means over active units."""
    scales = [part / sum(strengths) / k for part, k in zip(strengths, layout.active, strict=True)]
    return torch.tensor(scales, dtype=dtype, device=device)[layout.layer_of[:, None]]


@functools.cache
def activation_curve(device: torch.device, dtype: torch.dtype) -> Tensor:
    """x / (x + 1) of the potential above threshold, smoothed by noise, at potentials in [0, 1]."""
    reach = round(3 * NOISE * STEPS)
    shifts = torch.arange(-reach, reach + 1, dtype=torch.float64) / STEPS
    potentials = torch.linspace(0, 1, STEPS + 1, dtype=torch.float64)
    above = GAIN * (potentials[:, None] + shifts - THRESHOLD).clamp(min=0)
    return (above / (above + 1) @ torch.softmax(-((shifts / NOISE) ** 2), 0)).to(device, dtype)
