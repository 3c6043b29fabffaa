"""`--warp auto`: a warp for each operation, from training and validation problems alone."""

import torch
from torch import Tensor

from gridood.codes.warps import WARPS, Warp
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.problems import TRAIN, VALIDATION, Problems
from gridood.tasks.task import Task

_PROBLEMS = 4096
# Errors below this part of the answers' spread are rounding, and the first such warp wins.
_EXACT = 1e-9


def choose_warps(task: Task, spec: RelationsSpec) -> tuple[str, ...]:
    """Under each, the answer is nearest to an affine function of the context.

    That is when a relation holds on every band's torus. The fitted functions are then discarded.
    """
    names = [name for name in WARPS if name != "log-polar" or task.dimensions == 2]
    train, validation = (
        task.problems(split, torch.arange(min(count, _PROBLEMS)))
        for split, count in ((TRAIN, spec.train_problems), (VALIDATION, spec.validation_problems))
    )
    return tuple(
        min(names, key=lambda name: _affine_error(WARPS[name], train, validation, operation))
        for operation in range(len(task.operations) or 1)
    )


def _affine_error(warp: Warp, train: Problems, validation: Problems, operation: int) -> float:
    """The validation error of the least-squares fit, as a part of the answers' spread."""
    inputs, answers = _warped(warp, train, operation)
    held_out, wanted = _warped(warp, validation, operation)
    if len(inputs) <= inputs.shape[1] or not len(held_out):
        return torch.inf
    errors = held_out @ (torch.linalg.pinv(inputs) @ answers) - wanted
    error = errors.abs().mean() / (answers - answers.mean(0)).abs().mean()
    return max(_EXACT, error.nan_to_num(torch.inf).item())


def _warped(warp: Warp, problems: Problems, operation: int) -> tuple[Tensor, Tensor]:
    """The operation's finite contexts with a column of ones (n, T * D + 1), and their answers."""
    points = torch.cat((problems.context, problems.answers[:, None]), dim=1)
    if problems.operation is not None:
        points = points[problems.operation == operation]
    coordinates = warp.forward(points.double())
    coordinates = coordinates[coordinates.isfinite().all((1, 2))]
    inputs = torch.nn.functional.pad(coordinates[:, :-1].flatten(1), (0, 1), value=1)
    return inputs, coordinates[:, -1]
