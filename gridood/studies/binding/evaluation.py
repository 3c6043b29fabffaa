"""Which trials a model gets wrong."""

from typing import NamedTuple

import torch
from torch import Tensor

from gridood.studies.binding.model import BindingModel
from gridood.studies.binding.network import QUESTIONS, VISIBLE, Layout, Trials
from gridood.studies.binding.task import AGENT, PATIENT, trained_swapped

_TRIALS_AT_ONCE = 4096


class Mistakes(NamedTuple):
    """Each of N items, asked each of the four questions."""

    wrong: Tensor  # (N, 4) bool: a target unit is on the wrong side of 0.5
    outranked: Tensor  # (N, 4) bool: in some target layer, the k most active are not the answer

    @property
    def error(self) -> float:
        return _share(self.wrong)

    @property
    def accuracy(self) -> float:
        return _share(~self.outranked)


def find_mistakes(layout: Layout, trials: Trials, senders: Tensor) -> tuple[Tensor, Tensor]:
    """`Mistakes`' two tests for settled (B, S) senders. Both fail a tie and a NaN."""
    wrong = outranked = torch.zeros_like(trials.free_layers[:, 0])
    answers, targets = layout.by_layer(senders), layout.by_layer(trials.answered > 0)
    for name, asked in zip(VISIBLE, trials.free_layers.T, strict=True):
        weakest_on = answers[name].where(targets[name], torch.inf).amin(1)
        strongest_off = answers[name].where(~targets[name], -torch.inf).amax(1)
        wrong = wrong | (asked & ~((weakest_on > 0.5) & (strongest_off < 0.5)))
        outranked = outranked | (asked & ~(weakest_on > strongest_off))
    return wrong, outranked


def evaluate(model: BindingModel, items: Tensor) -> Mistakes:
    """Raises FloatingPointError, and scores nothing, if an activity is not finite."""
    parts = []
    for numbers in torch.arange(len(items) * len(QUESTIONS), device=items.device).split(
        _TRIALS_AT_ONCE
    ):
        trials = model.layout.numbered(items, numbers)
        senders = model(trials).senders
        if not senders.isfinite().all():
            raise FloatingPointError("the network has diverged: its activities are not finite")
        parts.append(find_mistakes(model.layout, trials, senders))
    return Mistakes(*(torch.cat(part).view(len(items), -1) for part in zip(*parts, strict=True)))


def break_down(
    layout: Layout, items: Tensor, trained: Tensor, mistakes: Mistakes
) -> dict[str, float]:
    """The error for each question, and for each kind of display that the items include."""
    agent, patient = layout.features[items[:, AGENT]], layout.features[items[:, PATIENT]]
    alike = (agent[:, :, None] == patient[:, None]).flatten(1).any(1)
    swapped = trained_swapped(layout.world, items, trained)
    displays = {
        "shared feature": alike,
        "no shared feature": ~alike,
        "trained swapped": swapped,
        "not trained swapped": ~swapped,
    }
    errors = dict(zip(QUESTIONS, map(_share, mistakes.wrong.T), strict=True))
    return errors | {name: _share(mistakes.wrong[on]) for name, on in displays.items() if on.any()}


def _share(flags: Tensor) -> float:
    return int(flags.sum()) / flags.numel()
