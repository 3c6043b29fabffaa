"""Modes of torch that hold for a stretch of work."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FILLED = (torch.zeros, torch.ones, torch.rand, torch.randn)
_REFILLS = {"copy_", "fill_", "zero_", "add_", "uniform_", "kaiming_uniform_", "normal_"}


@contextlib.contextmanager
def torch_defaults() -> Iterator[None]:
    """New tensors are float32 and gradients are on, so that a seed gives the same run anywhere."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(before)


@contextlib.contextmanager
def shapes_only() -> Iterator[None]:
    """New tensors are on the meta device, and the usual ways to give them values are skipped.

    torch works out the shapes of those in Python, and takes two seconds to import what that needs.
    """
    with torch.device("meta"), _WithoutValues():
        yield


class _WithoutValues(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FILLED and kwargs.keys() <= {"dtype"}:
            return torch.empty(*args, **kwargs)
        if getattr(func, "__name__", None) in _REFILLS:
            tensor = args[0] if args else kwargs["tensor"]
            if tensor.is_meta:
                return tensor
        return func(*args, **kwargs)
