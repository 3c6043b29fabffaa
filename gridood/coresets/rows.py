"""The items of one or several shards, read a few at a time as points of a lattice.

A point is an item's direction, scaled to length `RADIUS` and rounded to whole numbers. Every sum in
a product of two points is then a whole number below 2²⁴, which float32 holds exactly. So no
distance depends on the order of a sum, and with it on threads, ranks or the device.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridood._runtime.columns import stacked

RADIUS = 2048  # Coordinates up to here are exact in TF32 too.

Shard = Tensor | np.ndarray


class Rows:
    """Shards that are numbered through as one (N, D) array, and never copied whole."""

    def __init__(self, name: str, values: Any, device: torch.device | str | None) -> None:
        is_list = isinstance(values, list | tuple) and any(map(_is_shard, values[:1]))
        named = {f"{name}[{n}]": x for n, x in enumerate(values)} if is_list else {name: values}
        shards = {label: _shard(label, part) for label, part in named.items()}
        first = next(iter(shards.values()))
        self.home = first.device if isinstance(first, Tensor) else None
        self.device = torch.device(device or self.home or "cpu")
        filled = {label: shard for label, shard in shards.items() if len(shard)}
        self.shards = list(filled.values())
        self.width = (self.shards or [first])[0].shape[1]
        for label, shard in filled.items():
            if shard.shape[1] != self.width:
                raise ValueError(
                    f"{label} has {shard.shape[1]} numbers in each row,"
                    f" but {next(iter(filled))} has {self.width}"
                )
        self.starts = np.cumsum([0, *map(len, self.shards)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def points(self, index: np.ndarray) -> Tensor:
        """The points of the rows `index`, which ascends. A row with no direction holds NaN."""
        cuts = np.searchsorted(index, self.starts)
        parts = [
            _on_lattice(
                _gather(self.shards[n], index[cuts[n] : cuts[n + 1]] - self.starts[n]), self
            )
            for n in np.flatnonzero(np.diff(cuts))
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)


def _is_shard(value: Any) -> bool:
    return getattr(value, "ndim", None) == 2


def _shard(name: str, values: Any) -> Shard:
    shard: Shard
    if isinstance(values, Tensor):
        if values.is_complex() or values.layout != torch.strided or values.is_nested:
            raise TypeError(f"{name} must be a dense tensor of real numbers")
        shard = values.detach()
    elif isinstance(values, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array: pass its data, and say what is valid in mask")
    else:
        is_list = isinstance(values, list | tuple)
        shard = np.fromiter(values, object) if is_list else np.asarray(values)
        if shard.dtype == object and shard.ndim:
            shard = stacked(name, shard)
        if shard.dtype.kind not in "biuf" or shard.itemsize > 8:
            raise TypeError(f"{name} must hold real numbers of up to 64 bits, got {values!r:.60}")
    if shard.shape == (0,):
        shard = shard.reshape(0, 0)
    if shard.ndim != 2 or (len(shard) and not shard.shape[1]):
        raise ValueError(f"{name} must have shape (N, D) with D above 0, got {tuple(shard.shape)}")
    return shard


def _gather(shard: Shard, index: np.ndarray) -> Tensor:
    """A copy of these rows."""
    if isinstance(shard, Tensor):
        return shard[torch.from_numpy(index).to(shard.device)]
    return torch.from_numpy(np.ascontiguousarray(shard[index], shard.dtype.newbyteorder("=")))


def _on_lattice(x: Tensor, rows: Rows) -> Tensor:
    x = x.to(rows.device, torch.float64 if x.element_size() == 8 else torch.float32)
    x /= x.abs().amax(1, keepdim=True)  # No square may overflow or vanish.
    return x.mul_(RADIUS / x.norm(dim=1, keepdim=True)).round_().float()
