"""Checks of the arguments that the codes share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from gridood.ops.checks import whole_number


def length(name: str, value: Any) -> float:
    if not hasattr(value, "__float__") or not 0 < float(value) < math.inf:
        raise ValueError(f"{name}: expected a positive finite number, got {value!r}")
    return float(value)


def generator(seed: Any) -> torch.Generator:
    return torch.Generator().manual_seed(whole_number("seed", seed))


def orientations(angles: float | Sequence[float], band_count: int) -> list[float]:
    given = torch.as_tensor(angles, dtype=torch.float64, device="cpu")
    if given.shape not in ((), (band_count,)) or not given.isfinite().all():
        raise ValueError(
            f"orientations: expected one finite angle or {band_count}, one per band of the ladder, "
            f"got {angles}"
        )
    return given.expand(band_count).tolist()


def bands(chosen: Iterable[int] | None, band_count: int) -> list[int]:
    """Indices into a ladder, from indices or from a mask with one bool per band."""
    if chosen is None:
        return list(range(band_count))
    try:
        given: list[Any] = [band.tolist() if hasattr(band, "tolist") else band for band in chosen]
        is_mask = bool(given) and all(isinstance(band, bool) for band in given)
        kept = given if is_mask else [whole_number("bands", band) for band in given]
    except TypeError:
        raise TypeError(f"bands: expected a list of integers or a mask, got {chosen!r}") from None
    if is_mask:
        if len(given) != band_count or not any(given):
            raise ValueError(
                f"bands: expected a mask of {band_count}, one per band of the ladder and at least "
                f"one true, got {given}"
            )
        return [band for band, wanted in enumerate(given) if wanted]
    if not kept or len(set(kept)) < len(kept) or not all(0 <= band < band_count for band in kept):
        raise ValueError(f"bands: expected distinct indices from 0 to {band_count - 1}, got {kept}")
    return kept
