"""The items of one or several shards, read a few at a time as points of a lattice.

A point is an item's direction, scaled to length `RADIUS` and rounded to whole numbers. Every sum in
a product of two points is then a whole number below 2²⁴, which float32 holds exactly. So no
distance depends on the order of a sum, and with it on threads, ranks or the device.
"""

import tempfile
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gridood._runtime.columns import stacked
from gridood._runtime.devices import memory_of
from gridood.coresets.team import Team

RADIUS = 2048  # Coordinates up to here are exact in TF32 too.
BLOCK = 2048  # rows that are read at once
# A larger file may not stay in the page cache, of which a container gets only a share.
_CACHED_BYTES = 2**32

Shard = Tensor | np.ndarray


class Source(Protocol):
    def points(self, index: np.ndarray) -> Tensor:
        """The points of the rows `index`, which ascends. A row with no direction holds NaN."""


class Rows:
    """Shards that are numbered through as one (N, D) array, and never copied whole."""

    def __init__(self, name: str, values: Any, device: torch.device | str | None) -> None:
        is_list = isinstance(values, list | tuple) and any(map(_is_shard, values[:1]))
        named = {f"{name}[{n}]": x for n, x in enumerate(values)} if is_list else {name: values}
        shards = {label: _shard(label, part) for label, part in named.items()}
        first = next(iter(shards.values()))
        self.home = first.device if isinstance(first, Tensor) else None
        self.device = torch.device((self.home or "cpu") if device is None else device)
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
        cuts = np.searchsorted(index, self.starts)
        parts = []
        for n in np.flatnonzero(np.diff(cuts)):
            vectors = _gather(self.shards[n], index[cuts[n] : cuts[n + 1]] - self.starts[n])
            parts.append(on_lattice(vectors.to(self.device)))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def may_be_on_disk(self) -> bool:
        mapped = sum(x.nbytes for x in self.shards if isinstance(x, np.memmap))
        on_host = sum(x.nbytes for x in self.shards if not isinstance(x, Tensor) or x.is_cpu)
        return mapped > _CACHED_BYTES or on_host > memory_of(torch.device("cpu")) // 2


class Regrouped:
    """Points in a temporary file, where each part's lie together.

    A part's rows are scattered over the shards, so a disk would be read whole for every part.
    """

    def __init__(self, rows: Rows, parts: Sequence[np.ndarray], team: Team) -> None:
        order = np.concatenate(parts)
        self._device, self._places = rows.device, np.empty(len(rows), np.int64)
        self._places[order] = np.arange(len(order))
        with tempfile.TemporaryFile() as file:  # The map outlives its name and this handle.
            for block in team.counted("regroup", blocks(np.sort(order), 8 * BLOCK)):
                points, places = rows.points(block).short().cpu().numpy(), self._places[block]
                by_place = np.argsort(places)
                for run in np.split(by_place, np.flatnonzero(np.diff(places[by_place]) > 1) + 1):
                    file.seek(int(places[run[0]]) * points[0].nbytes)
                    file.write(points[run].tobytes())
            file.flush()
            self._points = np.memmap(file, np.int16, "r", shape=(len(order), rows.width))

    def points(self, index: np.ndarray) -> Tensor:
        return _gather(self._points, self._places[index]).to(self._device).float()


def on_lattice(vectors: Tensor) -> Tensor:
    """The points in these directions, in float32. It may overwrite the vectors."""
    x = vectors if vectors.dtype == torch.float64 else vectors.float()
    # A power of two changes no digit, and keeps the squares from overflowing or vanishing.
    largest = torch.maximum(x.amax(1, keepdim=True), -x.amin(1, keepdim=True))
    x /= largest / (2 * torch.frexp(largest).mantissa)
    return x.mul_(RADIUS / x.norm(dim=1, keepdim=True)).round_().float()


def blocks(index: np.ndarray, size: int = BLOCK) -> list[np.ndarray]:
    return [index[start : start + size] for start in range(0, len(index), size)]


def sample(index: np.ndarray, size: int) -> np.ndarray:
    """At most so many of the rows, drawn evenly and the same each time, in their order."""
    if len(index) <= size:
        return index
    return index[np.sort(np.random.default_rng(0).choice(len(index), size, replace=False))]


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
        shard = np.fromiter(values, object) if is_list else np.asanyarray(values)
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
        return shard.index_select(0, torch.from_numpy(index).to(shard.device))
    return torch.from_numpy(np.ascontiguousarray(shard[index], shard.dtype.newbyteorder("=")))
