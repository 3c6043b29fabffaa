"""The paper's read-out, which scores each choice."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.nn import ties
from gridood.nn.network import Network
from gridood.nn.readout import Readout
from gridood.runs.registry import register
from gridood.studies.relations.readouts.base import ReadoutPart
from gridood.tasks.problems import Problems

# The right choice's gradient is its probability less 1, so float32 rounds it by this much.
_NEGLIGIBLE_PROBABILITY = 2**-24


@register("readout", "choice")
class Choice(ReadoutPart):
    """Score each choice, and take the best."""

    takes_linear_states = False

    def build(self, network: Network) -> Readout:
        return ChoiceReadout(network.reasoner.width)


class ChoiceReadout(Readout):
    """A linear score for each choice, trained by cross-entropy over the choices."""

    metric = "accuracy"
    higher_is_better = True

    def __init__(self, width: int) -> None:
        super().__init__()
        # The softmax would cancel a bias.
        self.score = nn.Linear(width, 1, bias=False)

    def forward(
        self, network: Network, context: Tensor, choices: Tensor, operation: Tensor | None
    ) -> Tensor:
        return network.scores(context, choices, operation, self.score)

    def loss(self, network: Network, problems: Problems) -> Tensor:
        scores = self(network, problems.context, problems.choices, problems.operation)
        return choice_loss(scores, problems.correct)

    def measure(self, network: Network, problems: Problems) -> Tensor:
        scores = self(network, problems.context, problems.choices, problems.operation)
        return ties.credit(scores, problems.correct, problems.choices)


def choice_loss(scores: Tensor, correct: Tensor) -> Tensor:
    """Scores (N, C) and the index (N,) of each right choice -> the mean loss."""
    if scores.is_cpu and scores.requires_grad and not torch.compiler.is_compiling():
        # A choice that is ruled out gets a gradient of exactly 0, which the kernels pass over. It
        # would otherwise become subnormal, and Intel's processors are very slow with those.
        least = _NEGLIGIBLE_PROBABILITY / max(1, len(scores))
        scores.register_hook(lambda grad: functional.hardshrink(grad, least))
    return functional.cross_entropy(scores, correct)
