"""The geometry of one band in D dimensions: its D + 1 waves and its cells' phases.

One wave is a sum of the others, and so is its phase, so that a band maps space onto a D-torus.
In the plane the middle wave is the sum of the outer two. Otherwise all the waves sum to zero.
"""

import math

Vector = tuple[float, ...]


def simplex_waves(frequency: float, orientation: float, dimensions: int) -> list[Vector]:
    """Waves of equal length at equal angles, turned in the plane of the first two axes."""
    length = math.tau * frequency
    if dimensions == 1:
        return [(length,), (-length,)]
    if dimensions == 2:
        angles = (orientation + wave * math.pi / 3 for wave in range(3))
        return [(length * math.cos(angle), length * math.sin(angle)) for angle in angles]
    cos, sin = math.cos(orientation), math.sin(orientation)
    turned = [(cos * x - sin * y, sin * x + cos * y, *rest) for x, y, *rest in _corners(dimensions)]
    return [tuple(length * part for part in corner) for corner in turned]


def axis_waves(frequency: float, dimensions: int) -> list[Vector]:
    """The same lattice sheared, so that each axis has a wave of its own."""
    axes = range(dimensions)
    waves = [tuple(math.tau * frequency * (axis == wave) for axis in axes) for wave in axes]
    by_axis = (completed(parts) for parts in zip(*waves, strict=True))
    return list(zip(*by_axis, strict=True))


def cell_phases(count: int, dimensions: int) -> list[Vector]:
    """A lattice over the torus if `count` fills one, and otherwise a Kronecker sequence."""
    side, axes = round(count ** (1 / dimensions)), range(dimensions)
    if side**dimensions == count:
        nodes = (tuple(cell // side**axis % side for axis in axes) for cell in range(count))
        return [tuple(math.tau / side * part for part in completed(node)) for node in nodes]
    ratio = 2.0  # becomes the root of x^(D + 1) = x + 1, whose powers avoid every fraction
    for _ in range(64):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    return [
        completed(tuple(math.tau * (cell / ratio ** (axis + 1) % 1) for axis in axes))
        for cell in range(count)
    ]


def free_waves(dimensions: int) -> list[int]:
    """The D waves of which the other one is a sum."""
    return [0, 2] if dimensions == 2 else list(range(dimensions))


def period_in_wavelengths(dimensions: int) -> float:
    """The distance between neighbouring peaks of a cell: 1 on a line and 2 / √3 in the plane."""
    return math.sqrt(2 * dimensions / (dimensions + 1))


def completed(free: Vector) -> Vector:
    """The values of all D + 1 waves, from those of the free ones."""
    return (free[0], sum(free), free[1]) if len(free) == 2 else (*free, -sum(free))


def _corners(dimensions: int) -> list[Vector]:
    """Unit vectors to the corners of a regular simplex."""
    if dimensions == 1:
        return [(1.0,), (-1.0,)]
    rest = math.sqrt(1 - 1 / dimensions**2)
    others = [(-1 / dimensions, *(rest * part for part in c)) for c in _corners(dimensions - 1)]
    return [(1.0, *[0.0] * (dimensions - 1)), *others]
