"""Files of the user's own cells: an .npz archive, or a table with one location to a row."""

import re
import warnings
from pathlib import Path

import numpy as np

from gridood.errors import DataError, DataWarning
from gridood.tasks.files.npz import is_archive, opened_archive

_KEYS, _OPTIONAL_KEYS = ["rates", "groups"], ["locations", "frequencies"]
_AXES = (["x", "y", "z"], [f"x_{axis}" for axis in range(1, 10)])
_CELL = re.compile(r"(.*?[^ _.:/-])[ _.:/-]+\d+")
_HEADER = "a header such as x,y,grid_1,grid_2,place_1, with GROUP_NUMBER for each cell"


def read_cells(path: Path, most_rates: int) -> dict[str, np.ndarray]:
    """The arrays rates and groups, and any locations and frequencies. Raises DataError."""
    if not is_archive(path):
        return _read_sheet(path, most_rates)
    with opened_archive(path) as arrays:
        arrays.require(_KEYS)
        keys = [key for key in _KEYS + _OPTIONAL_KEYS if key in arrays]
        headers = {key: arrays.header(key) for key in keys}
        for key, (shape, dtype) in headers.items():
            if dtype.hasobject:
                cure = f"numpy.asarray({key}, dtype={'str' if key == 'groups' else 'float'})"
                raise DataError(f"{path}: {key} holds Python objects; save it as {cure}")
            if np.prod(shape, dtype=float) > most_rates:
                raise DataError(f"{path}: {key}: expected at most {most_rates:,} values: {shape}")
        return {key: arrays.read(key, *shape) for key, (shape, _) in headers.items()}


def _read_sheet(path: Path, most_rates: int) -> dict[str, np.ndarray]:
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
    if table.count_rows(most := most_rates // len(groups)) > most:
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
