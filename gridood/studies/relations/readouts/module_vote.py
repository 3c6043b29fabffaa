"""One reasoner, trained on one learned module and asked in them all."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.errors import SpecError
from gridood.nn import ties
from gridood.nn.network import Network
from gridood.nn.readout import Readout
from gridood.runs.registry import register
from gridood.studies.relations.readouts.base import ReadoutOnRates
from gridood.studies.relations.views.code import ViewCode
from gridood.tasks.problems import Problems


@register("readout", "module-vote")
class ModuleVote(ReadoutOnRates):
    """Predict the answer's phases in each module of --code views, and let the modules vote."""

    voting: bool = True
    """Ask the reasoner in every module, and not only in the one that it was trained on. A reasoner
    that was trained on several modules together is asked only in those."""

    takes_warps = takes_floats = False
    only_dimensions = 2

    @classmethod
    def suits(cls, task: type[Any]) -> bool:
        """Only a relation that survives translation looks alike in every module."""
        return super().suits(task) and "translation" in task.shifted_kinds

    def build(self, network: Network) -> Readout:
        modules = network.embedding.bands
        return ModuleVoteReadout(network.reasoner.width, modules, self.voting and modules == 1)

    def unused(self) -> Iterable[str]:
        return () if self.spec.parts.method.bands_kept(2) == 1 else ("voting",)

    def check(self) -> None:
        spec = self.spec
        if not isinstance(spec.parts.code.on_meta_device, ViewCode):  # It needs the phases.
            raise SpecError("code", f"views with readout {spec.readout}", spec.code)
        if not self.suits(type(spec.parts.task)) or spec.parts.task.build().operations:
            raise SpecError("readout", f"choice with task {spec.task}", spec.readout)
        if damage := spec.parts.damage.in_effect:
            name, value = next(iter(damage.items()))
            expected = f"none with readout {spec.readout}, which compares phases and not cells"
            raise SpecError(name, expected, value)


class ModuleVoteReadout(Readout):
    """Predicts the cosines and sines of the answer's phases, and takes the choice that agrees best.

    All modules lay their cells out alike, so a reasoner that has learned the relation on one torus
    knows it on all. Coarse ones tell distant places apart, and fine ones tell neighbours apart.
    """

    metric = "accuracy"
    higher_is_better = True

    def __init__(self, width: int, modules: int, voting: bool) -> None:
        super().__init__()
        self.phasors = nn.Linear(width, 4 * modules)
        self.voting = voting

    def loss(self, network: Network, problems: Problems) -> Tensor:
        wanted = _code(network).own_phasors(problems.answers).flatten(1)
        return functional.mse_loss(self._predict(network, problems.context).float(), wanted)

    def forward(
        self, network: Network, context: Tensor, choices: Tensor, operation: Tensor | None
    ) -> Tensor:
        code = _code(network)
        if self.voting:
            predicted = self.predict_each(network, code.phasors(context))
            offered = code.phasors(choices)
        else:
            predicted, offered = self._predict(network, context), code.own_phasors(choices)
        return torch.einsum("nk,nck->nc", predicted.flatten(1), offered.flatten(2))

    def measure(self, network: Network, problems: Problems) -> Tensor:
        return ties.credit(self.scores(network, problems), problems.correct, problems.choices)

    def predict_each(self, network: Network, context: Tensor) -> Tensor:
        """The context's phasors (N, T, modules, 2, 2) -> the answer's (N, modules, 4)."""
        embedding, rates = network.embedding, _code(network).cells(context.transpose(1, 2))
        cells = (rates.flatten(0, 1) - embedding.mean) / embedding.deviation
        states = network.reasoner(*network.attention(cells[:, None, :-1], cells[:, -1:]))
        return self.phasors(states).view(*rates.shape[:2], 4)

    def _predict(self, network: Network, context: Tensor) -> Tensor:
        # With the last point as the only choice, the state is that of the context alone.
        return self.phasors(network(context[:, :-1], context[:, -1:], None)[:, 0])


def _code(network: Network) -> ViewCode:
    code = network.embedding.code
    assert isinstance(code, ViewCode)
    return code
