"""`gridood.predictions`."""

import os
from typing import TYPE_CHECKING, Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gridood.nn import ties
from gridood.nn.model import Model
from gridood.nn.readout import AnswerReadout
from gridood.runs.loading import ModelOrFolder
from gridood.runs.registry import Plugins
from gridood.studies.relations.insides.maps import axis_names
from gridood.studies.relations.insides.selection import Chunk, Rows, select
from gridood.tasks.problems import Problems, term_names

if TYPE_CHECKING:
    from pandas import DataFrame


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

    own: dict[str, Any] = {"context": context, "choices": choices, "correct": correct}
    own |= {"operation": operation, "rows": rows, "file": file}
    selection = select(run, split, k, device=device, plugins=plugins, **own, **test_settings)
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
