"""Step 1 of DPP attention: the kernel V, the gates fitted to it, and the band they choose."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from gridood import graphs, ops

# Keeps a location at which every cell is silent from having zero length.
_RATE_FLOOR = 1e-5
_LOCATIONS_PER_CHUNK = 2048
# V is a sum over locations, and a gate opens where it exceeds 1. A run scales the V of a larger
# region down to the paper's count, so that the same share of a band's harmonics passes.
REFERENCE_LOCATIONS = 10_000


def dpp_kernel(codes: Tensor, *, variance_weight: float = 1.0, bias: float = 0.1) -> Tensor:
    """The kernel V of each band, from the codes of N locations: (N, F, P) -> (F, P, P).

    Each location is scaled to unit length across all F * P cells. V is the Gram matrix of the
    result, with cell i weighted by sqrt(exp(variance_weight * variance_i + bias)). The sums are
    taken in float64; V is float64 for float64 codes and float32 otherwise.
    """
    if not isinstance(codes, Tensor) or not codes.is_floating_point():
        found = codes.dtype if isinstance(codes, Tensor) else type(codes).__name__
        raise TypeError(f"codes: expected a floating-point tensor, got {found}")
    if codes.dim() != 3:
        raise ValueError(
            "codes: expected shape (locations, bands, cells), as from GridCode.by_band, "
            f"got {tuple(codes.shape)}"
        )
    kernel = dpp_kernel_of_chunks(
        codes.split(_LOCATIONS_PER_CHUNK), variance_weight=variance_weight, bias=bias
    )
    return kernel.to(torch.promote_types(codes.dtype, torch.float32))


def dpp_kernel_of_chunks(
    chunks: Iterable[Tensor],
    *,
    variance_weight: float = 1.0,
    bias: float = 0.1,
    summed: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """`dpp_kernel` in float64, from codes (n, F, P) that arrive a few locations at a time.

    Where processes share the locations, `summed` adds a tensor up over them. Each needs at least
    one chunk, which may be empty.
    """
    count = 0
    gram = total = torch.zeros((), dtype=torch.float64)
    for codes in chunks:
        rates = codes.double() + _RATE_FLOOR
        rates = rates / torch.linalg.vector_norm(rates, dim=(1, 2), keepdim=True)
        by_band = rates.transpose(0, 1)  # (F, n, P)
        # In place, since V can take most of the memory.
        gram = gram.baddbmm_(by_band.mT, by_band) if gram.dim() else by_band.mT @ by_band
        total = total + rates.sum(0)
        count += len(codes)
    if summed is not None:
        gram, total, count = summed(gram), summed(total), int(summed(total.new_tensor(count)))
    if count < 2:
        raise ValueError(f"codes: expected at least 2 locations for a variance, got {count}")
    variance = (gram.diagonal(dim1=-2, dim2=-1) - total.square() / count) / (count - 1)
    quality = torch.exp((variance_weight * variance + bias) / 2)  # (F, P)
    return gram * (quality[:, :, None] * quality[:, None, :])


def kernel_scale(region: int, used: int) -> float:
    """The factor on a V that was summed over `used` of a region's locations."""
    return min(region, REFERENCE_LOCATIONS) / used


def can_capture_logdet(device: torch.device) -> bool:
    """Whether a step that takes a gated log-det may run from a CUDA graph."""
    # The reference's factorisation comes from libraries that may not allow capture.
    return graphs.enabled(device) and ops.backend("gated_logdet", device).name != "reference"


def fit_gates(
    kernel: Tensor,
    *,
    seed: int,
    steps: int = 600,
    learning_rate: float = 0.1,
    on_step: Callable[[int], None] | None = None,
) -> tuple[Tensor, Tensor]:
    """Maximise each band's gated log-det with Adam: (F, P, P) -> gates (F, P), scores (F,)."""
    kernel = kernel.detach()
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
