"""Declares ops to torch. The native libraries add the CPU and CUDA kernels when they load."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gridood.ops import native
from gridood.ops.autograd import Rule, autograd_kernel
from gridood.ops.memory import call_native
from gridood.ops.torch_internals import without_autocast

_library = torch.library.Library("gridood", "DEF")
_BACKEND_SELECT = torch.DispatchKey.BackendSelect
_HALVES = (torch.float16, torch.bfloat16)


def declare(schema: str) -> Any:
    """Define `torch.ops.gridood.<name>` and return its one overload."""
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    return getattr(torch.ops.gridood, name).default


def register(
    op: Any,
    *,
    reference: Callable[..., Any],
    fake: Callable[..., Any],
    vmap: Callable[..., Any],
    rule: type[Rule] | None,
    autocast_to_float32: bool = False,
) -> None:
    """Give a declared op everything but its native kernels."""

    def on_other_devices(first: Tensor, *args: Any) -> Any:
        if first.is_cuda and native.start_cuda_late():
            return op(first, *args)
        native.warn_of_reference(first.device)
        return reference(first, *args)

    def select_backend(keyset: Any, *args: Any) -> Any:
        """For the BackendSelect key, the one key that even inference mode goes through."""
        # torch has one kernel for all cards, so those that the library cannot serve turn off here.
        if native.UNSERVED_CARDS and args[0].device in native.UNSERVED_CARDS:
            return on_other_devices(*args)
        return call_native(op.redispatch, keyset.remove(_BACKEND_SELECT), *args)

    _library.impl(op, on_other_devices, "CompositeExplicitAutograd")
    _library.impl(op, autograd_kernel(op, rule, reference), "Autograd", with_keyset=True)
    _library.impl(op, select_backend, "BackendSelect", with_keyset=True)
    torch.library.register_fake(op, fake, lib=_library)
    torch.library.register_vmap(op, vmap, lib=_library)
    if autocast_to_float32:
        for key in ("AutocastCPU", "AutocastCUDA"):
            _library.impl(op, _autocast_kernel(op), key)


def register_fallback(op: Any, fallback: Callable[..., Any]) -> None:
    """For an op without rules: what serves the devices on which it has no native kernel."""
    _library.impl(op, fallback, "CompositeExplicitAutograd")


def _autocast_kernel(op: Any) -> Callable[..., Any]:
    """Under autocast, the ops on kernels widen half-precision inputs, as torch's Cholesky does."""

    def widened(*args: Any) -> Any:
        with without_autocast():
            return op(*(arg.float() if _is_half(arg) else arg for arg in args))

    return widened


def _is_half(arg: Any) -> bool:
    return isinstance(arg, Tensor) and arg.dtype in _HALVES
