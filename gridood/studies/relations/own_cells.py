"""The code whose cells come from the user's own file: an .npz archive, or a table."""

import functools
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from gridood.codes import TableCode
from gridood.codes.rate_table import MAX_RATES_LOG2, RateTable, checked_table
from gridood.errors import DataError, DataWarning, SpecError
from gridood.runs.loading import stored_state
from gridood.runs.registry import register
from gridood.runs.settings import HIDDEN, TAKES_MEMORY
from gridood.studies.relations.codes import CODE_IN_STATE, CodePart
from gridood.studies.relations.ladders import Bands
from gridood.tasks.files.npz import is_archive, opened_archive

_IN_STATE = f"{CODE_IN_STATE}table."
_MOST_RATES = 2**MAX_RATES_LOG2
_KEYS, _OPTIONAL_KEYS = ["rates", "groups"], ["locations", "frequencies", "repeat"]
_LEAST_LIKENESS = 0.1  # between a group's rates and their repeat
_AXES = (["x", "y", "z"], [f"x_{axis}" for axis in range(1, 10)])
_CELL = re.compile(r"(.*?[^ _.:/-])[ _.:/-]+\d+")
_HEADER = "a header such as x,y,grid_1,grid_2,place_1, with GROUP_NUMBER for each cell"


@register("code", "table")
class Table(CodePart):
    """Your own cells, from the file that --table names. Each group of cells is a band."""

    table: str = ""
    """An .npz file or a CSV with the cells' rates at each location. To reuse the table that a run
    has stored, give that run's folder."""
    table_sha256: Annotated[str, HIDDEN] = ""
    """The digest of those cells. It is filled in when the file is read."""
    table_unit: Annotated[float, Field(gt=0)] = 1.0
    """The length of one unit of the task, in the table's units. With locations in metres, 0.01
    makes that unit a centimetre."""
    table_reach: Annotated[float, Field(ge=0)] = 0.0
    """A point that cannot be interpolated takes the rates of the nearest visited location within
    this distance, in the task's units. For scattered locations, 0 means 6 times their median
    spacing."""
    table_scaling: Literal["table", "group", "cell", "none"] = "table"
    """Scale the rates so that the whole table, each group or each cell has a peak of 1."""
    group_size: Annotated[int, Field(ge=0, le=2**31 - 1), TAKES_MEMORY] = 0
    """Use at most this many cells of each group, evenly spaced through it. 0 uses all."""

    stored_files = ("table",)

    def build(self, bands: Bands) -> TableCode:
        with torch.device("cpu"):  # On the meta device too, as the rates are shared and not copied.
            return self._whole.of_bands(bands)

    def unused(self) -> Iterable[str]:
        return self.left_alone("table_unit", "table_reach", "table_scaling", "group_size")

    def parsed(self) -> Mapping[str, Any]:
        # Once the file has been read, its cells name it, and its path does not.
        unread = self.table and not self.table_sha256
        return {"table": os.path.realpath(self.table) if unread else None}

    def check(self) -> None:
        self.spec.require("readout", lambda readout: not readout.stretches_points, "code")
        super().check()
        spec, axes = self.spec, self._whole.dimensions
        all_read = self.table_sha256 and (spec.data_sha256 or not spec.data)
        if all_read and spec.dimensions != axes:
            problems = spec.data or "the run"
            raise DataError(
                f"{self.table} has {axes} dimensions, but {problems} has {spec.dimensions}"
            )
        if self.spec.parts.readout.predicts_rates:
            low, high = (end.item() for end in self._whole.cells.aminmax())
            if low < 0 or high > 1:
                found = f"this table's run from {low:.3g} to {high:.3g}"
                expected = f"another: this one predicts rates from 0 to 1, and {found}"
                raise SpecError("readout", expected, self.spec.readout)

    def read_files(self) -> Mapping[str, Any]:
        table = self._contents()
        self.spec.file_contents[self.table, table.digest] = table
        decided: dict[str, Any] = {"table_sha256": table.digest}
        if "dimensions" not in self.spec.given and not self.spec.data:
            decided["dimensions"] = table.locations.shape[1]
        return decided

    def recover_files(self, state: Mapping[str, Tensor]) -> None:
        self.spec.file_contents[self.table, self.table_sha256] = self._in_state(state)

    def cautions(self) -> Iterable[str]:
        sizes, count = self._whole.band_sizes, len(self._whole.table.rates)
        if unvisited := count - len(self._whole.locations.places):
            yield (
                f"{unvisited:,} of the {count:,} locations of {self.table} lack some cell's rate, "
                "and count as unvisited"
            )
        if min(sizes) < max(sizes) and self.spec.parts.method.scores_bands:
            yield (
                f"the groups of {self.table} have {min(sizes)} to {max(sizes)} cells, and more "
                f"cells can score higher; --group-size {min(sizes)} compares them at one size"
            )
        if self._whole.has_repeats and (best := _best_likeness(self._whole)) < _LEAST_LIKENESS:
            yield (
                f"no group of {self.table} correlates with its repeat by more than {best:.2f}, so "
                "the bands' scores mean little; repeat must be laid out as rates is"
            )

    @functools.cached_property
    def _whole(self) -> TableCode:
        table = self._contents()
        try:
            return _arranged(
                table, self.table_unit, self.table_reach, self.table_scaling, self.group_size
            )
        except ValueError as error:
            raise DataError(f"{self.table}: {error}") from error

    def _contents(self) -> RateTable:
        if not self.table:
            raise SpecError("table", "a file of cells with code table", self.table)
        if (known := self.spec.file_contents.get((self.table, self.table_sha256))) is not None:
            return known
        path = Path(self.table).expanduser()
        if not path.exists():
            raise DataError(
                f"there is no table {path.absolute()}; "
                "to use the one that a run has stored, give that run's folder as --table"
            )
        if path.is_dir():
            return self._in_state(stored_state(path))
        status = path.stat()
        version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return self._as_named(_read(path, version))

    def _in_state(self, state: Mapping[str, Tensor]) -> RateTable:
        if any(_IN_STATE + key not in state for key in RateTable.STATE_KEYS):
            raise DataError(f"{self.table}: that run has stored no table")
        return self._as_named(RateTable.from_state(state, _IN_STATE))

    def _as_named(self, table: RateTable) -> RateTable:
        if self.table_sha256 not in ("", table.digest):
            raise DataError(f"{self.table} does not hold the cells whose digest the run names")
        return table


