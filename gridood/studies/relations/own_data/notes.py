"""What a reader of a run's scores must know about its files. It is stored with the result."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from gridood.studies.relations.own_data.file_foils import FileRows, fingerprints, sample_of
from gridood.studies.relations.own_data.loading import FileTask, TestedOnFiles, WithoutItsFile
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.problems import TRAIN, Problems, Split, blocks_of
from gridood.tasks.regions import Box
from gridood.tasks.task import UNSCALED, UNSUITED, Task

_GENERATED_AT_ONCE, _PROBLEMS_TO_PLACE = 2**13, 256
# Of the validation problems: repeats of training ones that are worth a word.
_MANY_REPEATS = 0.05
# Lengths whose ratio passes this are beyond what one band can resolve together.
_UNLIKE = 20


def describe_files(spec: RelationsSpec, task: Task) -> dict[str, Any]:
    """For a result's details: "notes" in words, and the facts of each of its "test_files"."""
    trained = task.kind if isinstance(task, TestedOnFiles) else task
    notes = list(_on_training_file(spec, trained)) if isinstance(trained, FileTask) else []
    if isinstance(trained, WithoutItsFile):
        notes.append(
            f"{trained.why}. Without it, only the test files are scored, and they are not searched "
            "for repeats of training problems"
        )
        notes += on_unfitted_result(spec)
    if (spec.shift or spec.space_size) and not spec.data:
        moved = (s for s in trained.test_splits if s.kind in spec.parts.task.shifted_kinds)
        notes += _on_overlaps(trained, moved, _region_of(trained))
    notes += spec.parts.task.notes()
    facts = {}
    if isinstance(task, TestedOnFiles):
        for split, rows in task.files.items():
            facts[split.name] = found = _facts(spec, trained, rows)
            notes += [f"{split.name}: {note}" for note in _on_test_file(spec, rows, found)]
    return {key: value for key, value in (("notes", notes), ("test_files", facts)) if value}


def on_unfitted_result(spec: RelationsSpec) -> list[str]:
    """For a run on a file that was stored before regions were fitted. It needs no file."""
    part = spec.parts.task
    if not part.data or part.fitted or not part.fits_region:
        return []
    overlap = ", and its scale tests overlap that region" if "scale" in part.build().kinds else ""
    return [
        f"this run was stored by an earlier gridood, which took the training region to be 0 to "
        f"{spec.region_size - 1} wherever the points of {part.data} lie{overlap}. Train it again, "
        "with --overwrite or in a new folder, for tests that lie clear of the data"
    ]


def _on_training_file(spec: RelationsSpec, task: FileTask) -> Iterator[str]:
    name, sample = spec.data, sample_of(task.train.stored)
    if spec.parts.task.fits_region:
        yield from _on_region(spec, task, sample) if task.fitted else _on_unfitted(spec, task)
    if task.train.stored.choices is not None and _differ(task.train, task.validation):
        yield (
            f"{name} seems to be sorted: its last fifth, which validates, is unlike the rest. "
            "Shuffle the file, or the validation score and the choice of weights may mislead"
        )
    if (share := _repeated(spec, task, task.validation, task.box)) >= _MANY_REPEATS:
        yield f"{name}: {_percent(share)} of the validation problems repeat a training problem"
    for part, rows in (("training", task.train), ("validation", task.validation)):
        yield from (f"{name}, {part} problems: {note}" for note in _on_foils(rows))


def _on_region(spec: RelationsSpec, task: FileTask, sample: Problems) -> Iterator[str]:
    name, box, kind = spec.data, task.fitted, task.kind
    assert box is not None
    usual_end = spec.declared_defaults()["region_size"] - 1
    if spec.parts.task.region_origin or set(box.high) != {usual_end}:
        yield f"the training region is {box}, where the points of {name} lie"
    if (least := min(filter(None, task.box.spans))) * _UNLIKE < max(task.box.spans):
        yield (
            f"{name}: axis {task.box.spans.index(least) + 1} spans only {least:.4g}, beside a side "
            f"of {box.side:.4g}. A code is equally fine on every axis, so rescale that axis if "
            "it matters"
        )
    points = torch.cat((sample.context, sample.choices), dim=1).flatten(0, 1).double()
    low, high = points.quantile(points.new_tensor([0.02, 0.98]), dim=0)
    if (most := float((high - low).max())) * _UNLIKE / 2 < max(task.box.spans):
        yield f"{name}: most points span only {most:.4g}, so a few outliers decide the region"
    if "ladder" in spec.settings and max(spec.parts.testing.frequencies()) * box.side < 1:
        yield f"no band of this ladder has a whole cycle in {box}; --ladder fit would suit it"

    doubts = kind.doubts(sample)
    if "" in doubts:
        yield f"{name}: {doubts['']}"
    # Unless --scale says otherwise, the scale tests simply start at 2.
    left_out = {s: why for s, why in kind.left_out.items() if why != UNSCALED or spec.scale}
    for (test, reason), splits in itertools.groupby(left_out, lambda s: (s.name, left_out[s])):
        why = doubts.get(test.partition("/")[0], reason) if reason == UNSUITED else reason
        yield f"{_listed(list(splits))} was left out, as {why}"


def _on_unfitted(spec: RelationsSpec, task: FileTask) -> Iterator[str]:
    if min(task.box.low) < 0 or max(task.box.high) >= spec.region_size:
        yield f"the points of {spec.data} lie in {task.box}, outside this run's training region"
    yield from _on_overlaps(task, task.test_splits, task.box)


