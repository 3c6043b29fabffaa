"""Which tensors are on the pretend GPU. All are CPU tensors, but some have a marked storage."""

import torch
from torch import Tensor

GPU = torch.device("cuda", 0)


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        try:
            return hasattr(tensor.untyped_storage(), "on_pretend_gpu")
        except NotImplementedError:  # a wrapper of torch.func's, which has no storage
            return False


def place_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        tensor.untyped_storage().on_pretend_gpu = True
    return tensor


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(*value)
    return found


def with_tensors(value, change):
    """The value, with each tensor in it changed."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, (list, tuple)):
        return [with_tensors(part, change) for part in value]
    if isinstance(value, dict):
        return {name: with_tensors(part, change) for name, part in value.items()}
    return value
