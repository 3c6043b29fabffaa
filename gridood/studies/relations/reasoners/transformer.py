"""The paper's transformer, which reads each (context, choice) as a sequence of its own."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from gridood import ops
from gridood.nn.reasoner import Reasoner
from gridood.ops.eager import CPU_LOADED, is_eager
from gridood.runs.registry import register
from gridood.runs.settings import TAKES_MEMORY
from gridood.studies.relations.reasoners.base import HiddenSize, ReasonerPart


@register("reasoner", "transformer")
class Transformer(HiddenSize, ReasonerPart):
    """A transformer encoder with a class token."""

    layers: Annotated[int, Field(ge=1, le=64), TAKES_MEMORY] = 6
    """The number of layers."""
    heads: Annotated[int, Field(ge=1, le=64), TAKES_MEMORY] = 8
    """The number of attention heads in each layer."""
    head_size: Annotated[int, Field(ge=1, le=512), TAKES_MEMORY] = 32
    """The width of each head."""
    mlp_size: Annotated[int, Field(ge=1, le=16384), TAKES_MEMORY] = 512
    """The width of each layer's MLP."""

    def build(self, width: int) -> Reasoner:
        return TransformerReasoner(
            width,
            self.hidden_size,
            length=self.spec.sequence_length,
            layers=self.layers,
            heads=self.heads,
            head_size=self.head_size,
            mlp_size=self.mlp_size,
        )


class TransformerReasoner(Reasoner):
    """Pre-norm encoder layers over a CLS token and up to `length` tokens. The state is CLS's."""

    def __init__(
        self,
        input_width: int,
        width: int,
        *,
        length: int,
        layers: int,
        heads: int,
        head_size: int,
        mlp_size: int,
    ) -> None:
        super().__init__()
        self.width = width
        self.project = nn.Sequential(nn.Linear(input_width, width), nn.LayerNorm(width))
        self.positions = nn.Parameter(torch.randn(length, width))
        self.cls = nn.Parameter(torch.randn(width))
        self.layers = nn.ModuleList(
            EncoderLayer(width, heads, head_size, mlp_size) for _ in range(layers)
        )

    def forward(self, context: Tensor, choices: Tensor) -> Tensor:
        tokens = self._sequences(context, choices)
        *earlier, last = self.layers
        for layer in earlier:
            tokens = layer(tokens, tokens.shape[1])
        # Only CLS is read, so the last layer need not update the other tokens.
        return last(tokens, 1).view(*choices.shape[:2], self.width)

    def trace(self, context: Tensor, choices: Tensor, tokens: Sequence[str]) -> dict[str, Tensor]:
        sequences, states = self._sequences(context, choices), {}
        for depth, layer in enumerate(self.layers, start=1):
            sequences = layer(sequences, sequences.shape[1])
            cls, *others = sequences.unflatten(0, choices.shape[:2]).unbind(2)
            for name, state in zip((*tokens, "CLS"), (*others, cls), strict=True):
                states[f"layer {depth}: {name}"] = state
        return states

    def attention_maps(
        self, context: Tensor, choices: Tensor, tokens: Sequence[str]
    ) -> tuple[Tensor, Sequence[str]]:
        sequences, maps = self._sequences(context, choices), []
        for layer in self.layers:
            assert isinstance(layer, EncoderLayer)
            maps.append(layer.attention_weights(sequences))
            sequences = layer(sequences, sequences.shape[1])
        return torch.stack(maps, dim=1).unflatten(0, choices.shape[:2]), ("CLS", *tokens)

    def _sequences(self, context: Tensor, choices: Tensor) -> Tensor:
        """(N * C, L, W): CLS, the context and one choice."""
        problems, count, length = *choices.shape[:2], context.shape[2]
        # A shared context is projected once, before it is copied for each choice.
        context = (self.project(context) + self.positions[:length]).expand(-1, count, -1, -1)
        choices = self.project(choices) + self.positions[length]
        cls = self.cls.expand(problems, count, 1, -1)
        return torch.cat((cls, context, choices[:, :, None]), dim=2).flatten(0, 1)


class EncoderLayer(nn.Module):
    """Self-attention and a GELU MLP. Unlike in torch's layer, the head size is free."""

    def __init__(self, width: int, heads: int, head_size: int, mlp_size: int) -> None:
        super().__init__()
        self.heads, self.mlp_size = heads, mlp_size
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (
            nn.Linear(width, heads * head_size, bias=False) for _ in range(3)
        )
        self.mix = nn.Linear(heads * head_size, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, mlp_size), nn.GELU(), nn.Linear(mlp_size, width)
        )

    def forward(self, tokens: Tensor, kept: int) -> Tensor:
        """(B, L, W) -> the first `kept` tokens, updated: (B, kept, W)."""
        if not _kernel_takes(tokens):
            return self._plain(tokens, kept)
        flat = torch.cat([parameter.flatten() for parameter in self.parameters()])
        if not _kernel_takes(flat):
            return self._plain(tokens, kept)
        head_size = self.query.out_features // self.heads
        return ops.encoder_layer(tokens, flat, kept, self.heads, head_size, self.mlp_size)

    def attention_weights(self, tokens: Tensor) -> Tensor:
        """(B, L, W) -> (B, heads, L, L): how much each token takes from each. Rows sum to 1."""
        query, key, _ = self._by_head(tokens, tokens.shape[1])
        return (query @ key.mT * query.shape[-1] ** -0.5).softmax(-1)

    def _by_head(self, tokens: Tensor, kept: int) -> tuple[Tensor, ...]:
        """The queries, keys and values, each (B, heads, tokens, head size)."""
        normed = self.norm(tokens)
        parts = self.query(normed[:, :kept]), self.key(normed), self.value(normed)
        return tuple(part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)

    def _plain(self, tokens: Tensor, kept: int) -> Tensor:
        query, key, value = self._by_head(tokens, kept)
        attended = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens[:, :kept] + self.mix(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


def _kernel_takes(*tensors: Tensor) -> bool:
    """Whether a float32 kernel for the CPU can take these."""
    return (
        is_eager(*tensors)
        and CPU_LOADED
        and not torch.is_autocast_enabled("cpu")
        and all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)
    )
