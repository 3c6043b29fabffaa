"""Latitude and longitude as points in space, where a code has no seam."""

import math

import torch
from torch import Tensor

from gridood.codes import arguments

EARTH_RADIUS_KM = 6371.0


def sphere_points(latitude: Tensor, longitude: Tensor, radius: float = EARTH_RADIUS_KM) -> Tensor:
    """Turn latitudes and longitudes into points on a sphere, for a code with `dimensions=3`.

    Args:
        latitude: Degrees from -90 to 90, of any shape `(...)`.
        longitude: Degrees, in a shape that broadcasts with the latitudes.
        radius: The sphere's radius, whose unit is also that of the code's periods. The default is
            the Earth's, in kilometres.

    Returns:
        The points, of shape `(..., 3)`. They are float64 if the degrees are a float64 tensor or
        array, and otherwise float32.
    """
    radius = arguments.length("radius", radius)
    given = [torch.as_tensor(degrees).dtype for degrees in (latitude, longitude)]
    dtype = torch.float64 if torch.float64 in given else torch.float32
    latitude, longitude = torch.broadcast_tensors(
        *(torch.as_tensor(degrees, dtype=torch.float64) for degrees in (latitude, longitude))
    )
    if torch.compiler.is_compiling():  # Raising would break the graph.
        latitude = latitude.masked_fill(latitude.abs() > 90, math.nan)
    elif (outside := latitude[latitude.abs() > 90]).numel():
        raise ValueError(
            f"latitude: expected degrees from -90 to 90, got {outside[0].item()}. "
            "Latitude comes first, and then longitude."
        )
    north, east = latitude.deg2rad(), longitude.deg2rad()
    axes = north.cos() * east.cos(), north.cos() * east.sin(), north.sin()
    return (radius * torch.stack(axes, dim=-1)).to(dtype)