def _on_overlaps(task: Task, tests: Iterable[Split], box: Box) -> Iterator[str]:
    indices = torch.arange(_PROBLEMS_TO_PLACE)
    inside = (split for split in tests if box.holds(task.problems(split, indices).answers).any())
    for _, splits in itertools.groupby(inside, lambda split: split.name):
        yield f"{_listed(list(splits))} overlaps the training data, so it is no test outside them"


def _region_of(trained: Task) -> Box:
    size, axes = trained.region_size, trained.dimensions
    cube = Box((0,) * axes, (size - 1,) * axes, size)
    return trained.fitted or (trained.box if isinstance(trained, FileTask) else cube)


def _facts(spec: RelationsSpec, trained: Task, rows: FileRows) -> dict[str, Any]:
    """`inside` is the share of problems with a point in the training region."""
    stored, region = rows.stored, _region_of(trained)
    blocks = zip(blocks_of(stored.context), blocks_of(stored.answers[:, None]), strict=True)
    held = torch.cat([region.holds(torch.cat(block, dim=1)) for block in blocks])  # (N, T + 1)
    repeated: float | None = 0.0
    if held.any() and isinstance(trained, WithoutItsFile):
        repeated = None
    elif held.any():
        grain = rows.box if rows.box.floats and not region.floats else region
        repeated = _repeated(spec, trained, rows, grain)
    facts: dict[str, Any] = {"problems": len(rows), "choices": rows.choices, "repeated": repeated}
    if spec.parts.task.fits_region:
        facts |= {"inside": _mean(held.any(1)), "wholly_inside": _mean(held.all(1))}
    return facts


def _on_test_file(spec: RelationsSpec, rows: FileRows, facts: dict[str, Any]) -> Iterator[str]:
    if facts.get("inside"):
        yield (
            f"{_percent(facts['inside'])} of its problems overlap the training region "
            f"({_percent(facts['wholly_inside'])} lie wholly inside), so this is not a score "
            "outside that region"
        )
    if facts["repeated"]:
        yield f"{_percent(facts['repeated'])} of its problems repeat a training problem"
    if rows.choices != spec.choices and spec.parts.readout.can_guess:
        yield f"it has {rows.choices} choices, so chance is {_percent(1 / rows.choices)}"
    yield from _on_foils(rows)


def _on_foils(rows: FileRows) -> Iterator[str]:
    if rows.has_few_answers:
        yield (
            f"there are fewer than {rows.choices} different answers to draw foils from, so they "
            "are uniform over the file's region"
        )
    if rows.commonest_share:
        yield (
            f"{_percent(rows.commonest_share)} have the same answer, which foils cannot hide, "
            "so guessing can beat chance"
        )


def _repeated(spec: RelationsSpec, trained: Task, rows: FileRows, grain: Box) -> float:
    """The share of these problems whose context is that of a training problem."""
    hashes = torch.cat(list(_hashes(rows, grain)))
    distinct, counts = hashes.unique(return_counts=True)
    seen = torch.zeros_like(distinct, dtype=torch.bool)
    for block in _trained_hashes(spec, trained, grain):
        places = torch.searchsorted(distinct, block).clamp(max=len(distinct) - 1)
        seen[places[distinct[places] == block]] = True
    return int(counts[seen].sum()) / len(hashes)


def _hashes(rows: FileRows, grain: Box) -> Iterator[Tensor]:
    context, operation = rows.stored.context, rows.stored.operation
    for block in blocks_of(rows.rows):
        yield fingerprints(context[block], grain, None if operation is None else operation[block])


def _trained_hashes(spec: RelationsSpec, trained: Task, grain: Box) -> Iterator[Tensor]:
    if isinstance(trained, FileTask):
        yield from _hashes(trained.train, grain)
        return
    for start in range(0, spec.train_problems, _GENERATED_AT_ONCE):
        indices = torch.arange(start, min(start + _GENERATED_AT_ONCE, spec.train_problems))
        problems = trained.problems(TRAIN, indices)
        yield fingerprints(problems.context, grain, problems.operation)


def _differ(first: FileRows, second: FileRows) -> bool:
    """Whether a Kolmogorov-Smirnov test finds a large difference in any feature of the problems."""
    a, b = (_features(sample_of(rows.stored, rows.rows)).sort().values for rows in (first, second))
    both = torch.cat((a, b), dim=1)
    below_a, below_b = (
        torch.searchsorted(each, both, right=True) / each.shape[1] for each in (a, b)
    )
    # Chance passes the second bound once in 50,000 features.
    bound = max(0.2, 2.4 * math.sqrt(1 / a.shape[1] + 1 / b.shape[1]))
    return bool((below_a - below_b).abs().max() > bound)


def _features(problems: Problems) -> Tensor:
    """(features, N): the points, the steps between them, those steps' lengths, the operation."""
    points = problems.terms.double()
    steps = points.diff(dim=1)
    columns = [points.flatten(1), steps.flatten(1), steps.norm(dim=-1)]
    if problems.operation is not None:
        columns.append(problems.operation[:, None].double())
    return torch.cat(columns, dim=1).T.contiguous()


def _listed(splits: list[Split]) -> str:
    first, last = splits[0], splits[-1]
    return f"{first.name} {first.k or ''}".rstrip() + (f" to {last.k}" if last != first else "")


def _mean(truths: Tensor) -> float:
    return int(truths.sum()) / len(truths)


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
