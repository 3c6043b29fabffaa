"""Gradients through ordinary ops, for the backward passes that a kernel cannot serve."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def has_memory(tensor: Tensor) -> bool:
    """False for a batch of gradients under vmap, which no kernel can be handed."""
    try:
        tensor.untyped_storage()
    except NotImplementedError:
        return False
    return True


def recomputed_gradients(
    function: Callable[..., Tensor | Sequence[Tensor]], inputs: Sequence[Tensor], *grads: Tensor
) -> tuple[Tensor | None, ...]:
    """The gradient of each input that requires one, given those of `function`'s outputs.

    `torch.func.vjp` would refuse to run under the hooks that checkpointing puts on saved tensors.
    """
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(inputs[0].device.type, enabled=False):
        # Views keep the inputs apart, where one was computed from another.
        views = [tensor.view_as(tensor) for tensor in inputs]
        wanted = [view for view in views if view.requires_grad]
        found = iter(torch.autograd.grad(function(*views), wanted, grads, None, create_graph))
    return tuple(next(found) if view.requires_grad else None for view in views)
