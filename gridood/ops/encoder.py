"""`encoder_layer`: signature, fake, autograd and vmap rules."""

from typing import Any

import torch
from torch import Tensor

from gridood.ops import checks, native, reference, usage
from gridood.ops.autograd import Rule, below_autograd, rule_from_reference
from gridood.ops.registry import declare, register
from gridood.profiling import marked

_ARGUMENTS = "Tensor tokens, Tensor parameters, int kept, int heads, int head_size, int mlp_size"
_forward = declare(f"encoder_layer({_ARGUMENTS}) -> Tensor")
_backward = declare(
    f"encoder_layer_backward({_ARGUMENTS}, Tensor updated_grad) -> (Tensor, Tensor)"
)


@marked("encoder_layer")
def encoder_layer(
    tokens: Tensor, parameters: Tensor, kept: int, heads: int, head_size: int, mlp_size: int
) -> Tensor:
    """Apply a pre-norm transformer layer, self-attention and a GELU MLP, to short sequences.

    Only the CPU has a native kernel. On a GPU the op runs as plain PyTorch, without a warning.

    Args:
        tokens: B sequences of L tokens of width W, of shape `(B, L, W)`, in float32.
        parameters: All the layer's weights, flattened and joined in the order of
            `reference.encoder_parameter_shapes`.
        kept: How many tokens to update, counted from the first. They attend to all L tokens.
        heads: The number of attention heads.
        head_size: The number of features in one head.
        mlp_size: The width of the MLP's hidden layer.

    Returns:
        The updated tokens, of shape `(B, kept, W)`.
    """
    usage.note("encoder_layer", tokens)
    return _forward(tokens, parameters, kept, heads, head_size, mlp_size)


def _reference_backward(tokens: Tensor, parameters: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *sizes, updated_grad = rest
    pull_back = torch.func.vjp(lambda *x: reference.encoder_layer(*x, *sizes), tokens, parameters)
    return tuple(grad.contiguous() for grad in pull_back[1](updated_grad))


class EncoderLayerRule(Rule):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, parameters: Tensor, *sizes: int) -> Any:
        ctx.save_for_backward(tokens, parameters)
        ctx.sizes = sizes
        return below_autograd(_forward, tokens, parameters, *sizes)

    @staticmethod
    @marked("encoder_layer_backward")
    def backward(ctx: Any, updated_grad: Tensor) -> tuple[Tensor | None, ...]:
        has_kernel = updated_grad.is_cpu and native.has_kernel("encoder_layer", "cpu")
        backward = _backward if has_kernel and not torch.is_grad_enabled() else _reference_backward
        return *backward(*ctx.saved_tensors, *ctx.sizes, updated_grad), None, None, None, None


def _fake_forward(tokens: Tensor, parameters: Tensor, kept: int, *sizes: int) -> Tensor:
    checks.encoder_layer(tokens, parameters, kept, *sizes)
    return tokens.new_empty(tokens.shape[0], kept, tokens.shape[2])


def _fake_backward(tokens: Tensor, parameters: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return tokens.new_empty(tokens.shape), parameters.new_empty(parameters.shape)


def _each_sample(op: Any, info: Any, in_dims: tuple[int | None, ...], *args: Any) -> list[Any]:
    pairs = list(zip(args, in_dims, strict=True))
    return [
        op(*(arg if dim is None else arg.select(dim, i) for arg, dim in pairs))
        for i in range(info.batch_size)
    ]


def _vmap_forward(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Tensor, int]:
    """The kernel serves one set of weights at a time."""
    if in_dims[1] is not None:
        return torch.stack(_each_sample(_forward, info, in_dims, *args)), 0
    tokens = args[0].movedim(in_dims[0], 0)
    return _forward(tokens.flatten(0, 1), *args[1:]).unflatten(0, tokens.shape[:2]), 0


def _vmap_backward(*call: Any) -> tuple[Any, Any]:
    return tuple(map(torch.stack, zip(*_each_sample(_backward, *call), strict=True))), (0, 0)


register(
    _forward,
    reference=reference.encoder_layer,
    fake=_fake_forward,
    vmap=_vmap_forward,
    rule=EncoderLayerRule,
)
register(
    _backward,
    reference=_reference_backward,
    fake=_fake_backward,
    vmap=_vmap_backward,
    rule=rule_from_reference(_backward, _reference_backward),
)
# No kernel is missing on a GPU, so there is nothing to warn of.
torch.library.impl("gridood::encoder_layer", "cuda", reference.encoder_layer)
torch.library.impl("gridood::encoder_layer_backward", "cuda", _reference_backward)
