"""The answer's coordinates, decoded from coarse bands to fine ones. No choices are needed."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.codes import GridCode
from gridood.codes.warps import WARPS, Warps, phasors
from gridood.nn.network import Network
from gridood.nn.readouts import AnswerReadout, whole
from gridood.tasks.problems import Problems

# In radians: what the coarsest band turns over all answers, and the finest between two of them.
_COARSEST_TURN, _FINEST_TURN = 1.0, 2.2
_RIDGE = 1e-6


class ExactReadout(AnswerReadout):
    """Predicts the phases of the answer in one band, and is asked at every octave.

    The decoder is fixed. It sees the predicted phases alone, and never the context.
    """

    takes_floats = False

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
        coordinates, confidence = decode(
            torch.stack(predicted).double(), stretches, waves, logarithmic
        )
        return whole(warps.inverse(coordinates, operation)), confidence


def decode(
    predicted: Tensor, stretches: Tensor, waves: Tensor, takes_zero: Tensor
) -> tuple[Tensor, Tensor]:
    """Phasors (J, N, K, 2) of waves (K, D) times stretches (J, N), coarsest first.

    `takes_zero` (N,) marks the rows whose coordinates may be -inf.

    Returns coordinates (N, D), and a confidence (N,): 1 less the largest root-mean-square
    distance, over the bands, between the phasors predicted and those of the coordinates.
    """
    angles = torch.atan2(predicted[..., 1], predicted[..., 0])
    strength = predicted.square().sum(-1).mean(0)  # (N, K)
    weighted = (waves / waves[0].norm()).T * strength[:, None]  # (N, D, K)
    normal = weighted @ waves + _RIDGE * waves[0].norm() * torch.eye(waves.shape[1]).to(waves)
    least_squares = torch.linalg.solve_ex(normal, weighted).result

    estimate = waves.new_zeros(len(strength), waves.shape[1])
    for stretch, angle in zip(stretches[..., None], angles, strict=True):
        error = (angle - estimate * stretch @ waves.T + math.pi) % math.tau - math.pi
        estimate = estimate + (least_squares @ error[..., None])[..., 0] / stretch
    # An axis whose waves are all silent is at -inf.
    loudest = (strength[..., None] * (waves != 0)).amax(1)
    estimate = estimate.masked_fill((loudest < 0.25) & takes_zero[:, None], -math.inf)

    misses = (predicted - phasors(estimate * stretches[..., None], waves)).square().sum(-1)
    return estimate, (1 - misses.mean(-1).sqrt().amax(0)).clamp(min=0).nan_to_num().float()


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
