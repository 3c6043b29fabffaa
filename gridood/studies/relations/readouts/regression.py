"""A read-out that predicts the rates of the answer's cells."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood._runtime.progress import Progress
from gridood.codes import Code
from gridood.dpp.bands import order_bands
from gridood.nn.network import Network
from gridood.nn.readout import Readout
from gridood.runs.registry import register
from gridood.runs.settings import settings_of
from gridood.studies.relations.bands import BandChoice, fit_bands, refuse_shut_gates, tie_breakers
from gridood.studies.relations.methods.base import GateFitting
from gridood.studies.relations.readouts.base import ReadoutOnRates
from gridood.tasks.problems import Problems
from gridood.tasks.task import Task


@register("readout", "regression")
class Regression(GateFitting, ReadoutOnRates):
    """Predict the rates of the answer's cells. The score is the mean squared error in the band
    that DPP attention picks."""

    takes_warps = False
    predicts_rates = True

    def build(self, network: Network) -> Readout:
        return RegressionReadout(network.reasoner.width, network.embedding.width)

    def prepare(
        self, readout: Readout, choice: BandChoice, code: Code, task: Task, progress: Progress
    ) -> None:
        """Measure the error in the chosen band that DPP attention ranks first."""
        if len(choice.bands) == 1:
            return
        scores = choice.scores or fit_bands(code, task, self.spec, progress)[2].tolist()
        if not choice.scores:
            refuse_shut_gates(scores, self.spec)
        ranked = order_bands(scores, tie_breakers(code, task), self.spec.band_tolerance)
        first = next(band for band in ranked if band in choice.bands)
        readout.get_buffer("measured_band").fill_(choice.bands.index(first))

    def kernel_blocks(self, band_count: int) -> int:
        return band_count

    def unused(self) -> Iterable[str]:
        method = self.spec.parts.method
        return settings_of(GateFitting) if method.scores_bands or method.keeps_one_band else ()


class RegressionReadout(Readout):
    """Predicts the answer's cells in every band that the network sees, from the context alone.

    The error is measured on one of them, the `measured_band`th, so that methods can be compared.
    """

    metric = "mse"
    higher_is_better = False
    measured_band: Tensor

    def __init__(self, width: int, cells: int) -> None:
        super().__init__()
        self.rates = nn.Linear(width, cells)
        self.register_buffer("measured_band", torch.zeros(1, dtype=torch.int64))

    def predict(self, network: Network, context: Tensor, operation: Tensor | None) -> Tensor:
        """The answer's rates (N, F, P)."""
        # With the last point as the only choice, the state is that of the context alone.
        states = network(context[:, :-1], context[:, -1:], operation)[:, 0]
        rates = self.rates(states).sigmoid().unflatten(-1, (network.embedding.bands, -1))
        absent = network.embedding.code.absent_cells
        return rates if absent is None else rates.masked_fill(absent, 0)

    def forward(
        self, network: Network, context: Tensor, choices: Tensor, operation: Tensor | None
    ) -> Tensor:
        predicted = self.predict(network, context, operation)[:, None]
        errors = predicted - network.embedding.code.by_band(choices)  # (N, C, F, P)
        scores = -errors.index_select(2, self.measured_band).square().mean((2, 3))
        if (absent := network.embedding.code.absent_cells) is None:
            return scores
        return scores / (~absent).index_select(0, self.measured_band).float().mean()

    def loss(self, network: Network, problems: Problems) -> Tensor:
        predicted = self.predict(network, problems.context, problems.operation)
        return functional.mse_loss(predicted, network.embedding.code.by_band(problems.answers))

    def measure(self, network: Network, problems: Problems) -> Tensor:
        return -self(network, problems.context, problems.answers[:, None], problems.operation)[:, 0]
