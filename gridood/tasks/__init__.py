"""Problem generators. They deal in integer points and know nothing of codes."""

from gridood._runtime.lazy import submodules_of

__getattr__ = submodules_of(__name__)
