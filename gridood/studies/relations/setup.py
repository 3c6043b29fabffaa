"""All that comes before the first step: choose the bands and warps, and build the model on them."""

from collections.abc import Callable

import torch
from torch import Tensor

from gridood._runtime.progress import Progress
from gridood.codes import Code
from gridood.codes.warps import WARPS, Warp
from gridood.errors import SpecError
from gridood.nn.model import Model
from gridood.profiling import phase
from gridood.studies.relations.bands import BandChoice, locations_for
from gridood.studies.relations.checks import check_fixed
from gridood.studies.relations.codes import CODE_STAGE, CodeLearner
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.problems import TRAIN, VALIDATION, Problems
from gridood.tasks.task import Task

_PROBLEMS_TO_PREPARE, _PROBLEMS_TO_CHOOSE_WARPS = 4096, 4096
# Errors below this part of the answers' spread are rounding, and the first such warp wins.
_EXACT = 1e-9


def untrained_model(
    spec: RelationsSpec,
    task: Task,
    device: torch.device,
    progress: Progress,
    choice: BandChoice | None = None,
    learn: Callable[[Code, CodeLearner], None] | None = None,
) -> tuple[Model, BandChoice]:
    """A resumed run passes the `choice` that it made before, and so skips band selection.

    If the code must first be learned, `learn` may do that in its own way, or restore it.
    """
    parts = spec.parts
    code = parts.code.build(None).to(device)
    if learner := parts.code.learner(code):
        with phase(CODE_STAGE):
            if learn is None:
                learner.learn(progress, lambda: None)
            else:
                learn(code, learner)
    with phase("choose bands"):
        code.fit(locations_for(code, task))
        check_fixed(spec, code, task)
        choice = choice or parts.method.choose_bands(code, task, progress)
    # Built on the CPU and then moved, so that a seed gives the same first weights everywhere.
    model = spec.build_model(choice.bands).to(device)
    model.task, network = task, model.network
    network.embedding.code.adopt(code)
    parts.method.prepare(network.attention, choice)
    if network.warps is not None and spec.warp == "auto":
        network.warps.names = choose_warps(task, spec)
        named = zip(task.operations or (spec.task,), network.warps.names, strict=True)
        progress("warp", 1, 1, ", ".join(f"{operation}: {warp}" for operation, warp in named))
    parts.readout.prepare(model.readout.innermost, choice, code, task, progress)
    embedding = network.embedding
    embedding.code.train_within(None if parts.task.region_origin else spec.region_size)
    if spec.standardize:
        with phase("standardize"):
            embedding.standardize(locations_for(embedding.code, task))
        if not embedding.deviation > 0:
            if "ladder" not in vars(parts.code):
                raise SpecError("code", "one that varies over the training region", spec.code)
            raise SpecError("ladder", "fit, as this code is constant over the region", spec.ladder)
    network.attention.prepare(embedding, locations_for(embedding.code, task))
    model.readout.prepare(network, task, min(spec.train_problems, _PROBLEMS_TO_PREPARE))
    return model, choice


def choose_warps(task: Task, spec: RelationsSpec) -> tuple[str, ...]:
    """`--warp auto`: a warp for each operation, from training and validation problems alone.

    It is the one under which the answer is nearest to an affine function of the context, since a
    relation then holds on every band's torus. The fitted functions are discarded.
    """
    names = [name for name in WARPS if name != "log-polar" or task.dimensions == 2]
    train, validation = (
        task.problems(split, torch.arange(min(count, _PROBLEMS_TO_CHOOSE_WARPS)))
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
    points = problems.terms
    if problems.operation is not None:
        points = points[problems.operation == operation]
    coordinates = warp.forward(points.double())
    coordinates = coordinates[coordinates.isfinite().all((1, 2))]
    inputs = torch.nn.functional.pad(coordinates[:, :-1].flatten(1), (0, 1), value=1)
    return inputs, coordinates[:, -1]
