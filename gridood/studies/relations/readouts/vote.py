"""One trained reasoner, asked at many scales."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from gridood.nn.network import Network
from gridood.nn.readout import Readout
from gridood.runs.registry import register
from gridood.studies.relations.readouts.base import ReadoutOnRates
from gridood.studies.relations.readouts.choice import ChoiceReadout, choice_loss
from gridood.tasks.problems import Problems


@register("readout", "vote")
class Vote(ReadoutOnRates):
    """Ask the trained reasoner in coarser and finer bands too, and add up its log-probabilities."""

    coarser_bands: Annotated[int, Field(ge=0, le=64)] = 2
    """The number of voting bands that are coarser than the trained one. They tell apart points
    that lie a period from each other."""
    finer_bands: Annotated[int, Field(ge=0, le=64)] = 10
    """The number of voting bands that are finer than the trained one. They tell apart
    neighbouring points."""

    stretches_points = True

    def build(self, network: Network) -> Readout:
        return VoteReadout(network.reasoner.width, self.coarser_bands, self.finer_bands)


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
