"""Leabra as its simulator ran it: one trial at a time, layer by layer, both phases settled in full.

It shares no dynamics or learning code with the fast path, which is tested and timed against it.
"""

from typing import NamedTuple

import numpy as np

from gridood.studies.binding.model import BindingModel
from gridood.studies.binding.network import LAYERS, VISIBLE, Trials
from gridood.studies.binding.rules.leabra import GAIN, NOISE, STEPS, THRESHOLD

Activities = dict[str, np.ndarray]
HIDDEN = "hidden"


class Phase(NamedTuple):
    activities: Activities
    cycles: int


def _activation_table() -> tuple[np.ndarray, np.ndarray]:
    potentials = np.linspace(0, 1, STEPS + 1)
    noise = np.linspace(-3 * NOISE, 3 * NOISE, round(6 * NOISE * STEPS) + 1)
    chances = np.exp(-((noise / NOISE) ** 2))
    activity = np.zeros_like(potentials)
    for shift, chance in zip(noise, chances / chances.sum(), strict=True):
        above = GAIN * np.maximum(potentials + shift - THRESHOLD, 0)
        activity += chance * above / (above + 1)
    return potentials, activity


class TrialByTrialLeabra:
    """A float64 copy of a Leabra model. `weights[sender, receiver]` is (senders, receivers)."""

    def __init__(self, model: BindingModel) -> None:
        if (model.spec.rule, model.spec.inhibition) != ("leabra", "kwta"):
            raise ValueError("the reference is Leabra with kWTA inhibition, and nothing else")
        self.spec, self.layout = model.spec, model.layout
        self.winners = dict(zip(LAYERS, self.layout.active, strict=True))
        self.winners[HIDDEN] = self.spec.hidden_winners
        self.table = _activation_table()
        up, down, hidden_bias, visible_bias = (
            part.cpu().double().numpy().copy() for part in model.network.buffers(recurse=False)
        )
        edges = np.cumsum(self.layout.sizes)[:-1]
        visible_edges = edges[2:] - self.layout.inputs
        self.weights = {(n, HIDDEN): w for n, w in zip(LAYERS, np.split(up, edges), strict=True)}
        for name, rows in zip(VISIBLE, np.split(down, visible_edges), strict=True):
            self.weights[HIDDEN, name] = rows.T
        self.biases = dict(zip(VISIBLE, np.split(visible_bias, visible_edges), strict=True))
        self.biases[HIDDEN] = hidden_bias

    def learn(
        self, trials: Trials, rate: float, plus_cycles: int = 15
    ) -> list[tuple[Phase, Phase]]:
        """Update the weights after each trial in turn. Returns its minus and plus phases.

        The plus phase takes at least `plus_cycles`. At 60 it reaches the fast path's closed form.
        """
        phases = []
        for answered, free in zip(trials.answered.cpu(), trials.free_layers.tolist(), strict=True):
            layers = self.layout.by_layer(answered.double())
            full = {name: 0.95 * pattern.numpy() for name, pattern in layers.items()}
            targets = [name for name, is_free in zip(VISIBLE, free, strict=True) if is_free]
            minus = self.settle({name: full[name] for name in full if name not in targets})
            plus = self.settle(full, plus_cycles)
            self._update(minus.activities, plus.activities, rate)
            phases.append((minus, plus))
        return phases

    def settle(self, clamped: Activities, min_cycles: int = 15) -> Phase:
        gain, offset = self.spec.weight_gain, self.spec.weight_offset
        effective = {
            link: w**gain / (w**gain + (offset * (1 - w)) ** gain)
            for link, w in self.weights.items()
        }
        free = [name for name in self.biases if name not in clamped]
        activities = clamped | {name: np.zeros_like(self.biases[name]) for name in free}
        excitations = {name: np.zeros_like(self.biases[name]) for name in free}
        potentials = {name: np.full_like(self.biases[name], 0.15) for name in free}
        for cycle in range(1, 61):
            sent = {name: np.where(y > 0.1, y, 0) for name, y in activities.items()}
            largest_change = 0.0
            for name in free:
                senders, strengths = (
                    (LAYERS, self.spec.strengths) if name == HIDDEN else ((HIDDEN,), (1.0,))
                )
                inputs = [sent[s] @ effective[s, name] / self.winners[s] for s in senders]
                bias = self.biases[name] / sum(len(sent[s]) for s in senders)
                g_e, v = excitations[name], potentials[name]
                g_e += 0.7 * (np.dot(strengths, inputs) / sum(strengths) + bias - g_e)
                g_i = self._inhibition(name, 7.5 * (g_e - bias) - 0.1)
                v += 0.2 * (g_e * (1 - v) + (0.1 + g_i) * (0.15 - v))
                np.clip(v, 0, 1, out=v)
                activity = np.interp(v, *self.table)
                largest_change = max(largest_change, np.abs(activity - activities[name]).max())
                activities[name] = activity
            if cycle >= min_cycles and largest_change <= 0.005:
                break
        return Phase(activities, cycle)

    def _inhibition(self, name: str, thresholds: np.ndarray) -> float:
        ranked, k = np.sort(thresholds)[::-1], self.winners[name]
        if name == HIDDEN:
            high, low, share = ranked[:k].mean(), ranked[k:].mean(), self.spec.inhibition_share
        else:
            high, low, share = ranked[k - 1], ranked[k], self.spec.answer_share
        return max(0.0, low + share * (high - low))

    def _update(self, minus: Activities, plus: Activities, rate: float) -> None:
        share = self.spec.hebbian_share
        for (sender, receiver), w in self.weights.items():
            x, y = plus[sender], plus[receiver]
            error = np.outer(x, y) - np.outer(minus[sender], minus[receiver])
            change = (1 - share) * error * np.where(error > 0, 1 - w, w)
            if x.mean() >= 0.01:
                lift = 0.5 / (0.5 + 0.4 * (x.mean() - 0.5))
                change += share * y * (lift * x[:, None] - w)
            np.clip(w + rate * change, 0, 1, out=w)
        for name, bias in self.biases.items():
            difference = plus[name] - minus[name]
            bias += rate * np.where(np.abs(difference) >= 0.1, difference, 0)