def _best_likeness(code: TableCode) -> float:
    """The highest correlation of any group's maps with those of the repeat."""
    assert code.cells_again is not None
    found, rows = [], code.locations.rows
    for pair in zip(code.cells, code.cells_again, strict=True):
        first, second = ((maps[rows] - maps[rows].mean(0)).flatten() for maps in pair)
        found.append(torch.cosine_similarity(first, second, dim=0).item())
    return max(found)


# A run builds its code several times, and a sweep checks many runs.
@functools.lru_cache(maxsize=2)
def _read(path: Path, version: object) -> RateTable:
    arrays = read_cells(path)
    try:
        return checked_table(**arrays)
    except ValueError as error:
        raise DataError(f"{path}: {error}") from error


@functools.lru_cache(maxsize=2)
def _arranged(table: RateTable, unit: float, reach: float, scaling: Any, size: int) -> TableCode:
    return TableCode(
        table.rates,
        np.array(table.names)[table.groups.numpy()],
        table.locations,
        frequencies=table.frequencies if len(table.frequencies) else None,
        repeat=table.repeat,
        unit=unit,
        reach=reach or None,
        scaling=scaling,
        group_size=size or None,
    )


def read_cells(path: Path) -> dict[str, np.ndarray]:
    """The arrays rates and groups, and any of the optional ones. Raises DataError."""
    if not is_archive(path):
        return _read_sheet(path)
    with opened_archive(path) as arrays:
        arrays.require(_KEYS)
        if "repeats" in arrays and "repeat" not in arrays:
            raise DataError(f"{path} has an array named repeats; name a second measurement repeat")
        keys = [key for key in _KEYS + _OPTIONAL_KEYS if key in arrays]
        headers = {key: arrays.header(key) for key in keys}
        for key, (shape, dtype) in headers.items():
            if dtype.hasobject:
                cure = f"numpy.asarray({key}, dtype={'str' if key == 'groups' else 'float'})"
                raise DataError(f"{path}: {key} holds Python objects; save it as {cure}")
            if np.prod(shape, dtype=float) > _MOST_RATES:
                raise DataError(f"{path}: {key}: expected at most {_MOST_RATES:,} values: {shape}")
        return {key: arrays.read(key, *shape) for key, (shape, _) in headers.items()}


def _read_sheet(path: Path) -> dict[str, np.ndarray]:
    from gridood.tasks.files.table import find_table, listed

    table = find_table(path, header=True)
    axes = _axes(path, table.names)
    others = [name for name in table.names if name not in axes]
    groups = _groups(others)
    if not axes or not groups:
        raise DataError(f"{path}: expected {_HEADER}, got {listed(table.names)}")
    if extra := [name for name in others if name not in groups and not _is_unnamed(name)]:
        message = f"{path}: left out column {listed(extra)}, as a cell's is named GROUP_NUMBER"
        warnings.warn(message, DataWarning, stacklevel=2)
    if table.count_rows(most := _MOST_RATES // len(groups)) > most:
        raise DataError(
            f"{path}: expected at most {most:,} rows of {len(groups):,} cells, got more"
        )
    cells = table.read().dropna(how="all")
    if cells.empty:
        raise DataError(f"{path} has no rows below its header")
    locations = np.stack([table.numbers(cells[name]) for name in axes], 1)
    if len(bad := np.argwhere(~np.isfinite(locations))):
        row, axis = bad[0]
        raise DataError(f"{table.place(cells.index[row], axes[axis])}: expected a coordinate")
    rates = np.stack([table.numbers(cells[name]) for name in groups], 1)
    if len(empty := np.flatnonzero(np.isnan(rates).all(0))):
        raise DataError(f"{path}: column {list(groups)[empty[0]]} has no rates; leave it out")
    return {"rates": rates, "groups": np.array(list(groups.values())), "locations": locations}


def _axes(path: Path, names: list[str]) -> list[str]:
    """The columns x, y and z, or x_1, x_2 and so on, in that order."""
    by_key = {name.casefold(): name for name in names}
    for spelling in _AXES:
        found = [key for key in spelling if key in by_key]
        if found != spelling[: len(found)]:
            lacking = next(key for key in spelling if key not in found)
            raise DataError(f"{path} has a column {by_key[found[-1]]}, but no column {lacking}")
        if found:
            return [by_key[key] for key in found]
    return []


def _groups(names: list[str]) -> dict[str, str]:
    """Each cell's group, by its column. A header may also repeat the group's name alone."""
    matches = {name: _CELL.fullmatch(name) for name in names if not _is_unnamed(name)}
    stems = {name: match[1] if match else None for name, match in matches.items()}
    known = set(stems.values())
    spellings: dict[str, str] = {}
    groups = {}
    for name, stem in stems.items():
        if group := name if name in known else stem:
            groups[name] = spellings.setdefault(group.casefold(), group)
    return groups


def _is_unnamed(name: str) -> bool:
    return name.startswith("Unnamed: ")
