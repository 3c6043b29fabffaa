"""`dpp_kernel` with backward on float32 features, beside plain float32 forms of the same V."""

import functools
from collections.abc import Callable, Iterator

import torch
from harness import OURS, Case, Options, Row, timed
from torch import Tensor
from torch.nn import functional

from gridood import dpp_kernel

# (locations, bands, cells)
SHAPES = ((256, 8, 32), (1024, 8, 32), (1024, 9, 100), (4096, 16, 64), (10_000, 9, 100))


def by_definition(codes: Tensor) -> Tensor:
    rates = functional.normalize((codes + 1e-5).flatten(1)).view_as(codes)
    weighted = rates * ((rates.var(0) + 0.1) / 2).exp()
    return torch.einsum("nfi,nfj->fij", weighted, weighted)


def weighted_last(codes: Tensor) -> Tensor:
    """The faster way to write it: the variances and the weights touch only the Gram matrix."""
    rates, count = codes + 1e-5, len(codes)
    rates = rates / torch.linalg.vector_norm(rates, dim=(1, 2), keepdim=True)
    gram = rates.permute(1, 2, 0) @ rates.transpose(0, 1)
    variance = (gram.diagonal(dim1=1, dim2=2) - rates.sum(0).square() / count) / (count - 1)
    quality = ((variance + 0.1) / 2).exp()
    return gram * (quality[:, :, None] * quality[:, None, :])


FORMS = {OURS: dpp_kernel, "by definition": by_definition, "weighted last": weighted_last}


def with_gradient(
    form: Callable[[Tensor], Tensor], codes: Tensor, upstream: Tensor
) -> tuple[Tensor, Tensor]:
    kernel = form(codes)
    return kernel.detach(), torch.autograd.grad(kernel, codes, upstream)[0]


def compare(shape: tuple[int, int, int], options: Options) -> Iterator[Row]:
    device = options.device
    codes = torch.randn(shape, device=device).relu().requires_grad_()
    upstream = torch.randn(*shape[1:], shape[2], device=device)
    calls = {
        name: functools.partial(with_gradient, f, codes, upstream) for name, f in FORMS.items()
    }
    exact = with_gradient(by_definition, codes.double(), upstream.double())
    for name, call in calls.items():
        for what, found, wanted in zip(("V", "its gradient"), call(), exact, strict=True):
            error = float((found - wanted).abs().max() / wanted.abs().max())
            if not error <= 1e-4:
                raise AssertionError(f"{name} is off by {error:.2g} in {what}")
            yield Row(name, f"error in {what}", error)
    yield from timed(calls, options)


def cases(options: Options) -> Iterator[Case]:
    for shape in options.pick(SHAPES, tiny=SHAPES[:1]):
        yield Case(" x ".join(map(str, shape)), functools.partial(compare, shape, options))
