"""A Gaussian process's likelihood with its backward pass, in float64, beside PyTorch's forms."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from harness import OURS, Case, Options, Row, Target, expect_kernel, timed
from torch import Tensor

from gridood import ops

# (processes, points): the least speed-up over each kind of form
TARGETS = {(512, 8): 2, (1, 100): 2, (64, 64): 4, (1, 1000): 4}
Likelihood = Callable[[Tensor, Tensor], Tensor]  # K and y -> the sum of yᵀK⁻¹y + log det K


def ours(matrix: Tensor, targets: Tensor) -> Tensor:
    inv_quad, logdet = ops.inv_quad_logdet(matrix, targets)
    return inv_quad.sum() + logdet.sum()


def _from_factor(factor: Tensor, targets: Tensor) -> Tensor:
    whitened = torch.linalg.solve_triangular(factor, targets, upper=False)
    return whitened.square().sum() + 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum()


def by_cholesky(matrix: Tensor, targets: Tensor) -> Tensor:
    return _from_factor(torch.linalg.cholesky_ex(matrix).L, targets)


def by_lu(matrix: Tensor, targets: Tensor) -> Tensor:
    solution = torch.linalg.solve_ex(matrix, targets).result
    return (targets * solution).sum() + torch.logdet(matrix).sum()


class ByHand(torch.autograd.Function):
    """The gradient K⁻¹ - K⁻¹y yᵀK⁻¹ written out, as a user who wants speed would."""

    @staticmethod
    def forward(ctx: Any, invert: Callable[[Tensor], Tensor], matrix: Tensor, y: Tensor) -> Tensor:
        factor = torch.linalg.cholesky_ex(matrix).L
        inverse = invert(factor)
        solution = inverse @ y
        ctx.save_for_backward(inverse.addcmul_(solution, solution.mT, value=-1))
        return (y * solution).sum() + 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[None, Tensor, None]:
        return None, ctx.saved_tensors[0] * scale, None


def inverse_by_solve(factor: Tensor) -> Tensor:
    identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    half = torch.linalg.solve_triangular(factor, identity, upper=False)
    return half.mT @ half


FORMS: dict[str, Likelihood] = {
    OURS: ours,
    "autograd, Cholesky": by_cholesky,
    "autograd, LU": by_lu,
    "by hand, cholesky_inverse": functools.partial(ByHand.apply, torch.cholesky_inverse),
    "by hand, triangular solve": functools.partial(ByHand.apply, inverse_by_solve),
}


def covariance(log_settings: Tensor, squared_distances: Tensor) -> Tensor:
    """An RBF kernel with noise, from each process's length, variance and noise: (B, 3)."""
    length, variance, noise = log_settings.exp()[..., None, None].unbind(1)
    diagonal = noise[..., 0].expand(squared_distances.shape[:-1]).diag_embed()
    return variance * (squared_distances * (-0.5 / length**2)).exp() + diagonal


def compare(shape: tuple[int, int], from_settings: bool, options: Options) -> Iterator[Row]:
    expect_kernel("inv_quad_logdet", options.device)
    like: dict[str, Any] = {"dtype": torch.float64, "device": options.device}
    points, targets = torch.randn(*shape, 3, **like), torch.randn(*shape, 1, **like)
    squared_distances = torch.cdist(points, points).square()
    log_settings = torch.tensor([0.0, 0.0, -2.0], **like).repeat(shape[0], 1)
    leaf = log_settings if from_settings else covariance(log_settings, squared_distances)
    leaf.requires_grad_()

    def job(form: Likelihood) -> Callable[[], Tensor]:
        if from_settings:
            return lambda: form(covariance(leaf, squared_distances), targets)
        return lambda: form(leaf, targets)

    def with_gradient(loss: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        value = loss()
        return value.detach(), torch.autograd.grad(value, leaf)[0]

    losses = {name: job(form) for name, form in FORMS.items()}
    if not options.quick:
        torch.compiler.reset()  # Or later sizes would pass the recompile limit and run eagerly.
        losses["autograd, compiled"] = torch.compile(job(by_cholesky), dynamic=False)
    calls = {name: functools.partial(with_gradient, loss) for name, loss in losses.items()}
    expected = calls["autograd, LU"]()
    for name, call in calls.items():
        for found, wanted in zip(call(), expected, strict=True):
            error = float((found - wanted).abs().max() / wanted.abs().max())
            if not error <= 1e-9:
                raise AssertionError(f"{name} is off by {error:.2g}")
    is_judged = options.device.type == "cpu" and not from_settings
    kinds = ("autograd", "by hand") if is_judged else ()
    yield from timed(calls, options, *(Target(TARGETS[shape], kind) for kind in kinds))


def cases(options: Options) -> Iterator[Case]:
    for from_settings, name in (False, "likelihood of K"), (True, "from the kernel's settings"):
        for shape in options.pick(list(TARGETS), tiny=[(512, 8)]):
            rows = functools.partial(compare, shape, from_settings, options)
            yield Case(f"{name}, {shape[0]} x {shape[1]}", rows)
