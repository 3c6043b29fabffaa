"""The rules for logistic units: contrastive Hebbian learning, Almeida-Pineda and backprop."""

import functools
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from gridood.runs.registry import register
from gridood.runs.settings import Fraction
from gridood.studies.binding.network import LAYERS, Layout, Network, State, Trials
from gridood.studies.binding.rules.base import Cycles, Rule, RulePart, Strength

Bias = Annotated[float, Field(ge=-20, le=20)]


@dataclass(frozen=True)
class _Logistic(RulePart):
    weight_decay: Fraction = 0.0
    """Each trial shrinks the weights by this times the learning rate."""
    question_gain: Strength = 1.0
    """How much the Question layer counts in a logistic hidden unit's input. Input counts 1."""
    location_gain: Strength = 1.0
    """How much the Location layer counts in a logistic hidden unit's input."""
    object_gain: Strength = 1.0
    """How much the Object layer counts in a logistic hidden unit's input."""
    first_hidden_bias: Bias = 0.0
    """The bias that hidden units start with. Below 0, fewer of them are active."""
    first_answer_bias: Bias = 0.0
    """The bias that the Location, Object and Relation units start with."""


@dataclass(frozen=True)
class _Settling(_Logistic):
    cycles: Cycles = 10
    """The number of cycles of settling, and of passing errors back."""
    step_size: Annotated[float, Field(gt=0, le=1)] = 1.0
    """How far one cycle moves a unit towards its input."""
    relation_gain: Strength = 1.0
    """How much the Relation layer counts in a logistic hidden unit's input."""


class LogisticRule(Rule):
    """The settling of logistic units, and the change of their weights."""

    # A rule from outside may have none of the gains and first biases among its settings.
    def first_biases(self) -> tuple[float, float]:
        settings = self.spec.settings
        return settings.get("first_hidden_bias", 0.0), settings.get("first_answer_bias", 0.0)

    def gained(self, network: Network, rows: Tensor) -> Tensor:
        """(S, H) weights into the hidden layer, or their gradients, times the senders' gains."""
        gains = (1.0, *(self.spec.settings.get(f"{layer}_gain", 1.0) for layer in LAYERS[1:]))
        if set(gains) == {1}:
            return rows
        return rows * _sender_gains(network.layout, gains, rows.device, rows.dtype)

    def settle(self, network: Network, trials: Trials) -> State:
        """Each cycle moves the hidden layer's net inputs, and then the free layers'."""
        step, up = self.spec.step_size, self.gained(network, network.up)
        feedback, down = up[network.layout.inputs :], network.down.T.contiguous()
        drive = torch.addmm(network.hidden_bias, trials.cued, up)  # (B, H)
        # Only the part that the free layers feed back changes, and it is linear in their activity.
        # So the running mean is kept over V activities and not over H net inputs.
        recent, net = torch.zeros_like(trials.free), torch.zeros_like(trials.free)  # (B, V)
        answers, hidden = torch.zeros_like(trials.free), torch.empty_like(drive)
        for cycle in range(1, self.spec.cycles + 1):
            recent.lerp_(answers, step)
            risen = 1 - (1 - step) ** cycle
            torch.addmm(drive, recent, feedback, beta=risen, out=hidden).sigmoid_()
            net.lerp_(torch.addmm(network.visible_bias, hidden, down), step)
            answers = net.sigmoid().mul_(trials.free)
        senders = trials.cued.clone()
        network.visible(senders).add_(answers)
        return State(senders, hidden)

    def apply(
        self,
        network: Network,
        rate: float,
        up: Tensor,
        down: Tensor,
        hidden: Tensor,
        visible: Tensor,
    ) -> None:
        """Add changes to the weights, (S, H) and (V, H), and to the biases, (B, H) and (B, V)."""
        kept = (1 - min(1, rate * self.spec.weight_decay)) ** len(hidden)
        network.up.mul_(kept).add_(up, alpha=rate)
        network.down.mul_(kept).add_(down, alpha=rate)
        network.hidden_bias.add_(hidden.sum(0), alpha=rate)
        network.visible_bias.add_(visible.sum(0), alpha=rate)


@functools.lru_cache(maxsize=8)
def _sender_gains(
    layout: Layout, gains: tuple[float, ...], device: torch.device, dtype: torch.dtype
) -> Tensor:
    return torch.tensor(gains, dtype=dtype, device=device)[layout.layer_of[:, None]]


@register("rule", "chl")
class CHL(_Settling):
    """Contrastive Hebbian learning."""

    def build(self) -> Rule:
        return CHLRule(self.spec)


