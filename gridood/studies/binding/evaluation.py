"""Measures of a model: which trials it gets wrong, and what each of its hidden units codes."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from gridood.studies.binding.model import BindingModel
from gridood.studies.binding.network import QUESTIONS, VISIBLE, Layout, Trials
from gridood.studies.binding.task import (
    AGENT,
    AGENT_CELL,
    PATIENT,
    RELATIONS,
    World,
    trained_swapped,
)

_TRIALS_AT_ONCE = 4096
ATTRIBUTES = ("location", "object", "relation")
KINDS = ("conjunctive", *ATTRIBUTES, "untuned", "silent")
# A unit is silent below this deviation, untuned below this share of variance explained, and pure
# if one attribute gives this part of what attributes and their pairs explain together.
_DEVIATION, _EXPLAINED, _PURE = 0.05, 0.25, 0.75
_MOST = 0.5  # of the variance of its weights from Input, to make a location or an object unit
_ITEMS, _ITEMS_PER_REGRESSOR = 2048, 4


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


def explained_variance(world: World, items: Tensor, activity: Tensor) -> Tensor:
    """(4, H) adjusted R² of (N, H) activities: by each attribute, and by all pairs of them."""
    alone = [
        one_hot(items[:, AGENT_CELL], world.cells),
        one_hot(world.object_features()[items[:, AGENT]], world.features).sum(1),
        one_hot(world.relations(items), len(RELATIONS)),
    ]
    pairs = [(a[:, :, None] * b[:, None]).flatten(1) for a, b in itertools.combinations(alone, 2)]
    centred = activity.double() - activity.double().mean(0)
    shares = []
    for regressors in (*alone, torch.cat(pairs, 1)):
        x = regressors.double()
        values, vectors = torch.linalg.eigh(x.T @ x)
        kept = values > 1e-9 * values[-1]  # The regressors are collinear, and span the constant.
        fitted = ((vectors.T @ (x.T @ centred)).square() / values[:, None])[kept].sum(0)
        left = 1 - fitted / centred.square().sum(0).clamp(min=1e-12)
        shares.append(1 - left * (len(x) - 1) / (len(x) - kept.sum()))
    return torch.stack(shares)


def classify(activity: Tensor, explained: Tensor) -> Tensor:
    """(H,) indices into KINDS."""
    best, attribute = explained[:-1].max(0)
    kinds = torch.where(best >= _PURE * explained[-1], 1 + attribute, KINDS.index("conjunctive"))
    kinds[explained[-1] < _EXPLAINED] = KINDS.index("untuned")
    kinds[activity.std(0) < _DEVIATION] = KINDS.index("silent")
    return kinds


def weight_shares(world: World, weights: Tensor) -> Tensor:
    """(2, H): how much of the variance of (H, cells × features) weights from Input each factor has.

    The paper tells units by their weights. Those of a location unit differ between cells and not
    between features, and those of an object unit do the opposite.
    """
    table = weights.double().unflatten(1, (world.cells, world.features))
    table = table - table.mean((1, 2), keepdim=True)
    effects = torch.stack([table.mean(over).square().mean(1) for over in (2, 1)])
    return effects / table.square().mean((1, 2)).clamp(min=1e-12)


def describe_units(model: BindingModel, trained: Tensor) -> dict[str, Any] | None:
    """The count of each kind of unit, before and after training, and four units' weights.

    "by_weights" counts the location and object units as the paper tells them. The result is None
    if the training set is too small to tell conjunctions from noise.
    """
    world = model.spec.world
    items = trained[torch.linspace(0, len(trained) - 1, min(len(trained), _ITEMS)).long()].cpu()
    if len(items) < _ITEMS_PER_REGRESSOR * world.cells * (world.features + len(RELATIONS)):
        return None

    def measure(subject: BindingModel) -> tuple[Tensor, Tensor, dict[str, int]]:
        # The two questions in which all three attributes matter, averaged.
        states = [subject.ask(name, items)["hidden"] for name in ("relation-obj", "relation-loc")]
        activity = torch.stack(states).mean(0).cpu()
        explained = explained_variance(world, items, activity)
        kinds = classify(activity, explained)
        counts = kinds.bincount(minlength=len(KINDS)).tolist()
        return explained, kinds, dict(zip(KINDS, counts, strict=True))

    explained, kinds, counts = measure(model)
    explained[:, kinds == KINDS.index("silent")] = 0
    beyond_one = explained[-1] - explained[:-1].amax(0)
    shown = [*beyond_one.topk(2).indices.tolist(), *explained[:2].argmax(1).tolist()]
    weights = model.layout.by_layer(model.rule.effective(model.network.up).T)
    examples = [
        {
            "unit": unit,
            "kind": KINDS[kinds[unit]],
            "explained": dict(
                zip((*ATTRIBUTES, "pairs"), _rounded(explained[:, unit]), strict=True)
            ),
            "weights": {layer: _rounded(rows[unit]) for layer, rows in weights.items()},
        }
        for unit in shown
    ]
    untrained = measure(BindingModel(model.spec).to(model.device))[2]
    shares = weight_shares(world, weights["input"].cpu())
    shares[:, kinds == KINDS.index("silent")] = 0
    by_weights = {
        name: {"units": int((share > _MOST).sum()), "largest_share": round(float(share.max()), 2)}
        for name, share in zip(ATTRIBUTES[:2], shares, strict=True)
    }
    found = {"trained": counts, "untrained": untrained, "examples": examples}
    return {**found, "by_weights": by_weights}


def _rounded(values: Tensor) -> list[float]:
    return [round(value, 2) for value in values.tolist()]
