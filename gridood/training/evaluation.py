"""A model's metric on a split, in constant memory."""

import torch

from gridood import ranks
from gridood.models.model import Model
from gridood.tasks.task import Split
from gridood.training.devices import problems_at_once


@torch.no_grad()
def evaluate(model: Model, split: Split, count: int) -> float:
    """The mean metric over the split's first `count` problems. Leaves the model in eval mode.

    Ranks that share a run each take a part of the problems.
    """
    model.eval()
    chunk, own = problems_at_once(model.device, model.task.choices), ranks.share(count)
    total = torch.zeros((), dtype=torch.float64, device=model.device)
    for start in range(own.start, own.stop, chunk):
        indices = torch.arange(start, min(start + chunk, own.stop), device=model.device)
        total += model.measure(model.task.problems(split, indices)).sum(dtype=torch.float64)
    return ranks.summed(total).item() / count
