"""The table from which a graph takes its batches gives those of the plain loop."""

from dataclasses import replace

import pytest
import torch

import gridood
from gridood.studies.relations.batches import BatchTable, batches, problems_per_block
from gridood.tasks.analogy import Analogy
from gridood.tasks.problems import TRAIN
from gridood.tasks.rng import indices_of_steps

CPU, GPU = torch.device("cpu"), torch.device("cuda")


class HalfPrecisionPoints(Analogy):
    def problems(self, split, indices):
        made = super().problems(split, indices)
        return replace(made, context=made.context.half())


@pytest.mark.parametrize("first", [0, 7])
@pytest.mark.parametrize("size", [1, 191, 600])  # 585, 3 and 1 steps to a block
@pytest.mark.parametrize("name", ["analogy", "arithmetic", "rotation", "half"])
def test_each_step_gets_its_own_batch_and_rate(name, size, first):
    spec = gridood.spec("analogy", steps=14, batch_size=size, train_problems=4 * size + 1, seed=3)
    task = HalfPrecisionPoints(3) if name == "half" else spec.replace(task=name).parts.task.build()
    table = BatchTable(task, spec, CPU, first, lambda step: 0.1 / (1 + step))
    addresses = table.problems.choices.data_ptr(), table.rate.data_ptr()
    for step, plain in zip(range(first, 14), batches(task, spec, CPU, first), strict=True):
        table.refill()
        table.fetch()
        alone = task.problems(
            TRAIN, indices_of_steps(3, range(step, step + 1), size, spec.train_problems, CPU)[0]
        )
        for found in (plain, table.problems):
            torch.testing.assert_close(vars(found), vars(alone), rtol=0, atol=0)
        assert table.rate == torch.tensor(0.1 / (1 + step))
    assert addresses == (table.problems.choices.data_ptr(), table.rate.data_ptr())


def test_a_gpu_makes_fewer_problems_at_once_where_each_takes_more_memory():
    def block(task, **settings):
        return problems_per_block(gridood.spec(task, **settings).parts.task.build(), GPU)

    assert block("analogy") == 2**21 // (2 * 7)
    assert block("analogy", choices=256, dimensions=8) == 2**21 // (8 * 256)
    assert block("arithmetic", region_size=10_000) == 2**21 // (2 * (7 + 100))
