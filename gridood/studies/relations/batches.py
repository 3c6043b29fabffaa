"""The training batches, which follow from the seed and the step alone."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gridood._runtime.devices import problems_at_once
from gridood.profiling import phase
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.problems import TRAIN, Problems
from gridood.tasks.rng import indices_of_steps
from gridood.tasks.task import Task

# The size of the largest int64 tensor in the making of a block. A CPU wants it to stay in cache.
_NUMBERS_PER_BLOCK = {"cpu": 2**17, "cuda": 2**21}
_BLOCKS_KEPT = 2


def problems_per_block(task: Task, device: torch.device) -> int:
    """How many problems of the training region to make together.

    Making them takes over a hundred ops, however few they are.
    """
    # A product is factored by trying every number up to its root.
    divisors = math.isqrt(task.region_size) if "multiply" in task.operations else 0
    numbers = task.dimensions * (max(task.choices, task.context_length) + divisors)
    return max(problems_at_once(device, task.choices), _NUMBERS_PER_BLOCK[device.type] // numbers)


def batches(
    task: Task, spec: RelationsSpec, device: torch.device, first: int = 0
) -> Iterator[Problems]:
    """The batch of each step from `first` on."""
    size = spec.batch_size
    for steps, problems in _blocks(task, spec, device, first):
        for place in range(len(steps)):
            yield problems.take(slice(place * size, (place + 1) * size))


class BatchTable:
    """The batches and learning rates of many steps, from which a CUDA graph takes its own.

    A row of the table holds all that one step needs, so that one op fetches it. `problems` and
    `rate` are views of the fetched row, and keep their addresses.
    """

    def __init__(
        self,
        task: Task,
        spec: RelationsSpec,
        device: torch.device,
        first: int,
        learning_rate: Callable[[int], float],
    ) -> None:
        self._blocks = _blocks(task, spec, device, first)
        self._learning_rate = learning_rate
        columns = self._next_columns()
        self._table = _as_bytes(columns)  # (steps, bytes)
        self._rows_left = len(self._table)
        self._counter = torch.zeros(1, dtype=torch.int64, device=device)
        self._row = self._table[:1].clone()

        parts = self._row[0].split([column[0].nbytes for column in columns.values()])
        views = {
            name: part.view(column.dtype).view(column.shape[1:])
            for (name, column), part in zip(columns.items(), parts, strict=True)
        }
        self.rate = views.pop("rate")
        self.problems = Problems(**views)

    def refill(self) -> None:
        """Call on the host before each `fetch`. It makes the next block when the last is spent."""
        if not self._rows_left:
            block = _as_bytes(self._next_columns())
            self._table[: len(block)] = block
            self._counter.zero_()
            self._rows_left = len(block)
        self._rows_left -= 1

    def fetch(self) -> None:
        """Move `problems` and `rate` on to the next step's. A graph can capture this."""
        torch.index_select(self._table, 0, self._counter, out=self._row)
        self._counter.add_(1)

    def _next_columns(self) -> dict[str, Tensor]:
        """Each (steps, ...). The widest types come first, which keeps all aligned in a row."""
        steps, problems = next(self._blocks)
        rates = torch.tensor(list(map(self._learning_rate, steps)), dtype=torch.float32)
        columns = {name: v.unflatten(0, (len(steps), -1)) for name, v in problems.members.items()}
        columns["rate"] = rates.to(problems.correct.device, non_blocking=True)
        return dict(sorted(columns.items(), key=lambda column: -column[1].itemsize))


def _as_bytes(columns: dict[str, Tensor]) -> Tensor:
    rows = [c.flatten().contiguous().view(torch.uint8).view(len(c), -1) for c in columns.values()]
    return torch.cat(rows, dim=1)


def _blocks(
    task: Task, spec: RelationsSpec, device: torch.device, first: int
) -> Iterator[tuple[range, Problems]]:
    """Runs of consecutive steps, each with its batches end to end."""
    block = problems_per_block(task, device)
    together, kept = max(1, block // spec.batch_size), None
    # A small training set is made once, and not in every epoch.
    if spec.train_problems <= min(_BLOCKS_KEPT * block, (spec.steps - first) * spec.batch_size):
        with phase("generate"):
            kept = task.problems(TRAIN, torch.arange(spec.train_problems, device=device))
    for start in range(first, spec.steps, together):
        steps = range(start, min(start + together, spec.steps))
        with phase("generate"):
            indices = indices_of_steps(
                spec.seed, steps, spec.batch_size, spec.train_problems, device
            ).flatten()
            problems = task.problems(TRAIN, indices) if kept is None else kept.take(indices)
        yield steps, problems
