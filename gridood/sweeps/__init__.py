"""Many runs: the grid of their settings, the store of their results, and where they are done."""

from gridood._runtime.lazy import submodules_of

__getattr__ = submodules_of(__name__)
