"""What a run's code and task must do for its scores to mean anything.

A code with gaps must cover the problems. A part from outside gridood is tried before training.
"""

import copy
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from gridood.codes import Code
from gridood.errors import DataError, DataWarning, SpecError
from gridood.runs.spec import Spec
from gridood.studies.relations.batches import problems_per_block
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.problems import TRAIN, VALIDATION, Problems, Split
from gridood.tasks.rng import hash_rows
from gridood.tasks.task import Task

_PROBLEMS_PER_CHUNK, _GENERATED_PROBLEMS_CHECKED = 4096, 8192
_CPU = torch.device("cpu")
_MADE_TWICE, _SOUGHT, _POINTS = 16, 512, 64
# Problems that are drawn independently meet now and then by chance, which moves a score little.
_MANY_REPEATS = 0.05


def check_coverage(spec: Spec[Any], task: Task) -> None:
    """Before training: refuse problems that must be covered, and name the regions left out."""
    code = spec.parts.code.on_meta_device
    if not code.has_gaps:
        return
    needed = {TRAIN: spec.train_problems, VALIDATION: spec.validation_problems}
    needed = {split: count for split, count in needed.items() if split.name not in task.lost}
    if not spec.data:
        needed = {split: min(n, _GENERATED_PROBLEMS_CHECKED) for split, n in needed.items()}
        if gap := _first_gap(code, task.training_locations(_CPU)):
            raise DataError(
                f"in the training region, {gap}. "
                "Change --region-size, --table-unit or --table-reach"
            )
    # A test split without a number is a file of the user's, which is never left out.
    named = (split for split in task.test_splits if split.k is None)
    needed |= {split: task.problem_count(split, spec.test_problems) for split in named}
    for split, count in needed.items():
        if gap := _first_gap(code, _points_of(task, split, count)):
            source = spec.data if spec.data and split in (TRAIN, VALIDATION) else split.name
            raise DataError(f"in the problems of {source}, {gap}")
    if left_out := regions_left_out(spec, task):
        message = f"{left_out_text(left_out)}; --regions, --shift and --scale place the regions"
        warnings.warn(message, DataWarning, stacklevel=2)


def regions_left_out(spec: Spec[Any], task: Task) -> dict[str, list[int]]:
    """By the name of a test split: the regions in which the code lacks any point, foils too."""
    code, found = spec.parts.code.on_meta_device, dict[str, list[int]]()
    if not code.has_gaps:
        return found
    for split in task.test_splits:
        points = _points_of(task, split, task.problem_count(split, spec.test_problems))
        if split.k is not None and not all(code.covers(chunk).all() for chunk in points):
            found.setdefault(split.name, []).append(split.k)
    return found


def left_out_text(regions: dict[str, list[int]]) -> str:
    listed = []
    for name, found in regions.items():
        is_run = found[-1] - found[0] + 1 == len(found) > 2
        numbers = f"{found[0]} to {found[-1]}" if is_run else ", ".join(map(str, found))
        listed.append(f"{name} {numbers}")
    return f"the code does not cover {' or '.join(listed)}, which the tests leave out"


def _points_of(task: Task, split: Split, count: int) -> Iterator[Tensor]:
    for indices in torch.arange(count, device=_CPU).split(_PROBLEMS_PER_CHUNK):
        problems = task.problems(split, indices)
        yield torch.cat((problems.context, problems.choices), dim=1).flatten(0, 1)


def _first_gap(code: Code, chunks: Iterable[Tensor]) -> str:
    gaps = (points[~code.covers(points)] for points in chunks)
    return next((code.gap_at(points[0]) for points in gaps if len(points)), "")


@torch.random.fork_rng(devices=[])
def check_repeatable(spec: RelationsSpec, task: Task) -> None:
    """Training makes problems in blocks of any size, and a resumed run makes them again."""
    if "task" not in spec.plugin_parts:
        return
    rebuilt = task if spec.data else spec.parts.task.build()
    for split in (TRAIN, VALIDATION, *(s for s in rebuilt.test_splits if s in task.test_splits)):
        if split.name in task.lost:
            continue
        indices = torch.arange(min(_MADE_TWICE, _count(spec, task, split)), device=_CPU)
        first, fault = task.problems(split, indices), ""
        if not _equal(first, rebuilt.problems(split, indices)):
            fault = "came out differently when they were made again"
        elif not all(
            _equal(first.take(some), task.problems(split, some))
            for some in (indices.flip(0)[::2], indices[-1:])
        ):
            fault = "depend on which others are made with them"
        if fault:
            raise SpecError(
                "task",
                "one whose problems follow from the seed, the split and the index alone, but "
                f"those of {_named(split)} {fault}",
                spec.task,
            )


