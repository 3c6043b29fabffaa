"""Band selection: gates fitted to the kernel V, and the band that they choose."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gridood import ops
from gridood._runtime import graphs
from gridood._runtime.adam import Adam
from gridood.ops.checks import whole_number


def can_capture_logdet(device: torch.device) -> bool:
    """Say whether a CUDA graph can capture a step that calls `gated_logdet` on this device."""
    # The reference's factorisation comes from libraries that may not allow capture.
    return graphs.enabled(device) and ops.backend("gated_logdet", device).name != "reference"


@torch.inference_mode(False)
def fit_gates(
    kernel: Tensor,
    *,
    seed: int,
    steps: int = 600,
    learning_rate: float = 0.1,
    on_step: Callable[[int], None] | None = None,
) -> tuple[Tensor, Tensor]:
    """Fit one gate to each cell, so that each band's gated log-determinant is largest.

    The gates are sigmoids of logits, which start from a standard normal and are trained by Adam.

    Args:
        kernel: The kernel V of F bands of P cells, of shape `(F, P, P)`, as from `dpp_kernel`,
            and multiplied by `kernel_scale`.
        seed: The seed of the starting logits. Torch's global generator is not used.
        steps: The number of Adam steps.
        learning_rate: Adam's learning rate.
        on_step: A function that is called after each step with the number of steps done.

    Returns:
        The gates, of shape `(F, P)`, and the bands' scores, of shape `(F,)`. A band's score is its
        `gated_logdet` with those gates.
    """
    seed, steps = whole_number("seed", seed), whole_number("steps", steps, least=0)
    if not 0 <= learning_rate < math.inf:
        raise ValueError(f"learning_rate: expected a finite rate of 0 or more, got {learning_rate}")
    # Autograd cannot save a tensor that was made in inference mode.
    kernel = kernel.clone() if kernel.is_inference() else kernel.detach()
    # Drawn on the CPU so that a seed starts from the same gates on every device.
    generator = torch.Generator().manual_seed(seed)
    start = torch.randn(kernel.shape[:-1], generator=generator, dtype=kernel.dtype, device="cpu")
    logits = start.to(kernel.device).requires_grad_()
    device = kernel.device
    captured = can_capture_logdet(device)
    optimizer = Adam([logits], learning_rate, maximize=True)

    def ascend() -> None:
        optimizer.zero_grad()
        ops.gated_logdet(kernel, logits.sigmoid()).sum().backward()
        optimizer.step()

    take_step = graphs.Replayed(ascend) if captured else ascend
    with torch.enable_grad(), graphs.side_stream(device):
        for step in range(steps):
            take_step()
            if on_step is not None:
                on_step(step + 1)
    gates = logits.detach().sigmoid()
    return gates, ops.gated_logdet(kernel, gates)


def choose_band(
    scores: Sequence[float], frequencies: Sequence[float], *, tolerance: float = 0.05
) -> int:
    """Return the index of the finest band among those that score nearly as well as the best.

    All bands that fit a whole period into the training region score alike, so noise would decide
    which of them has the highest score.

    Args:
        scores: Each band's score, as from `fit_gates`.
        frequencies: Each band's frequency. The finest band has the highest.
        tolerance: Bands within this fraction of the best score count as tied. With 0, the highest
            score wins.

    Raises:
        FloatingPointError: If a score is not finite.
        ValueError: If no score is above 0, which is what a band with every gate shut scores.
    """
    return rank_bands(scores, frequencies, tolerance=tolerance)[0]


def rank_bands(
    scores: Sequence[float], frequencies: Sequence[float], *, tolerance: float = 0.05
) -> list[int]:
    """Return the indices of all the bands, best first.

    Each is the finest of the bands that tie with the best of those left. The arguments and the
    errors are those of `choose_band`.
    """
    ranked = order_bands(scores, frequencies, tolerance)
    if max(scores) <= 0:
        raise ValueError(
            f"scores: the best is {max(scores):.3g}, which is no better than shutting every gate, "
            "so no band can be chosen: multiply V by kernel_scale, or fit the gates for longer"
        )
    return ranked


def order_bands(
    scores: Sequence[float], frequencies: Sequence[float], tolerance: float
) -> list[int]:
    """`rank_bands`, whether or not the order means anything."""
    if len(scores) == 0 or len(scores) != len(frequencies):
        raise ValueError(
            f"scores: expected one for each of {len(frequencies)} frequencies, got {len(scores)}"
        )
    if not 0 <= tolerance < math.inf:
        raise ValueError(f"tolerance: expected a finite fraction of 0 or more, got {tolerance}")
    failed = [band for band, score in enumerate(scores) if not math.isfinite(score)]
    if failed:
        raise FloatingPointError(f"bands {failed} have no finite score, so none can be chosen")
    left, ranked = list(range(len(scores))), []
    while left:
        tied = [left[place] for place in tied_with_best([scores[b] for b in left], tolerance)]
        ranked.append(max(tied, key=lambda band: frequencies[band]))
        left.remove(ranked[-1])
    return ranked


def tied_with_best(scores: Sequence[float], tolerance: float) -> list[int]:
    """The indices of the scores that are within this fraction of the best."""
    least = max(scores) - tolerance * abs(max(scores))
    return [index for index, score in enumerate(scores) if score >= least]
