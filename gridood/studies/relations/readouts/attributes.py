"""Problems whose panels have attributes, each of which follows a rule of its own."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gridood.nn import ties
from gridood.nn.network import Network
from gridood.nn.readout import AnswerReadout, Readout
from gridood.tasks.problems import CONFOUNDER, MARKED, Problems, Split
from gridood.tasks.task import Task

EXACT = "exact"


def for_each_attribute(readout: Readout, marked_as: str) -> Readout:
    """A read-out that asks this one about each attribute alone, and adds up its scores."""
    return (_Answering if isinstance(readout, AnswerReadout) else _Choosing)(readout, marked_as)


class _Choosing(Readout):
    """One network serves every attribute, so a problem may have any number of them."""

    def __init__(self, inner: Readout, marked_as: str) -> None:
        super().__init__()
        self.inner, self.marked_as = inner, marked_as
        self.further_measures = marked_as, EXACT
        for trait in ("metric", "higher_is_better", "takes_floats", "takes_spread", "can_guess"):
            setattr(self, trait, getattr(inner, trait))

    @property
    def innermost(self) -> Readout:
        return self.inner

    def prepare(self, network: Network, task: Task, count: int) -> None:
        self.inner.prepare(network, _OneAtATime(task.seed, whole=task), count)

    def forward(
        self, network: Network, context: Tensor, choices: Tensor, operation: Tensor | None
    ) -> Tensor:
        return self.scores(network, Problems.unsolved(context, choices, operation))

    def scores(self, network: Network, problems: Problems) -> Tensor:
        return _by_problem(self.inner.scores(network, _apart(problems)), problems).sum(1)

    def loss(self, network: Network, problems: Problems) -> Tensor:
        return self.inner.loss(network, _apart(problems))

    def measure(self, network: Network, problems: Problems) -> Tensor:
        if self.metric != "accuracy":
            return _by_problem(self.inner.measure(network, _apart(problems)), problems).mean(1)
        return ties.credit(self.scores(network, problems), problems.correct, problems.choices)

    def breakdown(self, network: Network, problems: Problems) -> dict[str, Tensor]:
        if self.metric != "accuracy":
            return super().breakdown(network, problems)
        return self._of_choices(self.scores(network, problems), problems)

    def _of_choices(self, scores: Tensor, problems: Problems) -> dict[str, Tensor]:
        """Beside the accuracy, the share of the best choices that have each attribute right."""
        best = ties.best(scores)[..., None].double()  # (N, C, 1)
        right = (best * (problems.choices == problems.answers[:, None])).sum(1) / best.sum(1)
        accuracy = ties.credit(scores, problems.correct, problems.choices)
        return {"": accuracy, **self._of_marked(right, problems)}

    def _of_marked(self, right: Tensor, problems: Problems) -> dict[str, Tensor]:
        if problems.marks is None:
            return {}
        return {self.marked_as: right.double().masked_fill(problems.marks != MARKED, torch.nan)}


class _Answering(_Choosing, AnswerReadout):
    inner: AnswerReadout

    def answer(
        self, network: Network, context: Tensor, operation: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """A panel's confidence is that of its least certain attribute."""
        count, _, attributes = context.shape
        tags = None if operation is None else operation.repeat_interleave(attributes)
        answers, confidence = self.inner.answer(network, _columns(context), tags)
        return answers.view(count, attributes), confidence.view(count, attributes).amin(1)

    def measure(self, network: Network, problems: Problems) -> Tensor:
        if self.can_guess:
            return super().measure(network, problems)
        return self.breakdown(network, problems)[""]

    def breakdown(self, network: Network, problems: Problems) -> dict[str, Tensor]:
        scores, answers = self.inner.scores_and_answers(network, _apart(problems))
        right = answers.view(problems.answers.shape) == problems.answers
        if problems.marks is not None:  # Nothing can foretell a confounder.
            right |= problems.marks == CONFOUNDER
        if not self.can_guess:
            return {"": right.all(1), **self._of_marked(right, problems)}
        found = self._of_choices(_by_problem(scores, problems).sum(1), problems)
        return {**found, EXACT: right.all(1)}


@dataclass(frozen=True)
class _OneAtATime(Task):
    whole: Task | None = None

    def problems(self, split: Split, indices: Tensor) -> Problems:
        assert self.whole is not None
        return _apart(self.whole.problems(split, indices))


def _apart(problems: Problems) -> Problems:
    """N problems of A attributes as N * A of one. What is known of their rules stays behind."""
    attributes = problems.context.shape[2]
    shared = {"correct": problems.correct, "operation": problems.operation}
    own = {
        n: getattr(problems, n) for n in ("context", "choices", "context_spread", "choice_spread")
    }
    return Problems(
        **{n: v.repeat_interleave(attributes) for n, v in shared.items() if v is not None},
        **{n: _columns(v) for n, v in own.items() if v is not None},
    )


def _columns(values: Tensor) -> Tensor:
    """(N, T, A, ...) -> (N * A, T, 1, ...)."""
    return values.transpose(1, 2).flatten(0, 1).unsqueeze(2)


def _by_problem(values: Tensor, problems: Problems) -> Tensor:
    """(N * A, ...) -> (N, A, ...)."""
    return values.unflatten(0, (-1, problems.context.shape[2]))
