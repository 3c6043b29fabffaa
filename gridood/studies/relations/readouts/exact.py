"""The answer's coordinates, decoded from coarse bands to fine ones. No choices are needed."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.codes import GridCode
from gridood.codes.warps import WARPS, Warps, phasors
from gridood.errors import SpecError
from gridood.nn.network import Network
from gridood.nn.readout import AnswerReadout, Readout
from gridood.runs.registry import register
from gridood.studies.relations.readouts.base import ReadoutOnPhases
from gridood.studies.relations.readouts.decoders import decode_point, whole
from gridood.studies.relations.readouts.phase_vote import PhaseVoteReadout
from gridood.tasks.problems import Problems

# In radians: what the coarsest band turns over all answers, and the finest between two of them.
_COARSEST_TURN, _FINEST_TURN = 1.0, 2.2


@register("readout", "exact")
class Exact(ReadoutOnPhases):
    """Decode the answer's exact coordinates, from coarse bands to fine ones."""

    shared_bands: bool = False
    """Train one reasoner on every band whose score ties with the best, as phase-vote does, and
    decode with that read-out's model. This works only for points with one axis."""

    can_guess = False

    @classmethod
    def ruled_out_by(cls, task: type[Any]) -> Iterable[str]:
        return ("shared_bands",) if task.only_dimensions > 1 else ()

    def build(self, network: Network) -> Readout:
        if self.shared_bands:
            return PhaseVoteReadout(network.reasoner.width, 1, voting=True, reference=True)
        return ExactReadout(network.reasoner.width, self.spec.dimensions + 1)

    @property
    def views(self) -> int:
        return 2 if self.shared_bands else 1

    @property
    def shares_bands(self) -> bool:
        return self.shared_bands

    def check(self) -> None:
        super().check()
        spec = self.spec
        if self.shared_bands:
            spec.require_value("dimensions", 1, "shared_bands")
            spec.require_value("warp", "none", "shared_bands")
        spec.require("method", lambda method: method.selects_bands, "readout")
        spec.require_value("top_bands", 1, "readout")
        for split, warp, (least, bound) in spec.parts.inputs.warped_splits():
            low, high = WARPS[warp].operands
            if least < low or bound > high + 1:
                expected = f"under warp {warp}, exact takes operands from {low:,} to {high:,}"
                found = f"{split.kind} {split.k} has {least:,} to {bound - 1:,}"
                raise SpecError("readout", f"choice or vote: {expected}, and {found}", spec.readout)


class ExactReadout(AnswerReadout):
    """Predicts the phases of the answer in one band, and is asked at every octave.

    The decoder is fixed. It sees the predicted phases alone, and never the context.
    """

    def __init__(self, width: int, waves: int) -> None:
        super().__init__()
        self.phases = nn.Linear(width, 2 * waves)

    def predict(
        self, network: Network, context: Tensor, operation: Tensor | None, stretch: Tensor | None
    ) -> Tensor:
        """The cosines and sines (N, K, 2) of the answer's waves."""
        states = network(context[:, :-1], context[:, -1:], operation, stretch)[:, 0]
        return self.phases(states).unflatten(-1, (-1, 2))

    def loss(self, network: Network, problems: Problems) -> Tensor:
        context, operation = problems.context, problems.operation
        stretch = network.training_stretch(context)
        answers = network.coordinates(problems.answers[:, None], operation, stretch)[:, 0]
        predicted = self.predict(network, context, operation, stretch)
        return functional.mse_loss(predicted, phasors(answers.double(), _waves(network)).float())

    def answer(
        self, network: Network, context: Tensor, operation: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        warps, waves = network.warps or Warps(["none"], 1), _waves(network)
        stretches = _ladder(warps, waves, context, operation)
        predicted = [self.predict(network, context, operation, row) for row in stretches]
        logarithmic = warps.by_row(
            lambda name: torch.full_like(stretches[0], name == "log").bool(), operation
        )
        coordinates, confidence = decode_point(
            torch.stack(predicted).double(), stretches, waves, logarithmic
        )
        return whole(warps.inverse(coordinates, operation)), confidence


def _waves(network: Network) -> Tensor:
    code = network.embedding.code
    assert isinstance(code, GridCode)
    return code.wavevectors[0].detach()


def _ladder(warps: Warps, waves: Tensor, context: Tensor, operation: Tensor | None) -> Tensor:
    """Stretches (J, N) an octave apart, ending at each row's finest."""
    ratio = max(WARPS[name].span / WARPS[name].resolution for name in warps.names)
    octaves = math.ceil(math.log2(ratio * _FINEST_TURN / _COARSEST_TURN))

    def finest(name: str) -> Tensor:
        step = WARPS[name].resolution * warps.gain(name) * waves[0].norm()
        return (_FINEST_TURN / step).expand(len(context))

    steps = torch.arange(-octaves, 1, device=waves.device, dtype=torch.float64)
    return 2 ** steps[:, None] * warps.by_row(finest, operation)
