"""A code that looks its rates up in the user's own table."""

import copy
import math
from collections.abc import Iterable
from typing import Any, Literal

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from gridood.codes import arguments
from gridood.codes.base import Code
from gridood.codes.locations import Locations
from gridood.codes.rate_table import RateTable, checked_table, point_text, refuse_too_many
from gridood.ops.checks import whole_number

Scaling = Literal["none", "table", "group", "cell"]
# By scaling: the axes of the rates (F, L, P) over which a peak is taken.
_PEAK_AXES = {"none": (), "table": (0, 1, 2), "group": (1, 2), "cell": (1,)}


class TableCode(Code):
    """A code that looks up recorded or simulated rates in a table.

    It maps points of shape `(..., D)` to rates of shape `(..., F * P)`. Each group of cells is one
    band. P is the size of the largest group, and smaller groups are padded with zeros. On a regular
    grid of locations, rates are interpolated linearly along each axis. A point that the table does
    not cover raises a `ValueError`. The table is saved in the `state_dict`.

    Args:
        rates: Rate maps of shape `(X, Y, ..., cells)` over the whole-numbered points from 0, or an
            array of shape `(L, cells)` if `locations` is given. Rates may be negative. A location
            with a NaN counts as unvisited, and is not covered.
        groups: The group of each cell, as whole numbers or names.
        locations: The place of each row of `rates`, of shape `(L, D)`. The places may lie on a
            regular grid or be scattered.
        frequencies: The frequency of each group or each cell, in cycles per unit of the locations.
            By default they are estimated from how fast the rates change between neighbours.
        repeat: A second measurement of `rates`, such as the maps of the session's other half.
            DPP attention then counts only the variety that the two share.
        unit: The distance between locations that counts as a distance of 1 between points.
        reach: A point that cannot be interpolated takes the rates of the nearest visited location
            within this distance. The default is 0 on a grid, and 6 times the usual spacing of
            scattered locations.
        scaling: Divide the rates by the largest absolute rate of the whole `"table"`, of each
            `"group"` or of each `"cell"`. With `"none"` they are left as they are.
        group_size: Keep at most this many cells of each group, evenly spaced through it.
    """

    cells: Tensor  # (groups, L, P)
    cells_again: Tensor | None  # likewise, from the table's `repeat`
    columns: Tensor  # (groups, P): each cell's place in the table, or -1
    group_frequencies: Tensor  # (groups,)
    band_indices: Tensor  # (F,): the groups that are computed

    has_gaps = True
    _was_checked = False

    def __init__(
        self,
        rates: ArrayLike | Tensor,
        groups: ArrayLike | Tensor,
        locations: ArrayLike | Tensor | None = None,
        *,
        frequencies: ArrayLike | Tensor | None = None,
        repeat: ArrayLike | Tensor | None = None,
        unit: float = 1.0,
        reach: float | None = None,
        scaling: Scaling = "none",
        group_size: int | None = None,
    ) -> None:
        super().__init__()
        if scaling not in _PEAK_AXES:
            raise ValueError(f"scaling: expected one of {', '.join(_PEAK_AXES)}, got {scaling!r}")
        if reach is not None and not 0 <= reach < math.inf:
            raise ValueError(f"reach: expected a finite distance of 0 or more, got {reach!r}")
        self.unit, self.scaling, self._reach = arguments.length("unit", unit), scaling, reach
        self.group_size = (
            None if group_size is None else whole_number("group_size", group_size, least=1)
        )
        self._arrange(checked_table(rates, groups, locations, frequencies, repeat))
        self._keep(band_indices=torch.arange(len(self.cells), device="cpu"))

    def of_bands(self, bands: Iterable[int] | None) -> "TableCode":
        """Return a code of only these bands, given as indices or a mask. It shares the rates."""
        kept = arguments.bands(bands, len(self.band_indices))
        shared = self.cells, self.cells_again, self.table
        code = copy.deepcopy(self, {id(part): part for part in shared})
        code.band_indices = self.band_indices[kept]
        return code

    @property
    def out_features(self) -> int:
        return len(self.band_indices) * self.cells.shape[2]

    @property
    def dimensions(self) -> int:
        return self.table.locations.shape[1]

    @property
    def frequencies(self) -> Tensor:
        return self.group_frequencies[self.band_indices]

    @property
    def band_names(self) -> tuple[str, ...]:
        return tuple(self.table.names[band] for band in self.band_indices.tolist())

    @property
    def band_sizes(self) -> list[int]:
        """How many cells each band has."""
        return (self.cell_numbers() >= 0).sum(1).tolist()

    @property
    def absent_cells(self) -> Tensor | None:
        return self.columns[self.band_indices] < 0 if self._is_padded else None

    def cell_numbers(self) -> Tensor:
        return self.columns[self.band_indices].cpu()

    def covers(self, points: Tensor) -> Tensor:
        return self.locations(self._rows_of(points))[2].view(points.shape[:-1])

    def by_band(self, points: Tensor) -> Tensor:
        return self._looked_up(self.cells, points)

    def by_band_again(self, points: Tensor) -> Tensor:
        return self._looked_up(self.cells if self.cells_again is None else self.cells_again, points)

    def _looked_up(self, cells: Tensor, points: Tensor) -> Tensor:
        flat = self._fine_enough(self._rows_of(points))
        rows, weights, covered = self.locations(flat)
        trusted = self._was_checked and self.training
        if points.is_cuda and (trusted or torch.cuda.is_current_stream_capturing()):
            # To raise, the host would have to wait for the GPU, which a CUDA graph forbids.
            weights = weights.where(covered[:, None], math.nan)
        elif not covered.all():
            raise ValueError(f"points: {self.gap_at(flat[~covered][0])}")
        _, count, size = cells.shape
        bags = rows[:, None] + self.band_indices[:, None] * count  # (N, F, K)
        weights = weights[:, None].expand_as(bags).flatten(0, 1).to(cells.dtype)
        rates = functional.embedding_bag(
            bags.flatten(0, 1), cells.flatten(0, 1), mode="sum", per_sample_weights=weights
        )
        return rates.view(*points.shape[:-1], len(self.band_indices), size)

    def train_within(self, side: int | None) -> None:
        self._was_checked = side is not None

    def gap_at(self, point: Tensor) -> str:
        places = self.locations.places
        low, high = (point_text(end.tolist()) for end in (places.amin(0), places.amax(0)))
        distance = self.locations.nearest(point[None].to(places))[1].item()
        return (
            f"the table does not cover {point_text(point.tolist())}: its visited locations span "
            f"{low} to {high}, the nearest is {distance:.4g} away, and its reach is "
            f"{self.locations.reach:.4g}"
        )

    def extra_repr(self) -> str:
        groups = zip(self.band_names, self.band_sizes, strict=True)
        listed = ", ".join(f"{name} ({size} cells)" for name, size in groups)
        return f"{listed} at {len(self.locations.places):,} locations"

    def _rows_of(self, points: Tensor) -> Tensor:
        if points.shape[-1:] != (self.dimensions,):
            found = tuple(points.shape)
            raise ValueError(f"points: expected shape (..., {self.dimensions}), got {found}")
        return points.reshape(-1, self.dimensions)

    def _arrange(self, table: RateTable) -> None:
        with torch.device("cpu"):
            members = [(table.groups == group).nonzero()[:, 0] for group in range(len(table.names))]
            members = [_evenly(columns, self.group_size) for columns in members]
            columns = torch.nn.utils.rnn.pad_sequence(members, batch_first=True, padding_value=-1)
            refuse_too_many(columns.numel() * len(table.rates), " with groups padded to one size")
            cells = self._by_group(table.rates, members)
            again = None if table.repeat is None else self._by_group(table.repeat, members)
            self.locations = Locations(table.locations / self.unit, table.visited, self._reach)
            given = table.frequencies * self.unit
            frequencies = given if len(given) else _estimated_frequencies(cells, self.locations)
        self.table, self._is_padded = table, bool((columns < 0).any())
        self.has_repeats = again is not None
        self._keep(cells=cells, cells_again=again, columns=columns, group_frequencies=frequencies)

    def _by_group(self, rates: Tensor, members: list[Tensor]) -> Tensor:
        """(L, cells) -> (groups, L, P), padded and scaled."""
        cells = rates.new_zeros(len(members), len(rates), max(map(len, members)))
        for group, own in zip(cells, members, strict=True):
            group[:, : len(own)] = rates[:, own].nan_to_num()
        if axes := _PEAK_AXES[self.scaling]:
            peaks = cells.amax(axes, keepdim=True).maximum(-cells.amin(axes, keepdim=True))
            cells /= peaks.where(peaks > 0, 1)
        return cells

    def _keep(self, **tensors: Tensor | None) -> None:
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # The table is no buffer, so that a cast never rounds it and a GPU never holds it twice.
        destination.update(self.table.state(f"{prefix}table."))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        keys, missing = [f"{prefix}table.{key}" for key in RateTable.STATE_KEYS], args[2]
        saved = {key: state.pop(key) for key in (*keys, f"{prefix}table.repeat") if key in state}
        missing += [key for key in keys if key not in saved]
        if saved.keys() >= set(keys):
            table = RateTable.from_state(saved, f"{prefix}table.")
            if table.digest != self.table.digest:
                if len(table.names) != len(self.table.names):
                    raise RuntimeError(f"{prefix}table: expected {len(self.table.names)} groups")
                device, dtype = self.cells.device, self.cells.dtype
                self._arrange(table)
                self.to(device).cells = self.cells.to(dtype)
        super()._load_from_state_dict(state, prefix, *args)


def _evenly(columns: Tensor, count: int | None) -> Tensor:
    count = min(count or len(columns), len(columns))
    return columns[torch.arange(count) * len(columns) // count]


def _estimated_frequencies(cells: Tensor, locations: Locations) -> Tensor:
    """Each group's root-mean-square spatial frequency, which is |∇ rate| / (2π deviation)."""
    pairs, frequencies = list(locations.neighbouring_rows()), []
    for rates in cells:
        slopes = sum(w * (rates[a] - rates[b]).double().square().mean().item() for a, b, w in pairs)
        variance = rates[locations.rows].double().var(0, correction=0).mean().item()
        frequencies.append(math.sqrt(slopes / variance) / math.tau if variance else 0.0)
    return torch.tensor(frequencies, dtype=torch.float64)
