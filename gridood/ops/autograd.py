"""Autograd kernels that behave as a built-in op's do.

`torch.library.register_autograd` gives rules that `torch.func` refuses and that drop forward-mode
tangents, so the ops fill the dispatcher's Autograd key themselves.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gridood.ops import native
from gridood.ops import torch_internals as internals
from gridood.ops.memory import call_native

# The dispatch keys of the call that a rule is serving. Going on from them saves a second dispatch.
_call = threading.local()


class Rule(internals.Function):  # type: ignore[misc]
    """A reverse-mode rule for one level of autograd. `forward` takes the op's own arguments."""


def below_autograd(op: Callable[..., Any], *args: Any) -> Any:
    """Call an op from a rule's `forward`."""
    keyset = vars(_call).pop("keyset", None)
    with internals.without_autograd():
        if keyset is not None:
            return _after_autograd(op, keyset, args)
        if not internals.inside_transform():
            return op(*args)
        # A rule's forward switches gradients off, but the enclosing transforms still need them.
        with torch.enable_grad(), internals.set_forward_grad_enabled(True):
            return op(*args)


def _after_autograd(op: Any, keyset: Any, args: tuple[Any, ...]) -> Any:
    # BackendSelect's trip through Python is saved, unless it has cards to tell apart.
    if native.UNSERVED_CARDS:
        return op.redispatch(internals.keys_after_autograd(keyset), *args)
    return call_native(op.redispatch, internals.keys_of_backend(keyset), *args)


def rule_from_reference(op: Callable[..., Any], reference: Callable[..., Any]) -> type[Rule]:
    """A rule that runs `op` forward and differentiates `reference`, for the rare derivatives."""

    class ThroughReference(Rule):
        @staticmethod
        def forward(ctx: Any, *args: Any) -> Any:
            ctx.save_for_backward(*(arg if isinstance(arg, Tensor) else None for arg in args))
            ctx.constants = [None if isinstance(arg, Tensor) else arg for arg in args]
            return below_autograd(op, *args)

        @staticmethod
        def backward(ctx: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
            saved = zip(ctx.saved_tensors, ctx.constants, strict=True)
            args = [constant if tensor is None else tensor for tensor, constant in saved]
            varied = {i: args[i] for i, needed in enumerate(ctx.needs_input_grad) if needed}
            floats = [i for i, grad in enumerate(output_grads) if _is_float(grad)]

            def float_outputs(inputs: dict[int, Tensor]) -> list[Tensor]:
                outputs = reference(*(inputs.get(i, arg) for i, arg in enumerate(args)))
                return [outputs[i] for i in floats]

            pull_back = torch.func.vjp(float_outputs, varied)[1]
            (grads,) = pull_back([output_grads[i] for i in floats])
            return tuple(grads.get(i) for i in range(len(args)))

    return ThroughReference


def _is_float(grad: Tensor | None) -> bool:
    return grad is not None and grad.is_floating_point()


def _has_tangent(arg: Any) -> bool:
    # There is only ever level 0. A compiled graph enters it without telling `forward_ad`.
    return isinstance(arg, Tensor) and internals.unpack_dual(arg, 0)[1] is not None


def autograd_kernel(
    op: Any, rule: type[Rule] | None, reference: Callable[..., Any]
) -> Callable[..., Any]:
    """The kernel for the Autograd key. `rule` is None for an op with only integer outputs."""

    def kernel(keyset: Any, *args: Any) -> Any:
        if rule is not None:
            if any(map(_has_tangent, args)) or (
                not internals.AVAILABLE and internals.inside_transform()
            ):
                return reference(*args)
            if torch.is_grad_enabled() and internals.any_requires_grad(*args):
                if not internals.inside_transform():
                    _call.keyset = keyset
                    try:
                        return rule.apply(*args)
                    finally:
                        _call.keyset = None
                with internals.allow_rules_in_transform():
                    return rule.apply(*args)
        with internals.without_autograd():
            return _after_autograd(op, keyset, args)

    return kernel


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

    It goes through ordinary ops, for the backward passes that a kernel cannot serve.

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
