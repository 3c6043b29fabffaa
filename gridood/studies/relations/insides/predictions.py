"""`gridood.predictions`, and which problems it takes: a split of the run, a file, or arrays."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gridood._runtime.devices import problems_at_once
from gridood._runtime.torch_modes import matmul_precision, torch_defaults
from gridood.errors import DataError, RunError, SpecError
from gridood.nn import ties
from gridood.nn.model import Model
from gridood.nn.readout import AnswerReadout
from gridood.runs.api import with_test_settings
from gridood.runs.loading import ModelOrFolder, OpenedRun, open_run
from gridood.runs.registry import Plugins
from gridood.studies.relations.evaluation import split_counts
from gridood.studies.relations.spec import RelationsSpec
from gridood.studies.relations.study import Relations
from gridood.tasks.problems import VALIDATION, Problems, Split, axis_names, term_names

if TYPE_CHECKING:
    from pandas import DataFrame

Rows = int | Sequence[int] | ArrayLike | None
_OWN = Split("given")


@dataclass(frozen=True)
class Chunk:
    split: Split
    rows: Tensor  # (n,) the problems' indices in the split, on the CPU
    problems: Problems


@dataclass(frozen=True)
class Selection:
    model: Model
    spec: RelationsSpec
    rows: Mapping[Split, Sequence[int]]
    problems: Callable[[Split, Tensor], Problems]
    has_answers: bool = True

    def __len__(self) -> int:
        return sum(map(len, self.rows.values()))

    @contextlib.contextmanager
    def testing(self) -> Iterator[None]:
        """A block in which the model is as it was in the run's tests."""
        model, was_training = self.model, self.model.training
        damage = self.spec.parts.damage.applied_to(model.network.embedding)
        try:
            with torch_defaults(), torch.no_grad(), matmul_precision("float32"), damage:
                model.eval()
                yield
        finally:
            model.train(was_training)

    def chunks(self) -> Iterator[Chunk]:
        device = self.model.device
        for split, rows in self.rows.items():
            # A file or an array may have more choices than the run was trained on.
            first = self.problems(split, torch.tensor(rows[:1], device=device))
            size = max(1, problems_at_once(device, first.choices.shape[1]))
            for start in range(0, len(rows), size):
                part = torch.tensor(rows[start : start + size], device="cpu")
                yield Chunk(split, part, self.problems(split, part.to(device)))


def open_relations_run(
    run: ModelOrFolder, device: str | torch.device | None, plugins: Plugins
) -> OpenedRun:
    opened = open_run(run, device, plugins)
    if not isinstance(opened.spec, RelationsSpec):
        raise RunError(
            f"task {opened.spec.task} has no cells or choices to look at; "
            "gridood.inspect shows what its runs have"
        )
    return opened


def select(
    run: ModelOrFolder,
    split: str | None = None,
    k: int | None = None,
    *,
    rows: Rows = None,
    file: str | os.PathLike[str] | None = None,
    context: Tensor | ArrayLike | None = None,
    choices: Tensor | ArrayLike | None = None,
    correct: Tensor | ArrayLike | None = None,
    operation: str | None = None,
    device: str | torch.device | None = None,
    plugins: Plugins = (),
    **test_settings: Any,
) -> Selection:
    """The arguments are those of `gridood.predictions`."""
    of_arrays = any(given is not None for given in (context, choices, correct, operation))
    if [of_arrays, file is not None, split is not None or k is not None].count(True) > 1:
        raise TypeError("expected just one of: a split, a file, or context and choices")
    if of_arrays and (context is None or choices is None):
        raise TypeError("correct and operation describe arrays: expected context and choices")
    opened = open_relations_run(run, device, plugins)
    model: Model = opened.require_model()
    if file is not None:
        if "test_data" in test_settings:
            raise TypeError("expected file or test_data, not both")
        test_settings["test_data"] = [file]
    spec: Any = with_test_settings(opened.spec, test_settings)
    spec.warn_of_unused(stacklevel=3)
    if context is not None and choices is not None:
        own = _own_problems(model, context, choices, correct, operation)
        picked = {_OWN: _rows(rows, len(own.correct))}
        return Selection(model, spec, picked, lambda _, at: own.take(at), correct is not None)

    every, gone = every_split(model, spec)
    if split is None:
        split = VALIDATION.name if file is None else spec.parts.task.test_names[0]
    if split in gone:
        raise DataError(gone[split])
    wanted = _named(list(every.rows), split, k)
    return replace(every, rows={s: _rows(rows, len(every.rows[s])) for s in wanted})


