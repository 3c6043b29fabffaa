"""A model's metric on a split, in constant memory."""

from collections.abc import Iterator

import torch

from gridood._runtime import ranks
from gridood._runtime.devices import problems_at_once
from gridood._runtime.precision import matmul_precision
from gridood.nn.model import Model
from gridood.studies.relations.batches import problems_per_block, rows_of
from gridood.tasks.problems import TRAIN, VALIDATION, Problems, Split


@torch.no_grad()
def evaluate(model: Model, split: Split, count: int) -> float:
    """The mean metric over the split's first `count` problems. Leaves the model in eval mode.

    Ranks that share a run each take a part of the problems.
    """
    total = torch.zeros((), dtype=torch.float64, device=model.device)
    for problems in _chunks(model, split, count):
        total += model.measure(problems).sum(dtype=torch.float64)
    return ranks.all_reduce(total).item() / count


@torch.no_grad()
def evaluate_breakdown(model: Model, split: Split, count: int) -> dict[str, float]:
    """As `evaluate` under "", and the mean of each further measure that the problems allow."""
    if not model.readout.further_measures:
        return {"": evaluate(model, split, count)}
    names = ("", *model.readout.further_measures)
    totals = torch.zeros(len(names), 2, dtype=torch.float64, device=model.device)
    for problems in _chunks(model, split, count):
        for name, values in model.breakdown(problems).items():
            counted = values[~values.isnan()] if name else values
            totals[names.index(name), 0] += counted.sum(dtype=torch.float64)
            totals[names.index(name), 1] += counted.numel()
    found = zip(names, ranks.all_reduce(totals).tolist(), strict=True)
    return {name: total / seen for name, (total, seen) in found if seen}


@torch.no_grad()
def evaluate_operations(model: Model, split: Split, count: int) -> dict[str, float]:
    """As `evaluate`, for each of the task's operations that is among the problems."""
    names = model.task.operations
    numbers = torch.arange(len(names), device=model.device)
    totals = torch.zeros(2, len(names), dtype=torch.float64, device=model.device)
    for problems in _chunks(model, split, count):
        assert problems.operation is not None
        values = model.measure(problems)
        own = problems.operation[:, None] == numbers  # (N, operations)
        totals += torch.stack((own * values[:, None].double(), own.double())).sum(1)
    found = zip(names, *ranks.all_reduce(totals).tolist(), strict=True)
    return {name: total / seen for name, total, seen in found if seen}


def _chunks(model: Model, split: Split, count: int) -> Iterator[Problems]:
    """This rank's problems, with the model in eval mode and at full precision."""
    model.eval()
    chunk, own = problems_at_once(model.device, model.task.choices), ranks.share(count)
    # Large products can take far more memory to make than those of the training region.
    is_costly = "multiply" in model.task.operations and split not in (TRAIN, VALIDATION)
    block = chunk if is_costly else problems_per_block(model.task, model.device)
    with matmul_precision("float32"):
        for start in range(own.start, own.stop, block):
            indices = torch.arange(start, min(start + block, own.stop), device=model.device)
            problems = model.task.problems(split, indices)
            # A test file may have more choices than the task.
            size = min(chunk, problems_at_once(model.device, problems.choices.shape[1]))
            for row in range(0, len(indices), size):
                yield rows_of(problems, slice(row, row + size))
