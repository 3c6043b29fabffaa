"""Two objects on a grid, and the splits of all such displays.

An item is a row of four integers: the agent, its cell, the patient, its cell. Objects are numbered
as the pairs of features in lexical order, and cells row by row from the top left.
"""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from gridood.errors import SpecError
from gridood.runs.registry import register
from gridood.runs.settings import TAKES_MEMORY
from gridood.runs.spec import AnyTask

AGENT, AGENT_CELL, PATIENT, PATIENT_CELL = range(4)
TRAIN, VALIDATION, FAMILIAR, NOVEL = SPLITS = ("train", "validation", "familiar", "novel")
RELATIONS = ("right", "left", "above", "below")  # where the agent is, seen from the patient
_MAX_ITEMS = 2**22


@dataclass(frozen=True)
class World:
    """The task's sizes, and the counts that follow from them."""

    grid_size: int = 4
    features: int = 8
    novel_objects: int = 2

    @property
    def cells(self) -> int:
        return self.grid_size**2

    @property
    def objects(self) -> int:
        return math.comb(self.features, 2)

    @property
    def familiar_objects(self) -> int:
        return self.objects - self.novel_objects

    @property
    def neighbours(self) -> int:
        """The other cells of one cell's row and column."""
        return 2 * (self.grid_size - 1)

    @property
    def agent_locations(self) -> int:
        return self.familiar_objects * self.cells

    @property
    def patients(self) -> int:
        """For one agent-location: another familiar object in a neighbouring cell."""
        return (self.familiar_objects - 1) * self.neighbours

    @property
    def inputs(self) -> int:
        return self.agent_locations * self.patients

    @property
    def novel_items(self) -> int:
        return self.novel_objects * self.cells * self.familiar_objects * self.neighbours

    def object_features(self) -> Tensor:
        """(objects, 2)"""
        return torch.tensor(list(itertools.combinations(range(self.features), 2)))

    def relations(self, items: Tensor) -> Tensor:
        """(N, 4) -> (N,) indices into RELATIONS."""
        agent, patient = items[:, AGENT_CELL], items[:, PATIENT_CELL]
        same_row = agent // self.grid_size == patient // self.grid_size
        return torch.where(same_row, (agent < patient).long(), 2 + (agent > patient).long())


@register("task", "binding")
class BindingTask(AnyTask):
    """Bind objects to their places and relations, and answer questions about new pairs."""

    grid_size: Annotated[int, Field(ge=2, le=16), TAKES_MEMORY] = 4
    """The number of cells on each side of the grid."""
    features: Annotated[int, Field(ge=3, le=32), TAKES_MEMORY] = 8
    """The number of features. An object is a pair of them."""
    novel_objects: int = 2
    """The number of objects that training never shows."""
    agent_locations: int = 400
    """How many pairs of an agent (the object asked about) and its grid cell to train on. The other
    pairs are kept for validation and tests."""
    patients: int = 20
    """How many patients (the other object, in some cell) to train with each agent-location."""
    test_items: Annotated[int, Field(ge=1, le=2**18), TAKES_MEMORY] = 640
    """The size of the validation set and of each test set. An item is asked all four questions."""

    @property
    def world(self) -> World:
        return World(self.grid_size, self.features, self.novel_objects)

    def check(self) -> None:
        world = self.world
        self._at_most("novel_objects", world.objects - 2, f"to leave 2 of {world.objects} objects")
        why = f"to leave one of the {world.agent_locations} agent-locations for testing"
        self._at_most("agent_locations", world.agent_locations - 1, why)
        self._at_most("patients", world.patients, "which is all that an agent has")
        why = f"for {_MAX_ITEMS} training items"
        self._at_most("patients", _MAX_ITEMS // self.agent_locations, why)
        untrained = (world.agent_locations - self.agent_locations) * world.patients
        why = f"half the {untrained} untrained items and no more than the {world.novel_items} novel"
        self._at_most("test_items", min(untrained // 2, world.novel_items), why)

    def _at_most(self, name: str, most: int, why: str) -> None:
        if not 1 <= getattr(self, name) <= most:
            raise SpecError(name, f"1 to {most}, {why}", getattr(self, name))


def draw_splits(
    world: World, seed: int, agent_locations: int, patients: int, test_items: int
) -> dict[str, Tensor]:
    """The items (N, 4) of each split.

    Validation and the familiar test share out the untrained agent-locations' items, with none in
    both. The novel test gives each novel agent in each cell its equal share of patients.
    """
    chance = random.Random(seed)
    objects = chance.sample(range(world.objects), world.objects)
    novel, familiar = objects[: world.novel_objects], objects[world.novel_objects :]
    places = list(itertools.product(familiar, range(world.cells)))
    chance.shuffle(places)
    trained, untrained = places[:agent_locations], places[agent_locations:]

    # The tests are drawn first, so that they do not change with the number of patients.
    novel_places = list(itertools.product(novel, range(world.cells)))
    each, extra = divmod(test_items, len(novel_places))
    if extra:  # or else the first objects would get all of the remainder
        chance.shuffle(novel_places)
    options = range(world.familiar_objects * world.neighbours)
    novel_rows = [
        (*place, option)
        for i, place in enumerate(novel_places)
        for option in chance.sample(options, each + (i < extra))
    ]
    held_rows = [
        (*untrained[index // world.patients], index % world.patients)
        for index in chance.sample(range(len(untrained) * world.patients), 2 * test_items)
    ]
    options = range(world.patients)
    train_rows = [(*at, option) for at in trained for option in chance.sample(options, patients)]
    rows = (train_rows, held_rows[:test_items], held_rows[test_items:], novel_rows)
    return {
        split: _with_patients(world, familiar, torch.tensor(part))
        for split, part in zip(SPLITS, rows, strict=True)
    }


def _with_patients(world: World, familiar: Sequence[int], rows: Tensor) -> Tensor:
    """Rows of an agent, its cell and the number of one of its possible patients, as items."""
    agent, cell, option = rows.unbind(1)
    pool = torch.tensor(familiar)
    rank = torch.full((world.objects,), len(pool)).index_put((pool,), torch.arange(len(pool)))
    other, neighbour = option // world.neighbours, option % world.neighbours
    patient = pool[other + (other >= rank[agent])]
    side = world.grid_size
    row, column, shift = cell // side, cell % side, 1 + neighbour % (side - 1)
    along_row, along_column = row * side + (column + shift) % side, (cell + shift * side) % side**2
    return torch.stack(
        [agent, cell, patient, along_row.where(neighbour < side - 1, along_column)], 1
    )


def trained_swapped(world: World, items: Tensor, trained: Tensor) -> Tensor:
    """(N,) bool: whether an item's display was trained, with its patient as the agent."""
    powers = max(world.objects, world.cells) ** torch.arange(4, device=items.device)
    return torch.isin((items.roll(2, 1) * powers).sum(1), (trained * powers).sum(1))
