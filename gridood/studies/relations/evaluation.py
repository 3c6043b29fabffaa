"""A model's metric on a split, in constant memory."""

import torch

from gridood._runtime import ranks
from gridood._runtime.devices import problems_at_once
from gridood._runtime.precision import matmul_precision
from gridood.nn.model import Model
from gridood.studies.relations.batches import problems_per_block, rows_of
from gridood.tasks.task import TRAIN, VALIDATION, Split


@torch.no_grad()
def evaluate(model: Model, split: Split, count: int) -> float:
    """The mean metric over the split's first `count` problems. Leaves the model in eval mode.

    Ranks that share a run each take a part of the problems.
    """
    model.eval()
    chunk, own = problems_at_once(model.device, model.task.choices), ranks.share(count)
    # Test problems can take far more memory to make, and they are made only once.
    block = problems_per_block(model.task, model.device) if split in (TRAIN, VALIDATION) else chunk
    total = torch.zeros((), dtype=torch.float64, device=model.device)
    with matmul_precision("float32"):
        for start in range(own.start, own.stop, block):
            indices = torch.arange(start, min(start + block, own.stop), device=model.device)
            problems = model.task.problems(split, indices)
            for row in range(0, len(indices), chunk):
                part = rows_of(problems, slice(row, row + chunk))
                total += model.measure(part).sum(dtype=torch.float64)
    return ranks.all_reduce(total).item() / count
