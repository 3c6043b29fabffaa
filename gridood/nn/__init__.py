"""Modules that never see a config: attention over cells, reasoners and read-outs."""

from gridood._runtime.lazy import submodules_of

__getattr__ = submodules_of(__name__)
