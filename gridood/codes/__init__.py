"""Codes: modules that turn points into the rates of cells."""

from gridood.codes.band_selection import select_bands
from gridood.codes.base import Code
from gridood.codes.decoding import Decoded, decode
from gridood.codes.grid import LEARNABLE, GridCode
from gridood.codes.ladders import PRESETS, fitting_ladder, preset_ladder
from gridood.codes.sphere import sphere_points
from gridood.codes.table import TableCode

__all__ = [
    "LEARNABLE",
    "PRESETS",
    "Code",
    "Decoded",
    "GridCode",
    "TableCode",
    "decode",
    "fitting_ladder",
    "preset_ladder",
    "select_bands",
    "sphere_points",
]
