"""Elementary symmetric polynomials of eigenvalues, in logarithms so that none can overflow."""

import math

import torch
from torch import Tensor


def log_prefixes(values: Tensor, most: int) -> Tensor:
    """(B, R) -> (most + 1, B, R + 1). Entry [j, b, r] is log e_j of row b's first r values."""
    logs = values.log()
    table = values.new_full((most + 1, len(values), values.shape[1] + 1), -math.inf)
    table[0] = 0
    for degree in range(1, most + 1):
        table[degree, :, 1:] = (logs + table[degree - 1, :, :-1]).logcumsumexp(-1)
    return table


def log_polynomial(values: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
    """log e_k of each row, (B,), and the logarithm of its gradient, (B, R). Each row has its k."""
    most, rows = int(degrees.max()), torch.arange(len(values), device=values.device)
    before, after = log_prefixes(values, most), log_prefixes(values.flip(-1), most).flip(-1)
    total = before[degrees, rows, -1]
    # The slope along a value is e_(k-1) of the others: j from before it, and the rest from after.
    rest = degrees - 1 - torch.arange(most + 1, device=values.device)[:, None]
    terms = before[..., :-1] + after[rest.clamp_min(0), rows, 1:]
    return total, terms.masked_fill(rest[..., None] < 0, -math.inf).logsumexp(0) - total[:, None]
