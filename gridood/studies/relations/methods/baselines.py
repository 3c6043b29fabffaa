"""The methods that DPP attention is compared with, apart from those that gate single cells."""

import torch
from torch import Tensor, nn

from gridood.nn.attention import Attention
from gridood.nn.embedding import Embedding
from gridood.runs.registry import register
from gridood.studies.relations.methods.base import Method, MethodOnRates
from gridood.studies.relations.reasoners.base import HiddenSize


@register("method", "none")
class NoAttention(Method):
    """Train on all the cells."""


@register("method", "tcn")
class TCN(HiddenSize, MethodOnRates):
    """Temporal context normalisation: encode all the cells, then normalise over each sequence."""

    def build(self, cells: Embedding) -> Attention:
        return TemporalContextNorm(cells.width, self.hidden_size, self.spec.sequence_length)


class TemporalContextNorm(Attention):
    """An encoder, then normalisation over the steps of each candidate sequence (TCN).

    Each token ends in a one-hot of its position, of which there are at most `length`.
    """

    def __init__(self, input_width: int, width: int, length: int) -> None:
        super().__init__(width + length)
        self.length = length
        self.encoder = nn.Sequential(
            nn.Linear(input_width, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, width),
        )
        self.scale = nn.Parameter(torch.ones(width))
        self.shift = nn.Parameter(torch.zeros(width))

    def forward(self, context: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        context = self.encoder(context).expand(-1, choices.shape[1], -1, -1)
        steps = torch.cat((context, self.encoder(choices)[:, :, None]), dim=2)  # (N, C, T + 1, E)
        count = steps.shape[2]
        centred = steps - steps.mean(2, keepdim=True)
        variance = centred.square().sum(2, keepdim=True) / (count - 1)
        steps = torch.addcmul(self.shift, centred, (variance + 1e-8).rsqrt() * self.scale)
        positions = torch.eye(count, self.length, dtype=steps.dtype, device=steps.device)
        steps = torch.cat((steps, positions.expand(*steps.shape[:2], -1, -1)), dim=-1)
        return steps[:, :, :-1], steps[:, :, -1]


@register("method", "dropout")
class Dropout(MethodOnRates):
    """Drop half the cells, with one mask for each sequence."""

    tokens_per_choice = 4

    def build(self, cells: Embedding) -> Attention:
        return LockedDropout(cells.width)


class LockedDropout(Attention):
    """Drops half the cells, with one mask for all the steps of each candidate sequence."""

    def forward(self, context: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training:
            return context, choices
        mask = torch.rand_like(choices).lt_(0.5).mul_(2)  # (N, C, E)
        return context * mask[:, :, None], choices * mask


@register("method", "band-attention")
class AttentionOverBands(MethodOnRates):
    """Weight the bands by a softmax that is learned from each problem's context."""

    def build(self, cells: Embedding) -> Attention:
        return BandAttention(cells.width, cells.bands)


class BandAttention(Attention):
    """Weights the bands of all a problem's tokens by a softmax that is read from its context."""

    def __init__(self, width: int, bands: int) -> None:
        super().__init__(width)
        self.score = nn.Linear(width, bands)

    def forward(self, context: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        bands = self.score.out_features
        # Scaled so that even attention leaves the cells as they are.
        weights = self.score(context.mean(2)).softmax(-1) * bands  # (N, 1, F)
        weights = weights.repeat_interleave(self.width // bands, dim=-1)
        return context * weights[:, :, None], choices * weights
