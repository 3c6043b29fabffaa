"""Layers for your own models, and the base classes of the model that a run trains."""

from gridood._runtime.lazy import submodules_of
from gridood.nn.dpp_attention import DPPAttention
from gridood.nn.grid_encoder import GridEncoder
from gridood.nn.rotary import GridRotary, Rotations

__all__ = ["DPPAttention", "GridEncoder", "GridRotary", "Rotations"]
__getattr__ = submodules_of(__name__)
