"""What a sequence model must do: read (context, choice), and give one state per choice."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Reasoner(nn.Module):
    """The network that reads a problem's cells.

    It maps a context (N, 1 or C, T, E) and choices (N, C, E) to states (N, C, width).
    """

    width: int
    # Whether float64 cells should reach it as they are, whatever the model's dtype.
    takes_float64 = False

    def gated(self, context: Tensor, choices: Tensor, gates: Tensor) -> Tensor:
        """The states for tokens that are first multiplied by the gates (E,)."""
        return self(context * gates, choices * gates)

    def scored(
        self, context: Tensor, choices: Tensor, gates: Tensor | None, score: nn.Linear
    ) -> Tensor:
        """(N, C): the one output of `score` for each state, with the tokens gated or not."""
        states = self(context, choices) if gates is None else self.gated(context, choices, gates)
        return score(states).squeeze(-1)

    def states_after(self, tokens: Tensor, steps: range) -> Tensor:
        """(N, S, width): for each step, the state of the tokens (N, T, E) up to and with it."""
        return torch.cat([self(tokens[:, None, :at], tokens[:, at, None]) for at in steps], dim=1)

    def trace(self, context: Tensor, choices: Tensor, tokens: Sequence[str]) -> dict[str, Tensor]:
        """The states (N, C, width) on the way to `forward`'s, by name. The last is `forward`'s.

        `tokens` names the T tokens of the context, and then the choice.
        """
        return {"output": self(context, choices)}

    def attention_maps(
        self, context: Tensor, choices: Tensor, tokens: Sequence[str]
    ) -> tuple[Tensor, Sequence[str]] | None:
        """Weights (N, C, layers, heads, L, L) and the names of the L tokens, if it attends."""
        return None
