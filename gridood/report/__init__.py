"""Claims, plots, pages and tables, made from results alone."""

from gridood._runtime.lazy import submodules_of

__getattr__ = submodules_of(__name__)
