"""The training batches, which follow from the seed and the step alone."""

from collections.abc import Iterator

import torch

from gridood.profiling import phase
from gridood.tasks.counter import batch_indices
from gridood.tasks.task import TRAIN, Problems, Task
from gridood.training.devices import problems_at_once
from gridood.training.spec import RunSpec


def batches(task: Task, spec: RunSpec, device: torch.device, first: int = 0) -> Iterator[Problems]:
    """The batch of each step from `first` on.

    Making problems takes hundreds of small ops, so several steps' worth are made together.
    """
    size = spec.batch_size
    together = max(1, problems_at_once(device, task.choices) // size)
    for start in range(first, spec.steps, together):
        steps = range(start, min(start + together, spec.steps))
        with phase("generate"):
            indices = [
                batch_indices(spec.seed, s, size, spec.train_problems, device) for s in steps
            ]
            problems = task.problems(TRAIN, torch.cat(indices))
        for place in range(len(steps)):
            yield rows_of(problems, slice(place * size, (place + 1) * size))


def rows_of(problems: Problems, rows: slice) -> Problems:
    parts = vars(problems).items()
    return Problems(**{name: values[rows] for name, values in parts if values is not None})
