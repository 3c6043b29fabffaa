"""The paper's Table 1: two coloured shapes, coded by six feature units and one conjunctive unit."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator

COLOURS, SHAPES = "RGB", "SCT"  # red, green, blue; square, circle, triangle
OBJECTS = tuple(colour + shape for colour in COLOURS for shape in SHAPES)
PAPERS_UNIT = ("RC", "GS", "BT")

Scene = tuple[str, str]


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
