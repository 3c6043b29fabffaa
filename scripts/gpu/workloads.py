"""One op at a time, for a profiler to watch. Only the calls after the warm-up are captured."""

import argparse
import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gridood import GridCode, ops

Call = Callable[[], object]


def kernels(count: int, size: int, dtype: torch.dtype, device: str) -> Tensor:
    """(count, size, size), dense and well conditioned."""
    features = torch.randn(count, size, 2 * size, dtype=dtype, device=device)
    return features @ features.mT / (2 * size)


def _code_inputs(count: int, size: int, device: str) -> tuple[Tensor, Tensor, Tensor]:
    wavevectors = GridCode(device=device).base_wavevectors
    bands, waves, dims = wavevectors.shape
    phases = 2 * torch.pi * torch.rand(bands, size, waves, dtype=torch.float64, device=device)
    return 1000 * torch.rand(count, dims, device=device), wavevectors, phases


def grid_code(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    inputs = _code_inputs(count, size, device)
    table = ops.grid_phase_table(inputs[2])
    return lambda: ops.grid_code(*inputs, dtype=dtype, table=table)


def grid_phase_table(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    phases = 2 * torch.pi * torch.rand(count, size, 3, dtype=dtype, device=device)
    return lambda: ops.grid_phase_table(phases)


def grid_tokens(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    """A training step's analogies, on one band."""
    _, wavevectors, phases = _code_inputs(0, size, device)
    points = [torch.randint(0, 100, (count, length, 2), device=device) for length in (3, 7)]
    mean, deviation = torch.tensor([0.2, 0.3], device=device)
    code, table = (wavevectors[:1], phases[:1]), ops.grid_phase_table(phases[:1])
    return lambda: ops.grid_tokens(*points, *code, mean, deviation, dtype=dtype, table=table)


def grid_code_backward(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    points, wavevectors, phases = (x.requires_grad_() for x in _code_inputs(count, size, device))
    codes = ops.grid_code(points, wavevectors, phases, dtype=dtype)
    grad = torch.randn_like(codes)
    return lambda: torch.autograd.grad(
        codes, (points, wavevectors, phases), grad, retain_graph=True
    )


def gated_logdet(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    kernel = kernels(count, size, dtype, device).requires_grad_()
    gates = torch.rand(count, size, dtype=dtype, device=device, requires_grad=True)
    return lambda: torch.autograd.grad(ops.gated_logdet(kernel, gates).sum(), (kernel, gates))


def block_logdet(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    blocks = kernels(count, size, dtype, device).requires_grad_()
    return lambda: torch.autograd.grad(ops.block_logdet(blocks).sum(), blocks)


def inv_quad_logdet(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    matrix = kernels(count, size, dtype, device).requires_grad_()
    rhs = torch.randn(count, size, 1, dtype=dtype, device=device)

    def call() -> object:
        inv_quad, logdet = ops.inv_quad_logdet(matrix, rhs)
        return torch.autograd.grad(inv_quad.sum() + logdet.sum(), matrix)

    return call


def greedy_map(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    kernel = kernels(count, size, dtype, device)
    return lambda: ops.greedy_map(kernel, max(1, size // 8))


def greedy_select(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    """Reranks `count` items of `size` dimensions to 20."""
    features = torch.randn(count, size, dtype=dtype, device=device)
    scores = torch.rand(count, device=device)
    return lambda: ops.greedy_select(features, 20, scores, diversity=0.5, relative_ridge=1e-4)


def greedy_select_coreset(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    """One item in 200, under an RBF."""
    features = torch.randn(count, size, dtype=dtype, device=device)
    return lambda: ops.greedy_select(
        features, max(1, count // 200), similarity=2, length_scale=size**0.5, ridge=1e-4
    )


def lstm_arguments(
    count: int, tokens: int, size: int, dtype: torch.dtype, device: str
) -> list[Tensor]:
    terms = [torch.randn(count, n, 4 * size, dtype=dtype, device=device) for n in (tokens, 1)]
    wide = torch.promote_types(dtype, torch.float32)
    return [*terms, torch.randn(count, 1, size, dtype=wide, device=device)]


def lstm_step(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    leaves = [x.requires_grad_() for x in lstm_arguments(count, 7, size, dtype, device)]
    grad = torch.randn(count, 7, size, dtype=dtype, device=device)
    return lambda: torch.autograd.grad(ops.lstm_step(*leaves)[0], leaves, grad)


def rotary(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    """`count` tokens in 32 heads of `size` features, laid out as a projection leaves them."""
    x = torch.randn(count, 32, size, dtype=dtype, device=device).transpose(0, 1).requires_grad_()
    wide = torch.promote_types(dtype, torch.float32)
    table = torch.rand(count, size // 2, 2, dtype=wide, device=device)
    grad = torch.randn(x.shape, dtype=dtype, device=device)
    return lambda: torch.autograd.grad(ops.rotary(x, table, interleaved=False), x, grad)


def settle_arguments(count: int, size: int, dtype: torch.dtype, device: str) -> list[Any]:
    """The binding task's layers around `size` hidden units, with a gentle activation."""
    rand = functools.partial(torch.rand, dtype=dtype, device=device)
    curve = torch.sigmoid(40 * (torch.linspace(0, 1, 257, dtype=dtype, device=device) - 0.25))
    weights = [0.1 * rand(160, size), 3 / size * rand(28, size), 0.01 * rand(size), 0.01 * rand(28)]
    trials = [(rand(count, 160) < 0.05).to(dtype), rand(count, 3) < 0.5]
    return [*trials, *weights, curve, (16, 8, 4), (1, 2, 1, max(1, size // 4))]


def update_arguments(count: int, size: int, dtype: torch.dtype, device: str) -> list[Any]:
    rand = functools.partial(torch.rand, dtype=dtype, device=device)
    phases = [(rand(2, count, 160) < 0.05).to(dtype), rand(2, count, size)]
    weights = [rand(160, size), rand(28, size), rand(size), rand(28)]
    return [*phases, *weights, (128, 4, 16, 8, 4), 0.01, 0.1]


def kwta_settle(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    arguments = settle_arguments(count, size, dtype, device)
    return lambda: ops.kwta_settle(*arguments)


def leabra_update(count: int, size: int, dtype: torch.dtype, device: str) -> Call:
    arguments = update_arguments(count, size, dtype, device)
    return lambda: ops.leabra_update(*arguments)


# Each with its default count on a GPU, its count on the CPU, and its size.
WORKLOADS = {
    "grid_code": (grid_code, 1_000_000, 32_768, 100),
    "grid_code_backward": (grid_code_backward, 1_000_000, 32_768, 100),
    "grid_phase_table": (grid_phase_table, 9, 9, 100),
    "grid_tokens": (grid_tokens, 256, 256, 100),
    "lstm_step": (lstm_step, 256, 256, 512),
    "rotary": (rotary, 16_384, 512, 128),
    "gated_logdet": (gated_logdet, 1024, 144, 100),
    "block_logdet": (block_logdet, 1, 1, 1024),
    "inv_quad_logdet": (inv_quad_logdet, 1024, 64, 64),
    "greedy_map": (greedy_map, 64, 64, 256),
    "greedy_select": (greedy_select, 1000, 1000, 384),
    "kwta_settle": (kwta_settle, 4096, 256, 200),
    "leabra_update": (leabra_update, 256, 256, 200),
    # Last, since their many launches would use up those that ncu measures.
    "greedy_select_coreset": (greedy_select_coreset, 100_000, 5000, 384),
    "greedy_map_spread": (greedy_map, 1, 1, 4096),
}
# The workloads that take each 16-bit type.
HALF_WORKLOADS = {
    "float16": ("grid_code", "grid_code_backward", "greedy_select", "rotary"),
    "bfloat16": ("grid_code", "grid_code_backward", "greedy_select", "lstm_step", "rotary"),
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/profile op", description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*WORKLOADS, "all"])
    parser.add_argument("--small", action="store_true", help="the CPU's counts, on a GPU too")
    parser.add_argument(
        "--count", type=positive, help="points, bands, problems, matrices, items or trials"
    )
    parser.add_argument(
        "--size", type=positive, help="cells in a band, rows, dimensions or hidden units"
    )
    parser.add_argument("--time", action="store_true", help="print the wall time of a call")
    parser.add_argument("--repeat", type=positive, default=10)
    parser.add_argument(
        "--dtype", choices=["float16", "bfloat16", "float32", "float64"], default="float32"
    )
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    args = parser.parse_args()
    args.names = list(WORKLOADS) if "all" in args.names else args.names
    on_gpu, dtype = args.device == "cuda", getattr(torch, args.dtype)
    if on_gpu and not torch.cuda.is_available():
        parser.error("--device cuda: torch finds no GPU")
    if not set(args.names) <= set(served := HALF_WORKLOADS.get(args.dtype, WORKLOADS)):
        parser.error(f"--dtype {args.dtype} is only for {', '.join(served)}")

    torch.manual_seed(0)
    calls = []
    for name in args.names:
        prepare, gpu_count, cpu_count, size = WORKLOADS[name]
        count, size = (
            args.count or (gpu_count if on_gpu and not args.small else cpu_count),
            args.size or size,
        )
        op = "grid_code" if name.startswith("grid") else name.removesuffix("_spread")
        op = op.removesuffix("_coreset")
        backend = ops.backend(op, args.device)
        print(f"{name}: count {count}, size {size}, {args.dtype}, backend {backend.name}")
        calls.append(prepare(count, size, dtype, args.device))
        calls[-1]()

    with torch.cuda.profiler.profile() if on_gpu else contextlib.nullcontext():
        wait = torch.cuda.synchronize if on_gpu else lambda: None
        for name, call in zip(args.names, calls, strict=True):
            wait()
            start = time.perf_counter()
            for _ in range(args.repeat):
                call()
            wait()
            if args.time:
                print(f"{name}: {(time.perf_counter() - start) / args.repeat * 1e6:.0f} µs")


if __name__ == "__main__":
    main()
