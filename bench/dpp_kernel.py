"""`dpp_kernel` with backward on float32 features, beside plain float32 forms of the same V."""

import argparse
import functools
import json
from collections.abc import Callable
from pathlib import Path

import torch
from timing import race
from torch import Tensor
from torch.nn import functional

from gridood import dpp_kernel
from gridood._runtime.devices import describe_hardware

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


FORMS = {"dpp_kernel": dpp_kernel, "by definition": by_definition, "weighted last": weighted_last}


def with_gradient(
    form: Callable[[Tensor], Tensor], codes: Tensor, upstream: Tensor
) -> tuple[Tensor, Tensor]:
    kernel = form(codes)
    return kernel.detach(), torch.autograd.grad(kernel, codes, upstream)[0]


def compare(shape: tuple[int, int, int], device: torch.device, rounds: int) -> dict[str, object]:
    codes = torch.randn(shape, device=device).relu().requires_grad_()
    upstream = torch.randn(*shape[1:], shape[2], device=device)
    calls = {
        name: functools.partial(with_gradient, f, codes, upstream) for name, f in FORMS.items()
    }
    exact = with_gradient(by_definition, codes.double(), upstream.double())
    errors = {
        name: [
            float(f"{(found - wanted).abs().max() / wanted.abs().max():.2g}")
            for found, wanted in zip(call(), exact, strict=True)
        ]
        for name, call in calls.items()
    }
    if max(map(max, errors.values())) > 1e-4:
        raise SystemExit(f"At {shape}, the forms disagree: {errors}")
    ms = {name: 1e3 * timing.median for name, timing in race(calls, device, rounds).items()}
    best_plain = min(taken for name, taken in ms.items() if name != "dpp_kernel")
    return {
        "shape": shape,
        "ms": {name: round(taken, 2) for name, taken in ms.items()},
        "speed-up": round(best_plain / ms["dpp_kernel"], 2),
        "errors of V and its gradient": errors,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    options = parser.parse_args()
    torch.manual_seed(0)
    rows = []
    for shape in SHAPES:
        rows.append(compare(shape, options.device, options.rounds))
        print(json.dumps(rows[-1]))
    if options.out:
        setting = {
            "hardware": describe_hardware(options.device),
            "threads": torch.get_num_threads(),
        }
        options.out.write_text(json.dumps({**setting, "rows": rows}, indent=2) + "\n")


if __name__ == "__main__":
    main()
