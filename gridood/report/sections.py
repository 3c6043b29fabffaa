"""What a study shows of one run on the page of `gridood inspect`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Tile:
    values: Tensor  # a map (Y, X) whose first row is the lowest, or a curve (X,). NaN is no data.
    label: str
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Gallery:
    """Small maps side by side, under one colour scale."""

    heading: str
    tiles: Sequence[Tile]
    ends: tuple[str, str]  # what the two ends of the scale mean
    limits: tuple[float, float] | None = None  # by default, each tile's own
    colours: str = "viridis"


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[str]]  # the headings first


@dataclass(frozen=True)
class Section:
    """A section of the page. Its caption says how to read it, or why there is nothing to show."""

    title: str
    caption: str
    items: Sequence["Figure | Gallery | Table | str"] = ()
