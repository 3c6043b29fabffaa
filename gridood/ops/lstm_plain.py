"""An LSTM over whole sequences in plain PyTorch, which has every derivative and can be traced.

All three forms of it read N contexts of T tokens, and after each context each of C last tokens.
Their rows (T N + N C, ...) hold the contexts step by step, and then the last tokens. They return
the hidden states after the last tokens, (N, C, H), and after each step of the contexts, (T, N, H).
"""

import torch
from torch import Tensor
from torch.nn import functional

States = tuple[Tensor, Tensor]


def by_step(rows: Tensor, steps: int, count: int) -> list[Tensor]:
    """Views of the rows: T of (N, 1, E), and then one of (N, C, E)."""
    # `len` would make a tracer take the batch size for a constant.
    context, last = rows.split([steps * count, rows.shape[0] - steps * count])
    each = last.shape[0] // count if count else 0
    return [*context.unflatten(0, (steps, count, 1)), last.unflatten(0, (count, each))]


def plain_lstm(
    tokens: Tensor,
    input_weights: Tensor | None,
    hidden_weights: Tensor,
    bias: Tensor,
    score_weights: Tensor | None,
    steps: int,
    count: int,
) -> States:
    """The weights are laid out as in `nn.LSTM`. Without input weights, a token is its own term.

    With `score_weights` (H,), the last states give way to their dot products with those, (N, C).
    """
    drives = tokens if input_weights is None else functional.linear(tokens, input_weights)
    cell = bias.new_zeros(count, 1, hidden_weights.shape[1])
    hiddens = [cell]
    for step, drive in enumerate(by_step(drives, steps, count)):
        # The recurrent term is computed once for all the tokens that follow a state.
        recurrent = functional.linear(hiddens[-1], hidden_weights, bias) if step else bias
        input_gate, forget_gate, cell_gate, output_gate = (drive + recurrent).chunk(4, dim=-1)
        cell = torch.addcmul(input_gate.sigmoid() * cell_gate.tanh(), forget_gate.sigmoid(), cell)
        hiddens.append(output_gate.sigmoid() * cell.tanh())
    last = hiddens[-1] if score_weights is None else hiddens[-1] @ score_weights
    return last, torch.stack(hiddens[:-1])[1:, :, 0]
