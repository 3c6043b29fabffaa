"""The user's own cells, checked and in one form: a row of rates for each location."""

import functools
import hashlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

MAX_RATES_LOG2, _MOST_DIMENSIONS = 29, 8


@dataclass(frozen=True, eq=False)
class RateTable:
    """Make one with `checked_table`. Its tensors are on the CPU."""

    locations: Tensor  # (L, D) float64, sorted
    rates: Tensor  # (L, cells) float32. An unvisited location's are all NaN.
    groups: Tensor  # (cells,): indices into `names`
    frequencies: Tensor  # (groups,), or (0,) if none were given
    names: tuple[str, ...]
    repeat: Tensor | None = None  # like `rates`, from a second measurement, with 0 for NaN

    STATE_KEYS = ("locations", "rates", "visited", "groups", "frequencies", "names")

    @property
    def visited(self) -> Tensor:
        return ~self.rates[:, 0].isnan()

    @functools.cached_property
    def digest(self) -> str:
        """The same for the same cells, however a file stores them."""
        state = hashlib.sha256()
        for tensor in self.state().values():
            state.update(str(tuple(tensor.shape)).encode())
            state.update(tensor.contiguous().numpy().data)
        return state.hexdigest()

    def state(self, prefix: str = "") -> dict[str, Tensor]:
        """Tensors for a state dict. They hold no NaN, so that equal states compare as equal."""
        rates = self.rates if self.visited.all() else self.rates.nan_to_num()
        names = torch.frombuffer(bytearray(json.dumps(self.names).encode()), dtype=torch.uint8)
        tensors = self.locations, rates, self.visited, self.groups, self.frequencies, names
        state = {prefix + key: t for key, t in zip(self.STATE_KEYS, tensors, strict=True)}
        return state if self.repeat is None else state | {f"{prefix}repeat": self.repeat}

    @staticmethod
    def from_state(state: Mapping[str, Tensor], prefix: str = "") -> "RateTable":
        locations, rates, visited, groups, frequencies, text = (
            state[prefix + key].cpu() for key in RateTable.STATE_KEYS
        )
        rates = rates if visited.all() else rates.where(visited[:, None], math.nan)
        names = tuple(json.loads(text.numpy().tobytes()))
        repeat = state[key].cpu() if (key := f"{prefix}repeat") in state else None
        return RateTable(locations, rates, groups, frequencies, names, repeat)


def checked_table(
    rates: ArrayLike | Tensor,
    groups: ArrayLike | Tensor,
    locations: ArrayLike | Tensor | None = None,
    frequencies: ArrayLike | Tensor | None = None,
    repeat: ArrayLike | Tensor | None = None,
) -> RateTable:
    """The arguments are those of `TableCode`. Raises ValueError, which names what is wrong."""
    values = _numbers("rates", rates)
    if values.ndim < 2 or not values.size:
        raise ValueError(f"rates: expected shape (..., cells) with locations, got {values.shape}")
    refuse_too_many(values.size)
    names, members = _groups(_array(groups), values.shape)
    places = _locations(locations, values.shape[:-1])
    order = np.lexsort(places.T[::-1])
    places = places[order]
    if len(twice := np.flatnonzero((places[1:] == places[:-1]).all(1))):
        raise ValueError(
            f"locations: {point_text(places[twice[0]].tolist())} has more than one row; "
            "average the rates at each location"
        )
    again = None if repeat is None else _numbers("repeat", repeat)
    if again is not None and again.shape != values.shape:
        raise ValueError(f"repeat: expected the shape of rates, {values.shape}, got {again.shape}")
    values = _in_order(values, order)
    if again is not None:
        again = _in_order(again, order)
        _mark_unvisited("repeat", again, places)
        values[np.isnan(again)] = np.nan
    _mark_unvisited("rates", values, places)
    given = _frequencies(frequencies, members, len(names))
    locations, rates, groups, frequencies = map(torch.from_numpy, (places, values, members, given))
    repeat = None if again is None else torch.from_numpy(again).masked_fill(rates.isnan(), 0)
    return RateTable(locations, rates, groups, frequencies, names, repeat)


