"""The model that a run trains and `gridood.load` returns."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from gridood.codes import Code
from gridood.codes.warps import refuse_inexact
from gridood.nn import ties
from gridood.nn.network import Network
from gridood.nn.readout import AnswerReadout, Readout
from gridood.ops.reach import MAX_COORDINATE
from gridood.tasks.problems import Problems
from gridood.tasks.task import Task

_CHOICES_PER_CHUNK, _ANSWERS_PER_CHUNK = 4096, 1024


class Model(nn.Module):
    """A trained model, as `gridood.run` and `gridood.load` return it.

    Call `choose` to pick among choices, or `answer` if it was trained with `--readout exact`.
    In the shapes below, N counts the problems, T the points of a context, C the choices and D the
    axes of a point.

    Attributes:
        task: the task that it was trained on, which can generate more problems.
        network: the code, the method's attention and the reasoner.
        readout: the module that turns the reasoner's states into scores.
    """

    def __init__(self, task: Task, network: Network, readout: Readout) -> None:
        super().__init__()
        self.task = task
        self.network = network
        self.readout = readout

    @property
    def device(self) -> torch.device:
        return self.network.embedding.mean.device

    def forward(self, context: Tensor, choices: Tensor, operation: Tensor | None = None) -> Tensor:
        """Score the choices `(N, C, D)` for each context `(N, T, D)`. The highest score is best.

        The scores `(N, C)` are differentiable. Unlike `choose`, this takes only tensors and does
        not check shapes. `operation` holds each problem's index into `task.operations`.
        """
        self._refuse_negatives(context=context, choices=choices)
        return self.readout(self.network, context, choices, operation)

    def loss(self, problems: Problems) -> Tensor:
        """The mean training loss of a batch, including the method's penalty."""
        loss, penalty = self.readout.loss(self.network, problems), self.network.attention.penalty()
        # Adding a plain zero would cost a GPU a launch.
        return loss + penalty if isinstance(penalty, Tensor) or penalty else loss

    def measure(self, problems: Problems) -> Tensor:
        """The read-out's metric (N,) on each problem, whatever the order of its choices."""
        return self.readout.measure(self.network, _in_own_order(problems))

    def breakdown(self, problems: Problems) -> dict[str, Tensor]:
        """All of the read-out's measures by name. The one that `measure` gives has the name ""."""
        return self.readout.breakdown(self.network, _in_own_order(problems))

    def scores_of(self, problems: Problems) -> Tensor:
        """Like `scores`, but for a batch of `Problems`, whose values may be distributions."""
        order = ties.own_order(problems.choices)
        scores = self.readout.scores(self.network, problems.reordered(order))
        return torch.empty_like(scores).scatter(1, order, scores)

    def scores(self, context: Tensor, choices: Tensor, operation: Tensor | None = None) -> Tensor:
        """Like `forward`, but the order of the choices cannot affect even a score's rounding."""
        if self.network.embedding.code.observation_shape and choices.dim() > 3:
            raise ValueError("scores: only points can be put in order; call the model on views")
        self._refuse_negatives(context=context, choices=choices)
        return self.scores_of(Problems.unsolved(context, choices, operation))

    @torch.no_grad()
    def choose(
        self,
        context: Tensor | ArrayLike,
        choices: Tensor | ArrayLike,
        operation: str | None = None,
        *,
        context_spread: Tensor | ArrayLike | None = None,
        choice_spread: Tensor | ArrayLike | None = None,
    ) -> Tensor:
        """Pick the best choice for each problem.

        Points may be tensors, arrays or nested lists, of integers or floats within ±2³¹. If choices
        tie, the point that wins does not depend on their order. A model of `--code views` also
        takes views in place of points, as RGB images: `(N, T, 24, 24, 3)` and `(N, C, 24, 24, 3)`.

        Args:
            context: the given points of each problem, `(N, T, D)`, such as A, B and C.
            choices: the points to choose among, `(N, C, D)`. There may be any number of them.
            operation: "add" or "multiply" for `arithmetic`. Other tasks of gridood need none.
            context_spread: if each value x is uncertain, the probabilities of x - 1, x and x + 1,
                `(N, T, D, 3)`. This needs the phase-vote read-out.
            choice_spread: the same for the choices, `(N, C, D, 3)`.

        Returns:
            The index of each problem's best choice, `(N,)`, on the context's device.

        Raises:
            ValueError: a shape is wrong, a dtype is too coarse for its points, or the model's task,
                code or warp cannot take a point.
        """
        context = _numbers("context", context)
        if self.network.embedding.code.observation_shape and context.dim() != 3:
            if context_spread is not None or choice_spread is not None:
                raise ValueError("context_spread and choice_spread: only points have a spread")
            return self._choose_observed(context, choices, operation)
        context, choices, operation_index = self.checked(context, choices, operation)
        problems = replace(
            Problems.unsolved(context, choices.to(context.device), _tags(context, operation_index)),
            context_spread=self._spread("context_spread", context_spread, context),
            choice_spread=self._spread("choice_spread", choice_spread, choices),
        )
        chosen = context.new_empty(len(context), dtype=torch.int64)
        chunk = max(1, _CHOICES_PER_CHUNK // choices.shape[1])
        for start in range(0, len(context), chunk):
            rows = torch.arange(start, min(start + chunk, len(context)), device=self.device)
            part = problems.take(rows)
            chosen[start : start + chunk] = ties.pick(self.scores_of(part), part.choices)
        return chosen

    def _choose_observed(
        self, context: Tensor | ArrayLike, choices: Tensor | ArrayLike, operation: str | None
    ) -> Tensor:
        shape, length = self.network.embedding.code.observation_shape, self.task.context_length
        assert shape is not None
        given, offered = _numbers("context", context), _numbers("choices", choices)
        if given.shape[1:] != (length, *shape):
            raise ValueError(
                f"context: expected observations of shape (N, {length}, {str(shape)[1:]} or points "
                f"of shape (N, {length}, {self.task.dimensions}), got {tuple(given.shape)}"
            )
        if offered.shape[2:] != shape or len(offered) != len(given) or not offered.shape[1]:
            raise ValueError(
                f"choices: expected shape ({len(given)}, C, {str(shape)[1:]} with C at least 1, "
                f"got {tuple(offered.shape)}"
            )
        for name, values in (("context", given), ("choices", offered)):
            if not values.isfinite().all():
                raise ValueError(f"{name}: expected finite values, got NaN or infinity")
        operation_index, like = self._operation_index(operation), self.network.embedding.mean
        chosen = given.new_empty(len(given), dtype=torch.int64)
        chunk = max(1, _CHOICES_PER_CHUNK // offered.shape[1])
        for start in range(0, len(given), chunk):
            first, second = (part[start : start + chunk].to(like) for part in (given, offered))
            scores = self.readout(self.network, first, second, _tags(first, operation_index))
            chosen[start : start + chunk] = scores.argmax(1)
        return chosen

    def _spread(self, name: str, given: Tensor | ArrayLike | None, of: Tensor) -> Tensor | None:
        if given is None:
            return None
        if not self.readout.takes_spread:
            raise ValueError(f"{name}: only a model with --readout phase-vote takes distributions")
        spread = _exact_points(name, given).float()
        if spread.shape != (*of.shape, 3):
            raise ValueError(f"{name}: expected shape {(*of.shape, 3)}, got {tuple(spread.shape)}")
        # The benchmark rounds its probabilities to two places.
        if (spread < 0).any() or ((spread.sum(-1) - 1).abs() > 0.02).any():
            raise ValueError(f"{name}: expected three probabilities that sum to 1 for each value")
        return spread

    def checked(
        self, context: Tensor | ArrayLike, choices: Tensor | ArrayLike, operation: str | None
    ) -> tuple[Tensor, Tensor, int | None]:
        """Check `choose`'s arguments, and return them as tensors and an operation's index."""
        context, choices = self._context(context), self._points("choices", choices)
        if context.dtype != choices.dtype:
            context, choices = context.double(), choices.double()
        count, _, dimensions = context.shape
        if choices.dim() != 3 or choices.shape[::2] != (count, dimensions) or not choices.shape[1]:
            raise ValueError(
                f"choices: expected shape ({count}, C, {dimensions}) with C at least 1, "
                f"got {tuple(choices.shape)}"
            )
        operation_index = self._operation_index(operation)
        warp = self._warp(operation_index)
        if isinstance(self.readout, AnswerReadout):
            refuse_inexact(warp, context)
        elif warp == "log" and ((context < 0).any() or (choices < 0).any()):
            raise ValueError("under warp log, context and choices must not be negative")
        extent = self.network.embedding.code.extent
        for name, points in (("context", context), ("choices", choices)):
            if extent is not None and ((points < 0) | (points >= extent)).any():
                raise ValueError(f"{name}: this model's code covers only 0 to {extent - 1}")
        return context, choices, operation_index

    def answer(self, context: Tensor | ArrayLike, operation: str | None = None) -> Tensor:
        """Return the answer `(N, D)` to each context `(N, T, D)`, without being given choices.

        The model needs a read-out that gives coordinates, such as `exact`. The arguments are as
        for `choose`.
        """
        return self.answer_with_confidence(context, operation)[0]

    @torch.no_grad()
    def answer_with_confidence(
        self, context: Tensor | ArrayLike, operation: str | None = None
    ) -> tuple[Tensor, Tensor]:
        """Like `answer`, and also return how well the bands agree on each, `(N,)` from 0 to 1."""
        if not isinstance(self.readout, AnswerReadout):
            raise ValueError(
                "answer: this model can only choose; train one with --readout exact to answer"
            )
        context, operation_index = self._context(context), self._operation_index(operation)
        refuse_inexact(self._warp(operation_index), context)
        if not len(context):
            return context[:, 0], context.new_empty(0, dtype=torch.float32)
        chunks = (chunk.to(self.device) for chunk in context.split(_ANSWERS_PER_CHUNK))
        found = [self.readout.answer(self.network, c, _tags(c, operation_index)) for c in chunks]
        answers, confidence = (
            torch.cat(part).to(context.device) for part in zip(*found, strict=True)
        )
        return answers, confidence

    def _points(self, name: str, given: Tensor | ArrayLike) -> Tensor:
        points = _exact_points(name, given, self.network.embedding.code)
        self._refuse_negatives(**{name: points})
        for kind, part in (("code", self.network.embedding.code), ("read-out", self.readout)):
            if points.is_floating_point() and not part.takes_floats:
                fraction = points[points != points.round()][0].item()
                raise ValueError(
                    f"{name}: this model's {kind} takes only whole numbers, got {fraction}"
                )
        return points

    def _refuse_negatives(self, **named: Tensor) -> None:
        for name, points in named.items():
            if not self.task.takes_negatives and (points < 0).any():
                raise ValueError(
                    f"{name}: this task's values start at 0, got {points.min().item()}"
                )

    def _context(self, given: Tensor | ArrayLike) -> Tensor:
        context = self._points("context", given)
        length, dimensions = self.task.context_length, self.task.dimensions
        if self.task.has_attributes and context.dim() == 3:
            dimensions = max(1, context.shape[2])
        if context.shape[1:] != (length, dimensions):
            width = "attributes" if self.task.has_attributes else dimensions
            raise ValueError(
                f"context: expected shape (N, {length}, {width}), got {tuple(context.shape)}"
            )
        return context

    def _warp(self, operation: int | None) -> str:
        return self.network.warps.names[operation or 0] if self.network.warps else "none"

    def _operation_index(self, operation: str | None) -> int | None:
        known = self.task.operations
        if operation is None and not known:
            return None
        if operation not in known:
            expected = " or ".join(map(repr, known)) or "None for this task"
            raise ValueError(f"operation: expected {expected}, got {operation!r}")
        return known.index(operation)


def _in_own_order(problems: Problems) -> Problems:
    return problems.reordered(ties.own_order(problems.choices))


def _tags(context: Tensor, operation: int | None) -> Tensor | None:
    if operation is None:
        return None
    return context.new_full((len(context),), operation, dtype=torch.int64)


def _numbers(name: str, given: Tensor | ArrayLike) -> Tensor:
    try:
        numbers = given if isinstance(given, Tensor) else torch.from_numpy(_native(given))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name}: expected a rectangular array of numbers, "
            f"got a {type(given).__name__} that is not one"
        ) from error
    if numbers.is_complex() or numbers.dtype == torch.bool:
        raise TypeError(f"{name}: expected integers or floats, got {numbers.dtype}")
    return numbers


def _exact_points(name: str, given: Tensor | ArrayLike, code: Code | None = None) -> Tensor:
    """As int64 if all are whole, and otherwise as float64."""
    points = _numbers(name, given)
    # Compared as floats, where neither the most negative int64 nor a large uint64 wraps.
    reach = points.double().abs().max().item() if points.numel() else 0
    if not reach <= MAX_COORDINATE:
        raise ValueError(f"{name}: expected coordinates within ±2^31, got one of size {reach:.0f}")
    if code is not None:  # Once widened, rounded points would pass for exact ones.
        code._fine_enough(points, name, wait=True)
    if points.is_floating_point() and reach > (exact := 2 / torch.finfo(points.dtype).eps):
        raise ValueError(
            f"{name}: {points.dtype} skips whole numbers past {exact:,.0f}, and a coordinate is of "
            f"size {reach:,.0f}; make the points as integers or float64"
        )
    is_whole = not points.is_floating_point() or bool((points == points.round()).all())
    return points.long() if is_whole else points.double()


def _native(given: ArrayLike) -> np.ndarray:
    """A plain copy: torch takes no reversed, read-only or byte-swapped array."""
    array = np.asarray(given)
    return array.astype(array.dtype.newbyteorder("="), order="C")