class CHLRule(LogisticRule):
    """Each weight follows its units' coactivity with the targets clamped, less that without."""

    def learn(self, network: Network, trials: Trials, rate: float) -> State:
        minus = self.settle(network, trials)
        # With every sender clamped nothing feeds back, so the plus phase is a closed form.
        up = self.gained(network, network.up)
        hidden = torch.addmm(network.hidden_bias, trials.answered, up).sigmoid_()
        change = torch.addmm(trials.answered.T @ hidden, minus.senders.T, minus.hidden, alpha=-1)
        missed = network.visible(trials.answered - minus.senders)
        down = change[network.layout.inputs :]  # The same change both ways keeps them symmetric.
        self.apply(network, rate, change, down, hidden - minus.hidden, missed)
        return minus


@register("rule", "almeida-pineda")
class AlmeidaPineda(_Settling):
    """Backpropagation through the network's fixed point."""

    error_limit: Annotated[float, Field(ge=1, le=1e9)] = 1.5
    """The largest size that a visible unit's error may reach while it settles."""

    def build(self) -> Rule:
        return AlmeidaPinedaRule(self.spec)


class AlmeidaPinedaRule(LogisticRule):
    """The gradient of the cross-entropy at the fixed point, by a second settling.

    Errors settle backwards through the same links. No trajectory is kept.
    """

    def learn(self, network: Network, trials: Trials, rate: float) -> State:
        state = self.settle(network, trials)
        hidden, visible = self._settle_errors(network, trials, state)
        up = self.gained(network, state.senders.T @ hidden)
        up, down = self.tie(network, up, visible.T @ state.hidden)
        self.apply(network, rate, up, down, hidden, visible)
        return state

    def tie(self, network: Network, up: Tensor, down: Tensor) -> tuple[Tensor, Tensor]:
        """Plain Almeida-Pineda changes the two directions of a link apart."""
        return up, down

    def _settle_errors(
        self, network: Network, trials: Trials, state: State
    ) -> tuple[Tensor, Tensor]:
        """The hidden (B, H) and visible (B, V) units' δ."""
        answers = network.visible(state.senders)
        feedback = self.gained(network, network.up)[network.layout.inputs :].T.contiguous()
        missed = network.visible(trials.answered) - answers  # 0 in clamped layers
        hidden_slope = state.hidden * (1 - state.hidden)
        visible_slope = answers * (1 - answers) * trials.free
        visible = missed.clone()
        for _ in range(self.spec.cycles):
            hidden = (visible @ network.down).mul_(hidden_slope)
            visible.lerp_(
                torch.addcmul(missed, visible_slope, hidden @ feedback), self.spec.step_size
            )
            # Where the activities have not come to rest, the errors would grow without bound.
            visible.clamp_(-self.spec.error_limit, self.spec.error_limit)
        return (visible @ network.down).mul_(hidden_slope), visible


@register("rule", "almeida-pineda-symmetric")
class SymmetricAlmeidaPineda(AlmeidaPineda):
    """Almeida-Pineda, with the weights in the two directions of each link kept equal."""

    def build(self) -> Rule:
        return SymmetricAlmeidaPinedaRule(self.spec)


class SymmetricAlmeidaPinedaRule(AlmeidaPinedaRule):
    """Both directions of a link take the mean of their changes, and so stay equal."""

    def tie(self, network: Network, up: Tensor, down: Tensor) -> tuple[Tensor, Tensor]:
        return up, up[network.layout.inputs :].lerp_(down, 0.5)


@register("rule", "backprop")
class Backprop(_Logistic):
    """Plain feedforward backpropagation, as a control."""

    def build(self) -> Rule:
        return BackpropRule(self.spec)


class BackpropRule(LogisticRule):
    """One pass from the cue to the targets, with nothing fed back, down the cross-entropy."""

    def settle(self, network: Network, trials: Trials) -> State:
        up = self.gained(network, network.up)
        hidden = torch.addmm(network.hidden_bias, trials.cued, up).sigmoid_()
        answers = torch.addmm(network.visible_bias, hidden, network.down.T).sigmoid_()
        senders = trials.cued.clone()
        network.visible(senders).addcmul_(answers, trials.free)
        return State(senders, hidden)

    def learn(self, network: Network, trials: Trials, rate: float) -> State:
        state = self.settle(network, trials)
        visible = network.visible(trials.answered - state.senders)
        hidden = (visible @ network.down) * state.hidden * (1 - state.hidden)
        up = self.gained(network, trials.cued.T @ hidden)
        self.apply(network, rate, up, visible.T @ state.hidden, hidden, visible)
        return state
