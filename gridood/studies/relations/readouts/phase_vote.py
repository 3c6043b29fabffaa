"""One reasoner that serves many bands: it predicts the answer's phase in each, and they vote."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.codes import GridCode
from gridood.nn import ties
from gridood.nn.network import Network, row_weights
from gridood.nn.readout import AnswerReadout, Readout
from gridood.runs.registry import register
from gridood.studies.relations.readouts.base import ReadoutOnPhases
from gridood.studies.relations.readouts.decoders import agreement, decode_whole_number
from gridood.tasks.problems import Problems
from gridood.tasks.rng import hash_rows

_BANDS_PER_OCTAVE = 2
# In largest values. It is over 1, so that the largest does not wrap round to 0.
_REFERENCE_PERIOD = 1.3
_RADIX = 1_000_003
# More sequences than these fall out of a CPU's caches, or take gigabytes of a GPU's memory.
_SEQUENCES_AT_ONCE, _SEQUENCES_ON_A_GPU = 256, 8192


class PhaseVoteReadout(AnswerReadout):
    """Predicts the cosine and sine of the answer's phase, for points on a line.

    Another band is the network's own with the points stretched. With `voting`, each training
    problem is shown in a random band, from the network's down to one `octaves` coarser. A test
    asks at every half octave, down to a period longer than the problem's largest value.

    With `reference`, each token also holds its value in a band of about that longest period. There
    a problem looks alike at any range, so the reasoner can tell its rule however fine the other is.
    """

    can_guess = takes_spread = True
    octaves: Tensor
    steps_taken: Tensor

    def __init__(self, width: int, bands: int, voting: bool, reference: bool) -> None:
        super().__init__()
        self.phases = nn.Linear(width, 2 * bands)
        self.voting, self.reference = voting, reference
        self.register_buffer("octaves", torch.zeros((), dtype=torch.float64))
        # It makes each visit to a problem draw another band, alike on every rank and on resuming.
        self.register_buffer("steps_taken", torch.zeros((), dtype=torch.int64))

    def loss(self, network: Network, problems: Problems) -> Tensor:
        context = problems.context
        stretch = 2 ** (-self.octaves * self._share(context))
        states = self._states(
            network, context, problems.operation, stretch, problems.context_spread
        )
        values, spread = network.targets(problems)
        wanted = _phasors(values, spread, stretch[:, None] * _frequencies(network))
        wanted = wanted.flatten(-2).float()
        predicted, weight = self.phases(states).float(), row_weights(wanted)
        # torch's stubs lack this argument.
        return functional.mse_loss(predicted, wanted, weight=weight)  # type: ignore[call-arg]

    def _states(
        self,
        network: Network,
        context: Tensor,
        operation: Tensor | None,
        stretch: Tensor,
        spread: Tensor | None,
    ) -> Tensor:
        reference = None
        if self.reference:
            period = _REFERENCE_PERIOD * _largest(context).clamp(min=1)
            reference = 1 / (period * _frequencies(network))
        return network.read(context, operation, stretch, reference=reference, spread=spread)

    def _share(self, context: Tensor) -> Tensor:
        """(N,): how far towards the coarsest band each problem is shown."""
        if not self.training:
            return context.new_ones(len(context), dtype=torch.float64)
        self.steps_taken += 1
        # A few points are enough to tell a batch's problems apart.
        points = context.flatten(1)[:, :: max(1, context.shape[1] // 3)]
        # As the digits of one number, which costs a fifth as many ops to hash.
        places = _RADIX ** torch.arange(1, points.shape[1] + 1, device=points.device)
        number = (points * places).sum(1, keepdim=True) + self.steps_taken
        return hash_rows(0, number).double() / 2**63

    def forward(
        self, network: Network, context: Tensor, choices: Tensor, operation: Tensor | None
    ) -> Tensor:
        return _votes(*self.predict(network, context, operation), choices, None)

    def scores(self, network: Network, problems: Problems) -> Tensor:
        asked = self.predict(network, problems.context, problems.operation, problems.context_spread)
        return _votes(*asked, problems.choices, problems.choice_spread)

    def answer(
        self, network: Network, context: Tensor, operation: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The confidence is the bands' mean agreement with the answer."""
        predicted, frequencies = self.predict(network, context, operation)
        answers = self._decoded(predicted, frequencies, context)
        confidence = agreement(predicted, frequencies, answers.double())[:, 0] / _voters(predicted)
        return answers, confidence.clamp(0, 1).float()

    def scores_and_answers(self, network: Network, problems: Problems) -> tuple[Tensor, Tensor]:
        asked = self.predict(network, problems.context, problems.operation, problems.context_spread)
        scores = _votes(*asked, problems.choices, problems.choice_spread)
        return scores, self._decoded(*asked, problems.context)

    def measure(self, network: Network, problems: Problems) -> Tensor:
        if self.can_guess:
            return ties.credit(self.scores(network, problems), problems.correct, problems.choices)
        return (self.scores_and_answers(network, problems)[1] == problems.answers).all(-1)

    def predict(
        self,
        network: Network,
        context: Tensor,
        operation: Tensor | None,
        spread: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The answer's phasors (N, J, 2) in J bands, and those bands' frequencies (J,).

        A band that is too coarse for a problem has a phasor of 0, so that the other problems of a
        batch change nothing.
        """
        own = _frequencies(network)
        counts = self._band_counts(context, own.min())
        steps = torch.arange(int(counts.max()) if len(counts) else 1, device=own.device)
        stretches = 2 ** (-steps.double() / _BANDS_PER_OCTAVE)
        # A row for each problem and band.
        rows = torch.arange(len(context) * len(steps), device=own.device)
        found = []
        for part in rows.split(_SEQUENCES_AT_ONCE if context.is_cpu else _SEQUENCES_ON_A_GPU):
            at = part // len(steps)
            tags, blur = (None if given is None else given[at] for given in (operation, spread))
            states = self._states(network, context[at], tags, stretches[part % len(steps)], blur)
            found.append(self.phases(states[:, -1]))
        predicted = torch.cat(found).double().view(len(context), len(steps), len(own), 2)
        predicted = predicted * (steps < counts[:, None])[..., None, None]
        return predicted.flatten(1, 2), (stretches[:, None] * own).flatten()

    def _band_counts(self, context: Tensor, frequency: Tensor) -> Tensor:
        if not self.voting:
            return context.new_ones(len(context))
        octaves = (_largest(context) * frequency).log2().maximum(self.octaves)
        return (octaves * _BANDS_PER_OCTAVE - 1e-6).ceil().long().clamp(min=0) + 1

    def _decoded(self, predicted: Tensor, frequencies: Tensor, context: Tensor) -> Tensor:
        """(N, 1). The answer is sought within four times the context's largest value."""
        return decode_whole_number(predicted, frequencies, 4 * _largest(context).clamp(min=16))


@register("readout", "phase-vote")
class PhaseVote(ReadoutOnPhases):
    """Predict the answer's phase in each of many bands, and take the choice that agrees best."""

    voting: bool = True
    """Train one reasoner on every band whose score ties with the best, and let those bands and
    coarser ones vote on the answer. Without voting, only the chosen bands are used."""
    reference_band: bool = True
    """With voting, also show the reasoner each value in a band whose period is a little longer than
    the problem's largest value. In that band, a problem looks much the same at any size."""

    takes_warps = False
    takes_spread = PhaseVoteReadout.takes_spread
    only_dimensions = 1

    def build(self, network: Network) -> Readout:
        return PhaseVoteReadout(
            network.reasoner.width,
            network.embedding.bands,
            voting=self.voting,
            reference=self.views > 1,
        )

    @property
    def views(self) -> int:
        return 2 if self.voting and self.reference_band else 1

    @property
    def shares_bands(self) -> bool:
        return self.voting

    def unused(self) -> Iterable[str]:
        return () if self.voting else ("reference_band",)

    def check(self) -> None:
        super().check()
        self.spec.require_value("dimensions", 1, "readout")
        if self.voting:
            self.spec.require("method", lambda method: method.selects_bands, "voting")
            self.spec.require_value("top_bands", 1, "voting")


def _voters(predicted: Tensor) -> Tensor:
    return predicted.any(-1).sum(1).clamp(min=1)


def _largest(context: Tensor) -> Tensor:
    return context.abs().amax((1, 2)).double()


def _frequencies(network: Network) -> Tensor:
    code = network.embedding.code
    assert isinstance(code, GridCode)
    return code.frequencies.detach()


def _phasors(values: Tensor, spread: Tensor | None, frequencies: Tensor) -> Tensor:
    """Values (N, S, 1) at frequencies (N or 1, J) -> (N, S, J, 2). A spread gives their mean."""
    turns = math.tau * frequencies[:, None]
    phasors = torch.polar(torch.ones_like(turns), values * turns)
    if spread is not None:
        below, peak, above = spread.unbind(-1)
        phasors = phasors * torch.complex(
            peak + (below + above) * turns.cos(), (above - below) * turns.sin()
        )
    return torch.view_as_real(phasors)


def _votes(
    predicted: Tensor, frequencies: Tensor, choices: Tensor, spread: Tensor | None
) -> Tensor:
    """(N, C): the sum over the bands of each choice's agreement with the prediction.

    A prediction is short where the reasoner finds no rule, and its votes then count for less again.
    """
    strength = predicted.square().sum((1, 2)) / _voters(predicted)
    predicted = predicted * strength[:, None, None]
    if spread is None:
        return agreement(predicted, frequencies, choices[..., 0].double())
    # Unit length, or else a sharp choice would outvote a blurred one that agrees as well.
    offered = functional.normalize(_phasors(choices, spread, frequencies[None]), dim=-1)
    return (offered * predicted[:, None]).sum((2, 3))
