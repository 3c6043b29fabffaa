"""One trained reasoner, asked at many scales."""

import torch
from torch import Tensor

from gridood.nn.choice_loss import choice_loss
from gridood.nn.network import Network
from gridood.nn.readouts import ChoiceReadout
from gridood.tasks.problems import Problems


class VoteReadout(ChoiceReadout):
    """Adds the choices' log-probabilities over a ladder of bands √2 apart. Trained on one.

    All bands lay their cells out alike, so another band is the same one with the points stretched.
    Coarser ones tell points a period apart, and finer ones tell neighbours apart.
    """

    def __init__(self, width: int, coarser: int, finer: int) -> None:
        super().__init__(width)
        self.stretches = [2 ** (step / 2) for step in range(-coarser, finer + 1)]

    def forward(
        self, network: Network, context: Tensor, choices: Tensor, operation: Tensor | None
    ) -> Tensor:
        states = (network(context, choices, operation, stretch) for stretch in self.stretches)
        return torch.stack([self.score(band)[..., 0].log_softmax(-1) for band in states]).sum(0)

    def loss(self, network: Network, problems: Problems) -> Tensor:
        states = network(problems.context, problems.choices, problems.operation)
        return choice_loss(self.score(states)[..., 0], problems.correct)
