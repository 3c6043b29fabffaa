"""What every run needs, whatever it studies: settings, a runner, a folder and a result."""

from gridood._runtime.lazy import submodules_of

__getattr__ = submodules_of(__name__)