def every_split(model: Model, spec: Any) -> tuple[Selection, Mapping[str, str]]:
    """All that a run is scored on, and a message for each split whose file has moved or changed."""
    spec, task = Relations().read_inputs(spec, may_lose=(spec.data, *spec.parts.task.test_data))
    rows = {split: range(count) for split, count in split_counts(model, task, spec).items()}
    return Selection(model, spec, rows, task.problems), task.lost


def _named(splits: list[Split], name: str, k: int | None) -> list[Split]:
    if not (regions := [split for split in splits if split.name == name]):
        names = ", ".join(dict.fromkeys(split.name for split in splits))
        raise SpecError("split", f"one of this run's splits ({names}); a file goes in file=", name)
    if not (found := [split for split in regions if k in (None, split.k)]):
        known = ", ".join(str(split.k) for split in regions)
        raise SpecError("k", f"a region of split {name} ({known})", k)
    return found


def _rows(rows: Rows, count: int) -> Sequence[int]:
    if rows is None:
        return range(count)
    if isinstance(rows, int | np.integer) and rows > 0:
        return range(min(count, int(rows)))
    return _indices("rows", rows, count, "a count from 1, or indices").tolist()


def _indices(name: str, given: Any, count: int, what: str = "indices") -> Tensor:
    indices = np.asarray(given.cpu() if isinstance(given, Tensor) else given)
    expected = f"{what} from 0 to {count - 1}"
    if indices.ndim != 1 or not indices.size or indices.dtype.kind not in "iu":
        found = f"{indices.dtype} of shape {indices.shape}" if indices.ndim else given
        raise SpecError(name, expected, found)
    if (outside := indices[(indices < 0) | (indices >= count)]).size:
        raise SpecError(name, expected, int(outside[0]))
    return torch.from_numpy(indices.astype(np.int64))


def _own_problems(
    model: Model,
    context: Tensor | ArrayLike,
    choices: Tensor | ArrayLike,
    correct: Tensor | ArrayLike | None,
    operation: str | None,
) -> Problems:
    given, offered, place = model.checked(context, choices, operation)
    if not (count := len(given)):
        raise ValueError("context: expected at least one problem")
    right = torch.zeros(count, dtype=torch.int64, device="cpu")
    if correct is not None:
        right = _indices("correct", correct, offered.shape[1])
    if len(right) != count:
        raise SpecError("correct", f"an index for each of the {count} problems", len(right))
    tags = None if place is None else torch.full_like(right, place)
    return Problems(given.cpu(), offered.cpu(), right, tags)


def predictions(
    run: ModelOrFolder,
    split: str | None = None,
    k: int | None = None,
    *,
    rows: Rows = None,
    file: str | os.PathLike[str] | None = None,
    context: Tensor | ArrayLike | None = None,
    choices: Tensor | ArrayLike | None = None,
    correct: Tensor | ArrayLike | None = None,
    operation: str | None = None,
    device: str | torch.device | None = None,
    plugins: Plugins = (),
    **test_settings: Any,
) -> "DataFrame":
    """A table with a row for each problem: its points, the model's choice, and each score.

    The mean of the column `right` is the run's accuracy on that split. Under another metric, such
    as `mse`, that metric has a column too.

    Args:
        run: a model from `gridood.run` or `gridood.load`, or a run's folder.
        split: any that the result has a score for. By default it is "validation".
        k: one of that split's regions. By default, all of them.
        rows: how many of the first problems of each region to take, or their indices. By
            default, all that the run was scored on.
        file: a CSV or .npz file of problems, in place of a split.
        context: your own problems (N, T, D), in place of a split.
        choices: their choices (N, C, D).
        correct: the index of each one's answer (N,). Without it, nothing is marked.
        operation: their operation, such as "add", if the task has several.
        device: where a folder's model is run; auto by default.
        plugins: Python files or modules that register the run's outside parts.
        test_settings: any of the flags for testing, such as `shift=1e9` or `test_noise=0.1`.
    """
    import pandas

    selection = select(
        run,
        split,
        k,
        rows=rows,
        file=file,
        context=context,
        choices=choices,
        correct=correct,
        operation=operation,
        device=device,
        plugins=plugins,
        **test_settings,
    )
    with selection.testing():
        frames = [
            pandas.DataFrame(_columns(selection.model, chunk, selection.has_answers))
            for chunk in selection.chunks()
        ]
    return pandas.concat(frames, ignore_index=True).astype({"k": "Int64"})


def predicted_points(model: Model, problems: Problems) -> Tensor:
    """(N, D): the answer that the model gives, or else the choice that it picks."""
    if isinstance(model.readout, AnswerReadout):
        return model.readout.scores_and_answers(model.network, problems)[1]
    return _points_at(problems.choices, ties.pick(model.scores_of(problems), problems.choices))


def _columns(model: Model, chunk: Chunk, has_answers: bool) -> dict[str, Any]:
    problems, readout = chunk.problems, model.readout
    context, choices, operation = problems.context, problems.choices, problems.operation
    scores = model.scores_of(problems)
    picked, (*terms, last) = ties.pick(scores, choices), term_names(context.shape[1])

    columns: dict[str, Any] = {"split": chunk.split.name, "k": chunk.split.k, "problem": chunk.rows}
    if operation is not None:
        columns["operation"] = [model.task.operations[place] for place in operation.tolist()]
    for name, points in zip(terms, context.unbind(1), strict=True):
        columns |= _by_axis(name, points)
    if has_answers:
        columns |= _by_axis(last, problems.answers) | {"correct": problems.correct}
    columns["chosen"] = picked
    if isinstance(readout, AnswerReadout):
        if problems.context_spread is None:
            answers, confidence = readout.answer(model.network, context, operation)
            columns |= _by_axis("predicted", answers) | {"confidence": confidence}
        else:
            columns |= _by_axis("predicted", predicted_points(model, problems))
    else:
        columns |= _by_axis("predicted", _points_at(choices, picked))
    if has_answers:
        columns["right"] = ties.credit(scores, problems.correct, choices)
        for name, values in model.breakdown(problems).items():
            label = name or ("right" if readout.metric == "accuracy" else readout.metric)
            own = values.double()
            columns |= {label: own} if own.dim() == 1 else _by_axis(label, own)
    exact = scores.to(torch.promote_types(scores.dtype, torch.float32))
    columns |= {f"score_{place}": column for place, column in enumerate(exact.unbind(1))}
    for place, points in enumerate(choices.unbind(1)):
        columns |= _by_axis(f"choice{place}", points)
    return {name: c.cpu().numpy() if isinstance(c, Tensor) else c for name, c in columns.items()}


def _points_at(choices: Tensor, places: Tensor) -> Tensor:
    return choices.take_along_dim(places[:, None, None], dim=1)[:, 0]


def _by_axis(name: str, points: Tensor) -> dict[str, Tensor]:
    axes = axis_names(points.shape[1])
    return {f"{name}_{axis}": column for axis, column in zip(axes, points.unbind(1), strict=True)}
