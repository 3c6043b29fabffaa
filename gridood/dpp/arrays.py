"""Users' tensors, NumPy arrays and lists as tensors, and whether their values can be read."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from gridood._runtime.columns import stacked
from gridood.ops import torch_internals

Array = Tensor | np.ndarray | Sequence[Any]


def real_tensor(name: str, values: Any, features: Tensor | None) -> Tensor:
    """Shares an array's memory where torch can. Arrays and lists follow the features' device."""
    if isinstance(values, Tensor):
        if values.is_complex() or values.layout != torch.strided or values.is_nested:
            raise TypeError(f"{name} must be a dense tensor of real numbers")
        if features is not None and values.device != features.device:
            raise ValueError(
                f"{name} must be on {features.device} like features, got {values.device}"
            )
        return values
    if not torch.compiler.is_compiling():
        tensor = _from_array(name, values)
    elif (tensor := torch.as_tensor(values)).is_floating_point() and isinstance(values, Sequence):
        tensor = torch.as_tensor(values, dtype=torch.float64)  # As NumPy reads Python's floats.
    return tensor if features is None or features.is_cpu else tensor.to(features.device)


def _from_array(name: str, values: Any) -> Tensor:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular: pad it, and pass a mask") from error
    if isinstance(values, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array: pass its data, and say what is valid in mask")
    if array.dtype == object and array.ndim and name in ("features", "given", "query"):
        array = stacked(name, array)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise TypeError(f"{name} must hold real numbers of up to 64 bits, got {array.dtype}")
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned and array.dtype.isnative):
        return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))
    # A view makes the strides of dimensions of size 1 regular, where they could be negative.
    array = array.reshape(-1).reshape(array.shape) if array.size > 1 else array.copy()
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings():
        # It is only read.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def over_batch(name: str, tensor: Tensor, shape: Sequence[int], form: str, own_dims: int) -> Tensor:
    """Broadcasts over the batch. The last `own_dims` sizes must be right as they are."""
    if tensor.shape == shape:
        return tensor
    fits = own_dims <= tensor.dim() <= len(shape)
    for place, (got, wanted) in enumerate(zip(tensor.shape[::-1], shape[::-1], strict=False)):
        fits = fits and (got == wanted or (got == 1 and place >= own_dims))
    if not fits:
        raise ValueError(
            f"{name} must have shape {form} = {tuple(shape)}, got {tuple(tensor.shape)}"
        )
    return tensor.expand(shape)


def is_traced() -> bool:
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()  # type: ignore[attr-defined]
        or torch_internals.inside_transform()
    )


def has_fixed_shapes(tensor: Tensor) -> bool:
    """Whether the call is recorded or has no data. Asking would slow a small call by a sixth."""
    return (
        get_proxy_mode() is not None
        or tensor.untyped_storage().device.type == "meta"  # A fake tensor's is, too.
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )
