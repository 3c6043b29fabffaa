"""The one network that every rule trains, and the trials that are put to its layers."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gridood.studies.binding.task import AGENT, AGENT_CELL, PATIENT, PATIENT_CELL, RELATIONS, World

LAYERS = ("input", "question", "location", "object", "relation")
VISIBLE = LAYERS[2:]  # linked to the hidden layer both ways
# Each question's cue and targets. A layer that is neither is held silent.
QUESTIONS = {
    "what": ("location", ("object",)),
    "where": ("object", ("location",)),
    "relation-obj": ("object", ("location", "relation")),
    "relation-loc": ("location", ("object", "relation")),
}


class Trials(NamedTuple):
    """B trials over S senders, the last V of which are the visible layers' units."""

    cued: Tensor  # (B, S) of 0 and 1: the display, the question and the cue
    answered: Tensor  # (B, S): the same, and the targets
    free_layers: Tensor  # (B, 3) bool: the visible layers that have targets
    free: Tensor  # (B, V) of 0 and 1: their units

    def batches(self, size: int) -> Iterator["Trials"]:
        return map(Trials._make, zip(*(part.split(size) for part in self), strict=True))


class Layout(nn.Module):
    """Where each layer lies among the senders. A module only so that its tables follow a device."""

    features: Tensor  # (objects, 2)
    layer_of: Tensor  # (S,): each sender's index into LAYERS
    cues: Tensor  # (questions, 3) bool, over the visible layers
    targets: Tensor  # (questions, 3) bool

    def __init__(self, world: World) -> None:
        super().__init__()
        self.world = world
        cells, features = world.cells, world.features
        self.sizes = (cells * features, len(QUESTIONS), cells, features, len(RELATIONS))
        self.active = (4, 1, 1, 2, 1)
        self.senders, self.inputs = sum(self.sizes), sum(self.sizes[:2])
        self.visible = self.senders - self.inputs
        roles = QUESTIONS.values()
        tables = {
            "features": world.object_features(),
            "layer_of": torch.repeat_interleave(torch.tensor(self.sizes)),
            "cues": torch.tensor([[name == cue for name in VISIBLE] for cue, _ in roles]),
            "targets": torch.tensor([[name in asked for name in VISIBLE] for _, asked in roles]),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def by_layer(self, senders: Tensor) -> dict[str, Tensor]:
        """(..., S) -> each layer's part."""
        return dict(zip(LAYERS, senders.split(list(self.sizes), -1), strict=True))

    def trials(
        self, items: Tensor, questions: Tensor, dtype: torch.dtype = torch.float32
    ) -> Trials:
        """(B, 4) items, each asked one of (B,) indices into QUESTIONS."""
        agent, patient = self.features[items[:, AGENT]], self.features[items[:, PATIENT]]
        at, patient_at = items[:, AGENT_CELL, None], items[:, PATIENT_CELL, None]
        width = self.world.features
        units = (
            torch.cat([at * width + agent, patient_at * width + patient], 1),
            questions[:, None],
            at,
            agent,
            self.world.relations(items)[:, None],
        )
        on = torch.cat([part + sum(self.sizes[:i]) for i, part in enumerate(units)], 1)
        answered = items.new_zeros(len(items), self.senders, dtype=dtype).scatter_(1, on, 1)
        layers = self.layer_of[self.inputs :] - 2
        cue, free = (table[:, layers].to(dtype)[questions] for table in (self.cues, self.targets))
        cued = answered.clone()
        cued[:, self.inputs :] *= cue
        answered[:, self.inputs :] *= cue + free
        return Trials(cued, answered, self.targets[questions], free)

    def numbered(self, items: Tensor, numbers: Tensor) -> Trials:
        """Trial n is item n // 4, asked question n % 4."""
        return self.trials(items[numbers // len(QUESTIONS)], numbers % len(QUESTIONS))


class State(NamedTuple):
    """The activities of B trials."""

    senders: Tensor  # (B, S)
    hidden: Tensor  # (B, H)


class Network(nn.Module):
    """A hidden layer that hears all S senders, and is heard by the V visible ones.

    The weights are buffers, since the rules change them and autograd never does.
    """

    up: Tensor  # (S, H): into the hidden layer
    down: Tensor  # (V, H): out of it
    hidden_bias: Tensor  # (H,)
    visible_bias: Tensor  # (V,)

    def __init__(self, layout: Layout, up: Tensor, biases: tuple[float, float] = (0, 0)) -> None:
        """Starts with symmetric weights, and one bias for hidden units and one for visible."""
        super().__init__()
        self.layout = layout
        self.register_buffer("up", up)
        self.register_buffer("down", up[layout.inputs :].clone())
        self.register_buffer("hidden_bias", up.new_full((up.shape[1],), biases[0]))
        self.register_buffer("visible_bias", up.new_full((layout.visible,), biases[1]))

    def visible(self, senders: Tensor) -> Tensor:
        """(B, S) -> (B, V)"""
        return senders[:, self.layout.inputs :]

    @property
    def feedback(self) -> Tensor:
        """(V, H): the visible layers' rows of `up`."""
        return self.up[self.layout.inputs :]

    def largest_weight(self) -> float:
        """The largest magnitude, biases included. NaN if any weight is."""
        return float(torch.stack([part.abs().max() for part in self.buffers(recurse=False)]).max())
