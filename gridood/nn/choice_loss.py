"""The cross-entropy of a choice among scored candidates."""

import torch
from torch import Tensor
from torch.nn import functional

# The right choice's gradient is its probability less 1, so float32 rounds it by this much.
_NEGLIGIBLE_PROBABILITY = 2**-24


def choice_loss(scores: Tensor, correct: Tensor) -> Tensor:
    """Scores (N, C) and the index (N,) of each right choice -> the mean loss."""
    if scores.is_cpu and scores.requires_grad and not torch.compiler.is_compiling():
        # A choice that is ruled out gets a gradient of exactly 0, which the kernels pass over. It
        # would otherwise become subnormal, and Intel's processors are very slow with those.
        least = _NEGLIGIBLE_PROBABILITY / max(1, len(scores))
        scores.register_hook(lambda grad: functional.hardshrink(grad, least))
    return functional.cross_entropy(scores, correct)
