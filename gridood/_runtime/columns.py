"""A table's column of vectors, which NumPy sees as an array of objects."""

import numpy as np


def stacked(name: str, column: np.ndarray) -> np.ndarray:
    """The (N, D) array of a column with a vector in each cell. A missing cell is a row of NaN."""
    cells = [np.asarray(cell) for cell in column]
    present = [row for row, cell in enumerate(cells) if cell.ndim or not is_missing(cell.item())]
    for row in present:
        if cells[row].dtype == object and cells[row].ndim == 1:
            cells[row] = np.array([np.nan if is_missing(x) else x for x in cells[row]])
        if cells[row].ndim != 1 or cells[row].dtype.kind not in "biuf":
            raise TypeError(
                f"{name} must hold a vector of real numbers in each row,"
                f" but row {row} holds {column[row]!r:.60}"
            )
        if len(cells[row]) != len(cells[present[0]]):
            raise ValueError(
                f"{name} must be rectangular, but row {row} has {len(cells[row])} numbers"
                f" and row {present[0]} has {len(cells[present[0]])}"
            )
    if not present:
        if cells:
            raise ValueError(f"{name} holds no vector: all of its {len(cells)} rows are missing")
        return np.empty((0, 0), np.float32)
    if len(present) == len(cells):
        return np.stack(cells)
    gap = np.full(len(cells[present[0]]), np.nan, np.float16)  # The type that widens no other.
    return np.stack([cell if cell.ndim else gap for cell in cells])


def is_missing(value: object) -> bool:
    # pandas is not imported, and its NA has no truth value.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)
