"""Codes: modules that turn points into the rates of cells."""

from gridood.codes.base import Code
from gridood.codes.grid import LEARNABLE, PRESETS, GridCode, fitting_ladder, preset_ladder

__all__ = ["LEARNABLE", "PRESETS", "Code", "GridCode", "fitting_ladder", "preset_ladder"]
