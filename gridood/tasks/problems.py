"""Problems in memory, as a batch or as a whole file, and the splits that name sets of them."""

import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

UNIFORM = "uniform"
_ROWS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Split:
    """A named set of problems. `k` numbers the test regions of one kind.

    The name is the kind, followed by the foil policy unless that is uniform: "scale/near".
    """

    name: str
    k: int | None = None

    @property
    def kind(self) -> str:
        return self.name.partition("/")[0]

    @property
    def foils(self) -> str:
        return self.name.partition("/")[2] or UNIFORM


TRAIN = Split("train")
VALIDATION = Split("validation")
CONFOUNDER, MARKED = -1, 1


@dataclass(frozen=True)
class Problems:
    """A batch of multiple-choice problems. Points are int64, or float64 from a file of floats."""

    context: Tensor  # (N, T, D)
    choices: Tensor  # (N, C, D)
    correct: Tensor  # (N,) indices into choices
    operation: Tensor | None = None  # (N,) indices into Task.operations
    # Where a value x is a distribution: the probabilities of x - 1, x and x + 1.
    context_spread: Tensor | None = None  # (N, T, D, 3)
    choice_spread: Tensor | None = None  # (N, C, D, 3)
    # What each attribute is, for scoring alone: CONFOUNDER, MARKED or else 0.
    marks: Tensor | None = None  # (N, D)

    @classmethod
    def unsolved(cls, context: Tensor, choices: Tensor, operation: Tensor | None) -> "Problems":
        """Problems whose answers are not known. Their `correct` means nothing."""
        return cls(context, choices, context.new_zeros(len(context), dtype=torch.int64), operation)

    @property
    def answers(self) -> Tensor:
        """(N, D)."""
        return self.choices.take_along_dim(self.correct[:, None, None], dim=1)[:, 0]

    @property
    def terms(self) -> Tensor:
        """(N, T + 1, D): the context, and then the answer."""
        return torch.cat((self.context, self.answers[:, None]), dim=1)

    @property
    def members(self) -> dict[str, Tensor]:
        """The tensors that it has, by name."""
        return {name: part for name, part in vars(self).items() if part is not None}

    def map(self, change: Callable[[Tensor], Tensor]) -> "Problems":
        """The problems that result from this change to each of its tensors."""
        return Problems(**{name: change(part) for name, part in self.members.items()})

    def take(self, rows: Tensor | slice) -> "Problems":
        """These rows. A slice gives views, and indices give copies on the indices' device."""
        if isinstance(rows, slice):
            return self.map(lambda part: part[rows])
        return self.map(lambda part: part[rows.to(part.device)].to(rows.device))

    def reordered(self, order: Tensor) -> "Problems":
        """The same problems, with their choices in this order (N, C)."""
        if (spread := self.choice_spread) is not None:
            spread = spread.take_along_dim(order[..., None, None], 1)
        return replace(
            self,
            choices=self.choices.take_along_dim(order[..., None], dim=1),
            correct=(order == self.correct[:, None]).int().argmax(-1),
            choice_spread=spread,
        )


@dataclass(frozen=True)
class StoredProblems:
    """The problems of a file, as CPU tensors.

    The coordinates share one dtype, which is an integer one if all are whole. It may be narrow, so
    widen each batch that is taken.
    """

    context: Tensor  # (N, T, D)
    answers: Tensor  # (N, D)
    choices: Tensor | None = None  # (N, C, D)
    correct: Tensor | None = None  # (N,) int64 indices into choices
    operation: Tensor | None = None  # (N,) int64 indices into Task.operations
    rows: Tensor | None = None  # (N,) each problem's row in a spreadsheet
    marks: Tensor | None = None  # (N, D), as in Problems

    @classmethod
    def of(cls, problems: Problems) -> "StoredProblems":
        given = problems.context, problems.answers, problems.choices, problems.correct
        operation = None if problems.operation is None else problems.operation.cpu()
        context, answers, choices, correct = (part.cpu() for part in given)
        return cls(context, answers, choices, correct, operation)

    def __len__(self) -> int:
        return len(self.context)

    @property
    def dimensions(self) -> int:
        return self.context.shape[-1]

    @property
    def ends(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The least and the greatest coordinate on each axis, of any point."""
        offered = self.answers if self.choices is None else self.choices
        ends = [
            end
            for part in (self.context, offered)
            for block in blocks_of(part)
            for end in block.reshape(-1, self.dimensions).aminmax(dim=0)
        ]
        low, high = torch.stack(ends).aminmax(dim=0)
        return tuple(low.tolist()), tuple(high.tolist())

    def place(self, index: int) -> str:
        """The problem's row: as a spreadsheet numbers it, or in an array from 0."""
        return f"row {index if self.rows is None else int(self.rows[index])}"


def term_names(context_length: int) -> list[str]:
    """The letters of the context's points and then the answer's. After z come aa, ab and so on."""
    letters = string.ascii_lowercase
    return [*letters, *(a + b for a in letters for b in letters)][: context_length + 1]


def axis_names(dimensions: int) -> list[str]:
    """x, y and z, or numbers from 1 where there are more axes."""
    return list("xyz"[:dimensions] if dimensions <= 3 else map(str, range(1, dimensions + 1)))


def blocks_of(values: Tensor) -> Iterator[Tensor]:
    """Views of a few rows, which are small enough to copy."""
    return iter(values.split(_ROWS_AT_ONCE))
