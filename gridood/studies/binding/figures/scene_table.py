"""The paper's Table 1: two coloured shapes, coded by six feature units and one conjunctive unit.

Its figure and its verdicts need no training.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator

from matplotlib.figure import Figure

from gridood.report.claims import HELD, NOT_HELD, Verdict
from gridood.report.drawing import new_figure
from gridood.report.palette import MUTED

COLOURS, SHAPES = "RGB", "SCT"  # red, green, blue; square, circle, triangle
OBJECTS = tuple(colour + shape for colour in COLOURS for shape in SHAPES)
PAPERS_UNIT = ("RC", "GS", "BT")

Scene = tuple[str, str]
NAME = "binding-table-1"
TITLE = "Binding, Table 1. One conjunctive unit tells the confusable scenes apart"
CAPTION = (
    "Each shaded pair of scenes has the same colours and shapes, and so the same code in the "
    "first six units. The last unit tells them apart."
)


def encode(scene: Scene, unit: Collection[str] = ()) -> tuple[int, ...]:
    """The six feature units, and then the one that fires for any of the objects in `unit`."""
    features = (int(any(feature in thing for thing in scene)) for feature in COLOURS + SHAPES)
    return (*features, int(any(thing in unit for thing in scene)))


def confusable(unit: Collection[str] = ()) -> list[Scene]:
    """The scenes of two different objects that share their code with another, sorted by code."""
    codes = {scene: encode(scene, unit) for scene in itertools.combinations(OBJECTS, 2)}
    counts = Counter(codes.values())
    shared = [scene for scene, code in codes.items() if counts[code] > 1]
    return sorted(shared, key=codes.__getitem__, reverse=True)


def separating_units() -> Iterator[tuple[str, ...]]:
    """Of all 512 units that fire for some set of objects, those that leave no scene confusable."""
    for size in range(len(OBJECTS) + 1):
        yield from (unit for unit in itertools.combinations(OBJECTS, size) if not confusable(unit))


def rows() -> list[list[str]]:
    """The headings, and then each confusable scene with its code. Look-alikes are neighbours."""
    headings = ["scene", *COLOURS, *SHAPES, "/".join(PAPERS_UNIT)]
    return [headings] + [
        [" ".join(scene), *map(str, encode(scene, PAPERS_UNIT))] for scene in confusable()
    ]


def verdicts() -> list[Verdict]:
    others = f"{len(list(separating_units()))} of the 512 possible units do so."
    counts = (
        ("Features alone confuse 18 scenes", confusable(), 18, ""),
        ("One added unit confuses none", confusable(PAPERS_UNIT), 0, others),
    )
    return [
        Verdict(
            claim,
            f"the number of scenes that share a code must be {claimed}",
            HELD if len(found) == claimed else NOT_HELD,
            str(len(found)),
            note,
            "Table 1",
        )
        for claim, found, claimed, note in counts
    ]


def draw() -> Figure:
    """Rows come in pairs that the feature units confuse. Each pair shares a shade."""
    figure = new_figure(7.6, 5.6)
    panel = figure.subplots()
    panel.set_axis_off()
    headings, *cells = rows()
    shades = [["#e6eef6" if row // 2 % 2 else "white"] * len(headings) for row in range(len(cells))]
    widths = [0.2, *[0.1] * (len(headings) - 2), 0.2]
    table = panel.table(cells, shades, "center", widths, colLabels=headings, bbox=(0, 0, 1, 1))  # type: ignore[arg-type]
    for cell in table.get_celld().values():
        cell.set_edgecolor(MUTED)
    figure.suptitle(TITLE)
    figure.supxlabel(
        "Red, Green, Blue; Square, Circle, Triangle. The last unit fires for any of three objects.",
        fontsize=9,
    )
    return figure
