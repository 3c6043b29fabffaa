"""What a page is made of: sections, and the items in them. `gridood.report.page` writes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from torch import Tensor

from gridood.report.claims import Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Tile:
    values: Tensor  # a map (Y, X) whose first row is the lowest, or a curve (X,). NaN is no data.
    label: str
    notes: Sequence[str] = ()

    @property
    def is_curve(self) -> bool:
        return self.values.dim() == 1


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
class Picture:
    """A figure that is already drawn. Make one with `gridood.report.drawing.picture_of`."""

    name: str  # ends the names of its files
    title: str
    caption: str
    files: Mapping[str, bytes]  # by suffix; a page shows the "png"


@dataclass(frozen=True)
class Facts:
    """Pairs of a name and what it stands for."""

    commands: Sequence[tuple[str, str]] = ()
    texts: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Folded:
    """An item that is hidden until its summary is clicked."""

    summary: str
    item: Table | Facts | Gallery


Item: TypeAlias = "str | Table | Picture | Figure | Gallery | Verdict | Facts | Folded"


@dataclass(frozen=True)
class Section:
    """Its caption says how to read it, or why there is nothing to show."""

    title: str
    caption: str
    items: Sequence[Item] = ()
