"""When a native op that has no rules for autograd, tracers or transforms may be called."""

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from gridood.ops import native
from gridood.ops.torch_internals import inside_transform

CPU_LOADED = native.has_kernel("lstm_step", "cpu")


def is_eager(*tensors: Tensor) -> bool:
    """Whether these are ordinary tensors that are not empty, outside every tracer and transform."""
    return (
        not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        and not inside_transform()
        and all(
            type(tensor) in (Tensor, nn.Parameter)
            and tensor.numel() > 0
            and forward_ad.unpack_dual(tensor).tangent is None
            for tensor in tensors
        )
    )
