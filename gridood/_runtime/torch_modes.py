"""The state of torch that changes how a model computes: its modes, precision and hooks."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from gridood.errors import SpecError

_FILLED = (torch.zeros, torch.ones, torch.rand, torch.randn)
_REFILLS = {"copy_", "fill_", "zero_", "add_", "uniform_", "kaiming_uniform_", "normal_"}
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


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


def check_precision(precision: str, device: torch.device) -> None:
    """Refuse TF32 on a device that would ignore it."""
    if precision != "tf32":
        return
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        expected = f"float32 or bfloat16 on {device}, since TF32 needs an Ampere or newer GPU"
        raise SpecError("precision", expected, precision)


@contextlib.contextmanager
def matmul_precision(precision: str) -> Iterator[None]:
    """Let a GPU round float32 products to TF32 if the precision is tf32, and otherwise not.

    torch has an older and a newer API for this, and reading the older raises an error while they
    disagree. Inductor reads it, so both are set.
    """
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    newer = [backend.fp32_precision for backend in backends]
    if precision != "tf32" and set(newer) <= {"none", "ieee"}:
        yield
        return
    for backend in backends:
        backend.fp32_precision = "ieee"  # This agrees with every value of the older API.
    older = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for backend, before in zip(backends, newer, strict=True):
            # A value that was inherited from `torch.backends.fp32_precision` must be so again.
            backend.fp32_precision = "none"
            if backend.fp32_precision != before:
                backend.fp32_precision = before


def runs_as(base: type[nn.Module], module: nn.Module, *methods: str) -> bool:
    """Whether a call runs these methods of `base`, with no override, hook or compiler."""
    if any(
        getattr(module, kind) or getattr(nn.modules.module, f"_global{kind}") for kind in _HOOKS
    ):
        return False
    return getattr(module, "_compiled_call_impl", None) is None and all(
        name not in vars(module) and getattr(type(module), name, None) is getattr(base, name)
        for name in ("__call__", *methods)
    )
