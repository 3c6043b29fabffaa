"""A model's scores, each from one pass over its split in constant memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from gridood._runtime import ranks
from gridood._runtime.devices import problems_at_once
from gridood._runtime.progress import Progress
from gridood._runtime.torch_modes import matmul_precision
from gridood.nn.model import Model
from gridood.runs.results import Score
from gridood.studies.relations.batches import problems_per_block
from gridood.studies.relations.checks import regions_left_out
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.problems import TRAIN, VALIDATION, Problems, Split
from gridood.tasks.task import Task


class Means(NamedTuple):
    """The means of a read-out's metric on one split."""

    overall: float
    measures: dict[str, float]  # of a test: each further measure that its problems allow
    operations: dict[str, float]  # of training or validation, with `by_operation`


@torch.no_grad()
def evaluate(model: Model, split: Split, count: int, *, by_operation: bool = False) -> Means:
    """Score the split's first `count` problems. Leaves the model in eval mode.

    Ranks that share a run each take a part of the problems.
    """
    is_test = split not in (TRAIN, VALIDATION)
    measures = model.readout.further_measures if is_test else ()
    operations = model.task.operations if by_operation and not is_test else ()
    names = (*measures, *operations)
    # The overall sum, and then a sum and a count for each name.
    sums = torch.zeros(1 + 2 * len(names), dtype=torch.float64, device=model.device)
    overall, by_name = sums[0], dict(zip(names, sums[1:].view(len(names), 2), strict=True))
    for problems in _chunks(model, split, count):
        found = dict(model.breakdown(problems)) if measures else {"": model.measure(problems)}
        values = found.pop("")
        overall += values.sum(dtype=torch.float64)
        for index, name in enumerate(operations):
            assert problems.operation is not None
            found[name] = values.double().masked_fill(problems.operation != index, torch.nan)
        for name, own in found.items():  # NaN leaves a value out.
            by_name[name] += torch.stack((own.double().nansum(), (~own.isnan()).sum()))
    total, *rest = ranks.all_reduce(sums).tolist()
    named = zip(names, rest[::2], rest[1::2], strict=True)
    means = {name: part / seen for name, part, seen in named if seen}
    return Means(total / count, means if measures else {}, means if operations else {})


def score(
    model: Model, spec: RelationsSpec, progress: Progress
) -> tuple[list[Score], dict[str, Any]]:
    """The scores of every split, and for a result's details those of each operation."""
    model.network.embedding.code.train_within(None)
    counts, metric = split_counts(model, model.task, spec), model.readout.metric
    scores, operations = [], {}
    for done, (split, count) in enumerate(counts.items()):
        progress("test", done, len(counts))
        means = evaluate(model, split, count, by_operation=len(model.task.operations) > 1)
        scores.append(Score(split.name, split.k, metric, means.overall))
        for measure, value in means.measures.items():
            scores.append(Score(f"{split.name}/{measure}", split.k, metric, value))
        if means.operations:
            operations[split.name] = means.operations
    progress("test", len(counts), len(counts), "done")
    return scores, {"operations": operations} if operations else {}


def split_counts(model: Model, task: Task, spec: RelationsSpec) -> dict[Split, int]:
    """The splits that the model is scored on, each with its number of problems."""
    extent = model.network.embedding.code.extent
    covered = [s for s in task.test_splits if extent is None or task.extent(s) <= extent]
    left_out = regions_left_out(spec, task)
    covered = [split for split in covered if split.k not in left_out.get(split.name, ())]
    counts = {
        TRAIN: min(spec.train_problems, spec.test_problems),
        VALIDATION: spec.validation_problems,
        **{split: task.problem_count(split, spec.test_problems) for split in covered},
    }
    return {split: count for split, count in counts.items() if split.name not in task.lost}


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
                yield problems.take(slice(row, row + size))
