"""Named ranges for Nsight and torch.profiler. They exist only when GRIDOOD_PROFILE=1 at import."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import torch

ENABLED = os.environ.get("GRIDOOD_PROFILE") == "1"

_P = ParamSpec("_P")
_R = TypeVar("_R")
_OFF = contextlib.nullcontext()

if ENABLED:
    import nvtx


@contextlib.contextmanager
def _range(name: str) -> Iterator[None]:
    with nvtx.annotate(name, domain="gridood"), torch.profiler.record_function(name):
        yield


def phase(name: str) -> contextlib.AbstractContextManager[None]:
    """Name the body of a `with` block as a range in a profile. Compiled code holds no ranges."""
    if ENABLED and not torch.compiler.is_compiling():
        return _range(name)
    return _OFF


def marked(name: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Mark each call of a function. With ranges off this returns the function itself."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        if not ENABLED:
            return function

        @functools.wraps(function)
        def inside_range(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            with phase(name):
                return function(*args, **kwargs)

        return inside_range

    return decorate
