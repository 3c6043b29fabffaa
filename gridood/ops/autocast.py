"""Under autocast, the ops on kernels widen half-precision inputs, as torch's Cholesky does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gridood.ops.torch_internals import without_autocast

_HALVES = (torch.float16, torch.bfloat16)


def _is_half(arg: Any) -> bool:
    return isinstance(arg, Tensor) and arg.dtype in _HALVES


def widen_kernel(kernel: Tensor) -> Tensor:
    """Also removes the asymmetry of a few roundings, which in float32 would count as a fault."""
    wide = kernel.float()
    if wide.dim() < 2 or wide.shape[-1] != wide.shape[-2]:
        return wide  # The op refuses it, by name.
    rounding = 2 * torch.finfo(kernel.dtype).eps * (wide.abs() + wide.mT.abs())
    return torch.where((wide - wide.mT).abs() <= rounding, (wide + wide.mT) / 2, wide)


def autocast_kernel(op: Any) -> Callable[..., Any]:
    def widened(kernel: Tensor, *args: Any) -> Any:
        with without_autocast():
            rest = (arg.float() if _is_half(arg) else arg for arg in args)
            return op(widen_kernel(kernel) if _is_half(kernel) else kernel, *rest)

    return widened
