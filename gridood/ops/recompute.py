"""Gradients through ordinary ops, for the backward passes that a kernel cannot serve."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def has_memory(*grads: Tensor | None) -> bool:
    """False for a batch of gradients under vmap, which no kernel can be handed."""
    try:
        for grad in grads:
            if grad is not None:
                grad.untyped_storage()
    except NotImplementedError:
        return False
    return True


def recomputed_gradients(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], *grads: Tensor | None
) -> tuple[Tensor | None, ...]:
    """The gradient of each input that requires one, given those of `function`'s outputs.

    None may stand for an output's gradient, or for any input but the first. `torch.func.vjp` would
    refuse to run under the hooks that checkpointing puts on saved tensors.
    """
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(inputs[0].device.type, enabled=False):
        # Views keep the inputs apart, where one was computed from another.
        views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        wanted = {
            i: view for i, view in enumerate(views) if view is not None and view.requires_grad
        }
        pairs = [pair for pair in zip(function(*views), grads, strict=True) if pair[1] is not None]
        outputs, given = zip(*pairs, strict=True)
        found = torch.autograd.grad(outputs, list(wanted.values()), given, None, create_graph)
    by_place = dict(zip(wanted, found, strict=True))
    return tuple(by_place.get(place) for place in range(len(inputs)))
