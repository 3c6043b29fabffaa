"""Two objects on a grid, and the splits of all such displays.

An item is a row of four integers: the agent, its cell, the patient, its cell. Objects are numbered
as the pairs of features in lexical order, and cells row by row from the top left.
"""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

AGENT, AGENT_CELL, PATIENT, PATIENT_CELL = range(4)
TRAIN, VALIDATION, FAMILIAR, NOVEL = SPLITS = ("train", "validation", "familiar", "novel")
RELATIONS = ("right", "left", "above", "below")  # where the agent is, seen from the patient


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