def check_held_out(spec: RelationsSpec, task: Task, searched: int) -> None:
    """Seek the first problems of validation and of each test among so many training problems."""
    if "task" not in spec.plugin_parts or spec.data:  # A file's repeats are in its notes.
        return
    held_out = (VALIDATION, *spec.parts.task.build().test_splits)
    samples = {
        split: task.problems(split, torch.arange(min(_SOUGHT, _count(spec, task, split))))
        for split in held_out
    }
    # Where the context is a dummy, as in finding the odd one out, the choices are the problem.
    contexts = samples[VALIDATION].context
    with_choices = bool((contexts == contexts[0]).all())
    hashes = [_hashes(problems, with_choices) for problems in samples.values()]
    sought = torch.cat(hashes)
    found = torch.zeros_like(sought, dtype=torch.bool)
    count, block = min(searched, spec.train_problems), problems_per_block(task, _CPU)
    for start in range(0, count, block):
        trained = task.problems(TRAIN, torch.arange(start, min(start + block, count)))
        found |= torch.isin(sought, _hashes(trained, with_choices))
    for split, repeats in zip(samples, found.split(list(map(len, hashes))), strict=True):
        if (share := repeats.double().mean()) >= _MANY_REPEATS:
            raise SpecError(
                "task",
                f"one that is not tested on its training problems, but {share:.0%} of those of "
                f"{_named(split)} are among them",
                spec.task,
            )


@torch.random.fork_rng(devices=[])
def check_fixed(spec: RelationsSpec, code: Code, task: Task) -> None:
    """After `fit`: the cells that are scored or regressed on must be those that training sees."""
    if "code" not in spec.plugin_parts:
        return
    if type(code).fit is not Code.fit and type(code).adopt is Code.adopt:
        expected = "one that defines `adopt` beside `fit`, or else training sees the unfitted cells"
        raise SpecError("code", expected, spec.code)
    if spec.parts.method.selects_bands:
        reason, other = f"method {spec.method} chooses bands before training", "--method none"
    elif not spec.parts.readout.takes_learned_codes:
        reason, other = f"readout {spec.readout} needs fixed cells", "--readout choice"
    else:
        return
    if trained := [name for name, weight in code.named_parameters() if weight.requires_grad]:
        fault = f"training would change its {trained[0]}"
    elif _changes_in_training(code, task):
        fault = "its rates change when it is called in training mode"
    else:
        return
    expected = f"a fixed one, as {reason}, but {fault} (freeze it, or use {other})"
    raise SpecError("code", expected, spec.code)


@torch.no_grad()
def _changes_in_training(code: Code, task: Task) -> bool:
    """As a code with running statistics does, which needs no gradient to learn."""
    probe = copy.deepcopy(code).cpu()
    points = next(task.training_locations(_CPU, _POINTS))
    if not len(points := points[probe.covers(points)]):
        return False

    def rates() -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return probe.eval()(points).clone()

    before = rates()
    probe.train()(points)
    return not torch.allclose(before, rates(), equal_nan=True)


def _count(spec: RelationsSpec, task: Task, split: Split) -> int:
    counts = {TRAIN: spec.train_problems, VALIDATION: spec.validation_problems}
    return counts.get(split) or task.problem_count(split, spec.test_problems)


def _equal(first: Problems, second: Problems) -> bool:
    """Floats may round otherwise in a batch of another size."""
    pairs = zip(vars(first).values(), vars(second).values(), strict=True)
    return all(
        a.shape == b.shape and (torch.allclose(a, b) if a.is_floating_point() else a.equal(b))
        for a, b in pairs
        if a is not None
    )


def _hashes(problems: Problems, with_choices: bool) -> Tensor:
    """A number (N,) for each problem, whatever its foils."""
    given = problems.choices.sort(dim=1).values if with_choices else problems.context
    points = torch.cat((given, problems.answers[:, None]), dim=1).flatten(1).double()
    hashes = hash_rows(0, points.contiguous().view(torch.int64))
    return hashes if problems.operation is None else hashes ^ problems.operation


def _named(split: Split) -> str:
    return split.name if split.k is None else f"{split.name} {split.k}"
