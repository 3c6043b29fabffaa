"""Under autocast, the ops on kernels widen half-precision inputs, as torch's Cholesky does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gridood.ops.torch_internals import without_autocast

_HALVES = (torch.float16, torch.bfloat16)


def _is_half(arg: Any) -> bool:
    return isinstance(arg, Tensor) and arg.dtype in _HALVES


def autocast_kernel(op: Any) -> Callable[..., Any]:
    def widened(*args: Any) -> Any:
        with without_autocast():
            return op(*(arg.float() if _is_half(arg) else arg for arg in args))

    return widened