def _in_order(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """A new float32 array, with a row for each location."""
    with np.errstate(over="ignore"):
        values = values.reshape(len(order), -1)[order].astype(np.float32, copy=False)
    values += 0  # turns -0 into 0, for the digest
    return values


def refuse_too_many(rates: int, counted: str = "") -> None:
    if rates > 2**MAX_RATES_LOG2:
        raise ValueError(f"rates: expected at most 2^{MAX_RATES_LOG2}{counted}, got {rates:,}")


def point_text(point: list[float]) -> str:
    return f"({', '.join(f'{part:.10g}' for part in point)})"


def _array(given: ArrayLike | Tensor) -> np.ndarray:
    if isinstance(given, Tensor):
        return (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
    if isinstance(given, np.ma.MaskedArray) and given.dtype.kind in "biuf":
        return np.ma.filled(given.astype(np.float64), np.nan)
    return np.asarray(given)


def _numbers(name: str, given: ArrayLike | Tensor) -> np.ndarray:
    if (values := _array(given)).dtype.kind not in "biuf":
        raise ValueError(f"{name}: expected real numbers, got {values.dtype}")
    return values


def _groups(labels: np.ndarray, shape: tuple[int, ...]) -> tuple[tuple[str, ...], np.ndarray]:
    """Numbered groups come in the order of their numbers, and named ones as they first appear."""
    if labels.size != shape[-1] or labels.size not in labels.shape:
        moved = "; the cells must be the last axis" if labels.size in shape[:-1] else ""
        raise ValueError(
            f"groups: expected one for each of the {shape[-1]} cells of rates {shape}, "
            f"got shape {labels.shape}{moved}"
        )
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all() or (labels % 1).any():
            raise ValueError("groups: expected whole numbers or names, got fractions or NaN")
        labels = labels.astype(np.int64)
    texts = [(x.decode() if isinstance(x, bytes) else str(x)).strip() for x in labels.flat]
    names = list(dict.fromkeys(texts))
    if bad := [name for name in names if not name or not name.isprintable()]:
        raise ValueError(f"groups: expected names that can be printed, got {bad[0]!r}")
    if all(re.fullmatch(r"-?\d+", name) for name in names):
        names.sort(key=int)
    places = {name: place for place, name in enumerate(names)}
    return tuple(names), np.array([places[text] for text in texts], np.int64)


def _locations(given: ArrayLike | Tensor | None, shape: tuple[int, ...]) -> np.ndarray:
    places = (
        np.moveaxis(np.indices(shape), 0, -1) if given is None else _numbers("locations", given)
    )
    if places.shape == shape and len(shape) == 1:
        places = places[:, None]
    count = math.prod(shape)
    if places.shape[:-1] not in (shape, (count,)) or not 1 <= places.shape[-1] <= _MOST_DIMENSIONS:
        raise ValueError(
            f"locations: expected shape ({count}, D) with D from 1 to {_MOST_DIMENSIONS}, one for "
            f"each row of rates, got {places.shape}"
        )
    places = places.reshape(count, -1).astype(np.float64) + 0
    if len(bad := np.flatnonzero(~np.isfinite(places).all(1))):
        found = point_text(places[bad[0]].tolist())
        raise ValueError(f"locations: expected finite numbers, got {found} in row {bad[0]}")
    return places


def _mark_unvisited(name: str, values: np.ndarray, places: np.ndarray) -> None:
    if np.isinf(values).any():
        row, cell = np.argwhere(np.isinf(values))[0]
        place = point_text(places[row].tolist())
        raise ValueError(f"{name}: cell {cell} is infinite or too large for float32 at {place}")
    missing = np.isnan(values)
    if len(empty := np.flatnonzero(missing.all(0))):
        raise ValueError(f"{name}: cell {empty[0]} has no rate at any location; leave it out")
    unvisited = missing.any(1)
    if (count := int((~unvisited).sum())) < 2:
        raise ValueError(f"{name}: expected at least 2 locations without a NaN, got {count}")
    values[unvisited] = np.nan


def _frequencies(given: ArrayLike | Tensor | None, members: np.ndarray, count: int) -> np.ndarray:
    if given is None:
        return np.zeros(0)
    values = _numbers("frequencies", given).astype(np.float64).ravel()
    if len(values) not in (count, len(members)) or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(
            f"frequencies: expected a number of 0 or more for each of the {count} groups or of the "
            f"{len(members)} cells, got {np.array2string(values, threshold=8)}"
        )
    return values if len(values) == count else np.bincount(members, values) / np.bincount(members)
