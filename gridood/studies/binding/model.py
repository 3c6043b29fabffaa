"""A network together with the rule that settles it."""

from typing import Any

import torch
from torch import Tensor, nn

from gridood.studies.binding.network import QUESTIONS, Layout, Network, State, Trials
from gridood.studies.binding.spec import BindingSpec
from gridood.studies.binding.task import AGENT, AGENT_CELL, PATIENT, PATIENT_CELL, draw_splits

_TRIALS_AT_ONCE = 512
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class BindingModel(nn.Module):
    """What `gridood.load` returns for a binding run. It starts with the spec's first weights."""

    def __init__(self, spec: BindingSpec) -> None:
        super().__init__()
        spec.check()
        self.spec, self.rule = spec, spec.parts.rule.build()
        layout, chance = Layout(spec.world), torch.Generator().manual_seed(spec.seed)
        noise = 2 * torch.rand(layout.senders, spec.hidden_size, generator=chance) - 1
        self.network = Network(layout, self.rule.first_weights(noise), self.rule.first_biases())

    @property
    def layout(self) -> Layout:
        return self.network.layout

    @property
    def device(self) -> torch.device:
        return self.network.up.device

    def splits(self) -> dict[str, Tensor]:
        """The items (N, 4) that this spec trains, validates and tests on."""
        spec = self.spec
        drawn = draw_splits(
            spec.world, spec.seed, spec.agent_locations, spec.patients, spec.test_items
        )
        return {split: items.to(self.device) for split, items in drawn.items()}

    def forward(self, trials: Trials) -> State:
        states = [self.rule.settle(self.network, part) for part in trials.batches(_TRIALS_AT_ONCE)]
        return State(*map(torch.cat, zip(*states, strict=True)))

    def ask(self, question: str, items: Any) -> dict[str, Tensor]:
        """The settled activities of the layers that a question asks for, and of "hidden".

        Args:
            question: what, where, relation-obj or relation-loc.
            items: (N, 4) integers: the agent, its cell, the patient, its cell.
        """
        if question not in QUESTIONS:
            raise ValueError(f"question must be one of {', '.join(QUESTIONS)}, got {question!r}")
        items = self._checked(torch.as_tensor(items, device=self.device))
        questions = torch.full_like(items[:, 0], list(QUESTIONS).index(question))
        state = self(self.layout.trials(items, questions, self.network.up.dtype))
        layers = self.layout.by_layer(state.senders)
        return {**{name: layers[name] for name in QUESTIONS[question][1]}, "hidden": state.hidden}

    def _checked(self, items: Tensor) -> Tensor:
        if items.dim() != 2 or items.shape[1] != 4 or items.dtype not in _INTEGERS:
            raise ValueError(
                f"items must be (N, 4) integers, got {tuple(items.shape)} {items.dtype}"
            )
        world, items = self.spec.world, items.long()
        objects, cells = items[:, [AGENT, PATIENT]], items[:, [AGENT_CELL, PATIENT_CELL]]
        rows, columns = cells // world.grid_size, cells % world.grid_size
        for wrong, expected in (
            ((objects < 0) | (objects >= world.objects), f"objects from 0 to {world.objects - 1}"),
            ((cells < 0) | (cells >= world.cells), f"cells from 0 to {world.cells - 1}"),
            (objects.diff() == 0, "two different objects"),
            ((rows.diff() == 0) == (columns.diff() == 0), "two cells of one row or column"),
        ):
            if wrong.any():
                raise ValueError(f"an item needs {expected}, got {items[wrong.any(1)][0].tolist()}")
        return items
