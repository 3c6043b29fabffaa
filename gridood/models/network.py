"""The path from points to a reasoner's states."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.models.attention import Attention
from gridood.models.embedding import Embedding
from gridood.models.reasoners import Reasoner


class Network(nn.Module):
    """Embedding, attention and reasoner. With operations, each token ends in a one-hot tag."""

    def __init__(
        self, embedding: Embedding, attention: Attention, reasoner: Reasoner, operations: int
    ) -> None:
        super().__init__()
        self.embedding = embedding
        self.attention = attention
        self.reasoner = reasoner
        self.operations = operations

    def forward(self, context: Tensor, choices: Tensor, operation: Tensor | None) -> Tensor:
        """Points (N, T, D) and (N, C, D), operation indices (N,) -> states (N, C, H)."""
        cells = self.embedding.of_problems(context, choices)
        if self.training:
            self.attention.observe(self.embedding, (context, choices), cells)
        gates = self.attention.cell_factors()
        context, choices = self.attention(*cells) if gates is None else cells
        if operation is not None:
            tag = operation[:, None] == torch.arange(self.operations, device=operation.device)
            context, choices = _append(context, tag[:, None, None]), _append(choices, tag[:, None])
        if gates is None:
            return self.reasoner(context, choices)
        gates = functional.pad(gates, (0, choices.shape[-1] - len(gates)), value=1)
        return self.reasoner.gated(context, choices, gates)


def _append(tokens: Tensor, tag: Tensor) -> Tensor:
    return torch.cat((tokens, tag.to(tokens.dtype).expand(*tokens.shape[:-1], -1)), dim=-1)
