"""The settings that put a run's training region where the points of its file lie."""

import warnings
from typing import Any

from gridood.errors import DataError, UnusedSettingWarning
from gridood.studies.relations.spec import RelationsSpec
from gridood.studies.relations.tasks import MAX_REGION_SIZE
from gridood.tasks.regions import Box

# Points match a region from the origin if they span this much of it on every axis.
_FILLED = 0.75
_LEAST_SIZE = 3


def region_settings(spec: RelationsSpec, points: Box) -> dict[str, Any]:
    """The fitted region, and the ladder that suits it unless the run names one."""
    asked = spec.region_size
    if (extent := spec.parts.code.on_meta_device.extent) is not None:
        box = _from_origin(spec, points, extent)
    elif _fills(points, asked):
        box = _cube(points, asked)
    else:
        size = min(max(points.size, _LEAST_SIZE), MAX_REGION_SIZE)
        box = (
            _cube(points, size)
            if _fills(points, size)
            else Box(points.low, points.high, size, points.floats)
        )

    is_as_asked = _FILLED * asked <= box.side <= asked * (1.02 if box.floats else 1)
    if "region_size" in spec.given and not is_as_asked:
        message = (
            f"region_size {asked} does not match {spec.data}, whose points lie in {points}, "
            "so the training region is fitted to those"
        )
        warnings.warn(message, UnusedSettingWarning, stacklevel=3)
    changes: dict[str, Any] = {"region_low": box.low, "region_high": box.high}
    changes |= {"region_size": box.size, "float_points": box.floats}
    # A region that is just as it was asked for has the ladder that generated problems would.
    is_plain = (
        not box.floats
        and box.side == asked
        and (asked == spec.declared_defaults()["region_size"] or _fills(points, asked))
    )
    if "ladder" in spec.settings and "ladder" not in spec.given and not is_plain:
        changes["ladder"] = "fit"
    return changes


def _fills(points: Box, size: int) -> bool:
    inside = not points.floats and min(points.low) >= 0 and max(points.high) < size
    return inside and min(points.spans) + 1 >= _FILLED * size


def _cube(points: Box, size: int) -> Box:
    return Box((0,) * len(points.low), (size - 1,) * len(points.low), size)


def _from_origin(spec: RelationsSpec, points: Box, extent: int) -> Box:
    """A bounded code is a table that begins at the origin, so the region must too."""
    low, high, size = int(min(points.low)), int(max(points.high)), spec.region_size
    if low < 0 or high >= size:
        raise DataError(
            f"{spec.data}: code {spec.code} ends at {extent - 1}, so it needs training points "
            f"from 0 to {size - 1}, got {low} to {high}"
        )
    return _cube(points, size if high + 1 >= _FILLED * size else max(high + 1, _LEAST_SIZE))
