"""Band selection: gates fitted to the kernel V, and the band that they choose."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gridood import ops
from gridood._runtime import graphs
from gridood.ops.checks import whole_number


def can_capture_logdet(device: torch.device) -> bool:
    """Whether a step that takes a gated log-det may run from a CUDA graph."""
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
    """Maximise each band's gated log-det with Adam: (F, P, P) -> gates (F, P), scores (F,)."""
    seed, steps = whole_number("seed", seed), whole_number("steps", steps, least=0)
    # Autograd cannot save a tensor that was made in inference mode.
    kernel = kernel.clone() if kernel.is_inference() else kernel.detach()
    # Drawn on the CPU so that a seed starts from the same gates on every device.
    generator = torch.Generator().manual_seed(seed)
    start = torch.randn(kernel.shape[:-1], generator=generator, dtype=kernel.dtype, device="cpu")
    logits = start.to(kernel.device).requires_grad_()
    device = kernel.device
    captured = can_capture_logdet(device)
    optimizer = torch.optim.Adam(
        [logits], lr=learning_rate, maximize=True, fused=True, capturable=captured
    )
    # The gradient of the scores' sum, which spares each step the sum itself.
    ones = kernel.new_ones(kernel.shape[:-2])

    def ascend() -> None:
        optimizer.zero_grad()
        ops.gated_logdet(kernel, logits.sigmoid()).backward(ones)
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
    """The band of highest frequency among those within `tolerance` of the best score.

    All bands that fit a whole period into the training region score alike, so a bare argmax
    (tolerance 0) picks among them by noise. The tolerance is a fraction of the best score.
    """
    if len(scores) == 0 or len(scores) != len(frequencies):
        raise ValueError(
            f"scores: expected one for each of {len(frequencies)} frequencies, got {len(scores)}"
        )
    if not 0 <= tolerance < math.inf:
        raise ValueError(f"tolerance: expected a finite fraction of 0 or more, got {tolerance}")
    failed = [band for band, score in enumerate(scores) if not math.isfinite(score)]
    if failed:
        raise FloatingPointError(f"bands {failed} have no finite score, so none can be chosen")
    best = max(scores)
    tied = [band for band, score in enumerate(scores) if score >= best - tolerance * abs(best)]
    return max(tied, key=lambda band: frequencies[band])


def rank_bands(
    scores: Sequence[float], frequencies: Sequence[float], *, tolerance: float = 0.05
) -> list[int]:
    """Every band, best first: each is what `choose_band` takes of those that are left."""
    ranked = [choose_band(scores, frequencies, tolerance=tolerance)]
    while left := [band for band in range(len(scores)) if band not in ranked]:
        place = choose_band(
            [scores[f] for f in left], [frequencies[f] for f in left], tolerance=tolerance
        )
        ranked.append(left[place])
    return ranked
