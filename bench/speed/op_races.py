"""Each op beside its peers. A builder checks that all agree, then returns them ready to time."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from timing import Contender
from torch import Tensor

from gridood import GridCode, ops

Contenders = dict[str, Contender]

# Results are compared this many entries at a time, since some fill a quarter of a small card.
_COMPARED_AT_ONCE = 2**22


def _error(got: Tensor, wanted: Tensor) -> float:
    """The largest difference, as a share of the largest entry that is wanted."""
    rows = max(1, _COMPARED_AT_ONCE // wanted[0].numel())
    parts = [
        torch.stack([(ours.double() - theirs).abs().max(), theirs.abs().max()])
        for ours, theirs in zip(got.detach().split(rows), wanted.detach().split(rows), strict=True)
    ]
    difference, largest = torch.stack(parts).amax(0)
    return float(difference / largest)


def _check(contenders: Contenders, expected: object, tolerance: float) -> Contenders:
    def parts(result: Any) -> tuple[Tensor, ...]:
        return result if isinstance(result, tuple) else (result,)

    for name, call in contenders.items():
        for error in [_error(*pair) for pair in zip(parts(call()), parts(expected), strict=True)]:
            if not error <= tolerance:
                raise AssertionError(f"{name} is off by {error:.2g}, over {tolerance}")
    return contenders


def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    torch.compiler.reset()  # Or later sizes would pass the recompile limit and run eagerly.
    return torch.compile(function, dynamic=False)


def _eager_code(
    points: Tensor, wavevectors: Tensor, phases: Tensor, rectify: bool = True
) -> Tensor:
    angles = torch.einsum("nd,fkd->nfk", points, wavevectors)
    codes = (angles[:, :, None] + phases).cos().mean(-1)
    return codes.relu() if rectify else codes


def _cell_terms(phases: Tensor) -> Tensor:
    return torch.cat([phases.cos(), -phases.sin()], -1).mT.contiguous() / phases.shape[-1]


def _point_terms(points: Tensor, wavevectors: Tensor) -> Tensor:
    angles = (points @ wavevectors.flatten(0, 1).T).unflatten(-1, wavevectors.shape[:2])
    return torch.cat([angles.cos(), angles.sin()], -1)  # (N, F, 2K)


def _matmul_code(points: Tensor, wavevectors: Tensor, cell_terms: Tensor) -> Tensor:
    """One product per band. The result stays band-major, which spares it a copy."""
    terms = _point_terms(points, wavevectors).transpose(0, 1)
    return torch.bmm(terms, cell_terms).relu_().transpose(0, 1)


def _strided_matmul_code(points: Tensor, wavevectors: Tensor, cell_terms: Tensor) -> Tensor:
    codes = points.new_empty(len(points), len(cell_terms), cell_terms.shape[-1])
    terms = _point_terms(points, wavevectors).transpose(0, 1)
    torch.bmm(terms, cell_terms, out=codes.transpose(0, 1))
    return codes.relu_()


def _dense_matmul_code(points: Tensor, wavevectors: Tensor, block_table: Tensor) -> Tensor:
    terms = _point_terms(points, wavevectors).flatten(1)
    return (terms @ block_table).relu_().unflatten(-1, (len(wavevectors), -1))


def _code_inputs(count: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    # The peers work in float32 throughout, which is fastest for them and fair only near the origin.
    code = GridCode()
    points = torch.randint(0, 100, (count, 2))
    return points.float().to(device), code.wavevectors.to(device), code.phases.to(device)


def grid_code(count: int, device: torch.device, compile_peer: bool) -> Contenders:
    points, wavevectors, phases = _code_inputs(count, device)
    waves, offsets = wavevectors.float(), phases.float()
    table = _cell_terms(offsets)
    block_table = torch.block_diag(*table)
    own_table = ops.grid_phase_table(phases)  # As GridCode keeps one, and as the peers have theirs.
    contenders: Contenders = {
        "gridood": lambda: ops.grid_code(points, wavevectors, phases, table=own_table),
        "eager": lambda: _eager_code(points, waves, offsets),
        "matmul per band": lambda: _strided_matmul_code(points, waves, table),
        "band-major matmul": lambda: _matmul_code(points, waves, table),
        "matmul dense": lambda: _dense_matmul_code(points, waves, block_table),
    }
    if compile_peer:
        contenders["compiled"] = functools.partial(_compiled(_eager_code), points, waves, offsets)
    if count > 2**18:
        del contenders["eager"]  # Its temporaries would fill the memory of most cards.
    _check(contenders, contenders.get("eager", contenders["matmul dense"])(), 1e-4)
    warm = torch.empty(count, 900, device=device)
    contenders["fill new"] = lambda: torch.empty_like(warm).fill_(1)
    contenders["fill reused"] = lambda: warm.fill_(1)
    return contenders


def grid_code_backward(count: int, device: torch.device, compile_peer: bool) -> Contenders:
    """The backward pass alone, to points, wavevectors and phases."""
    inputs = _code_inputs(count, device)
    # Rounding puts cells at the rectifier's corner on either side, so those get no gradient.
    clear = ops.grid_code(*inputs, rectify=False).abs() > 1e-4
    upstream = torch.randn(count, 9, 100, device=device) * clear

    def backward_of(function: Callable[..., Tensor], dtype: torch.dtype | None) -> Contender:
        leaves = [x.to(dtype or x.dtype, copy=True).requires_grad_() for x in inputs]
        codes = function(*leaves)
        return lambda: torch.autograd.grad(codes, leaves, upstream, retain_graph=True)

    contenders = {
        "gridood": backward_of(ops.grid_code, None),
        "eager": backward_of(_eager_code, torch.float32),
        "matmul per band": backward_of(
            lambda x, w, p: _matmul_code(x, w, _cell_terms(p)), torch.float32
        ),
    }
    if compile_peer:
        with torch._functorch.config.patch(donated_buffer=False):  # It forbids retain_graph.
            contenders["compiled"] = backward_of(_compiled(_eager_code), torch.float32)
            contenders["compiled"]()
    return {**_check(contenders, contenders["eager"](), 1e-3), "read once": upstream.sum}


def _blocks(count: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    factor = torch.randn(count, size, min(size, 1024), dtype=dtype, device=device)
    return factor @ factor.mT / factor.shape[-1] + torch.eye(size, dtype=dtype, device=device)


def _cholesky_logdet(blocks: Tensor) -> tuple[Tensor, Tensor]:
    factor = torch.linalg.cholesky_ex(blocks).L
    return 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1), factor


def _value_and_grads(function: Callable[[], Tensor], leaves: list[Tensor]) -> Contender:
    ones = torch.ones_like(function())

    def call() -> tuple[Tensor, ...]:
        value = function()
        return value, *torch.autograd.grad(value, leaves, ones)

    return call


class _ByHand(torch.autograd.Function):
    """A log-det with analytic gradients, as a user who wants speed would write it."""

    @staticmethod
    def forward(ctx: Any, formula: Callable[[], tuple[Tensor, ...]], *leaves: Tensor) -> Tensor:
        value, *grads = formula()
        ctx.save_for_backward(*grads)
        return value

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(g * scale.view(-1, *[1] * (g.dim() - 1)) for g in ctx.saved_tensors)


def gated_logdet(
    count: int,
    device: torch.device,
    compile_peer: bool,
    to_kernel: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Contenders:
    """Forward and backward on blocks of 100: to the gates, as DPP attention needs, or to both."""
    kernel = _blocks(count, 100, dtype, device).requires_grad_(to_kernel)
    gates = (0.05 + 0.9 * torch.rand(count, 100, dtype=dtype, device=device)).requires_grad_()
    leaves = [gates, kernel] if to_kernel else [gates]
    identity = torch.eye(100, dtype=dtype, device=device)
    shifted = kernel.detach() - identity

    def by_logdet() -> Tensor:
        matrices = gates[..., None] * (kernel - identity if to_kernel else shifted) + identity
        return torch.logdet(matrices)

    def formula() -> tuple[Tensor, ...]:
        roots = gates.sqrt()
        outer = roots[..., None] * roots[..., None, :]
        value, factor = _cholesky_logdet(torch.addcmul(identity, outer, shifted))
        half = torch.linalg.solve_triangular(factor, identity, upper=False)
        # The peer gets the cheapest formula, though it is inexact at small gates.
        gates_grad = (1 - half.square().sum(-2)) / gates
        return value, gates_grad, *([(half.mT @ half).mul_(outer)] if to_kernel else [])

    functions = {
        "gridood": lambda: ops.gated_logdet(kernel, gates),
        "torch.logdet": by_logdet,
        "Cholesky by hand": lambda: _ByHand.apply(formula, *leaves),
    }
    if compile_peer:
        functions["compiled"] = _compiled(by_logdet)
    contenders = {name: _value_and_grads(call, leaves) for name, call in functions.items()}
    _check(contenders, contenders["torch.logdet"](), 1e4 * torch.finfo(dtype).eps)
    return {**contenders, "read once": kernel.detach().sum}


def block_logdet(
    count: int, size: int, dtype: torch.dtype, device: torch.device, backward: bool
) -> Contenders:
    blocks = _blocks(count, size, dtype, device).requires_grad_(backward)
    identity = torch.eye(size, dtype=dtype, device=device)
    contenders: Contenders = {
        "gridood": lambda: ops.block_logdet(blocks),
        "torch.logdet": lambda: torch.logdet(blocks),
    }

    def by_inverse() -> tuple[Tensor, Tensor]:
        value, factor = _cholesky_logdet(blocks)
        return value, torch.cholesky_inverse(factor)

    def by_solve() -> tuple[Tensor, Tensor]:
        value, factor = _cholesky_logdet(blocks)
        half = torch.linalg.solve_triangular(factor, identity, upper=False)
        return value, half.mT @ half

    if backward:
        contenders["cholesky_inverse"] = lambda: _ByHand.apply(by_inverse, blocks)
        contenders["Cholesky by hand"] = lambda: _ByHand.apply(by_solve, blocks)
        contenders = {name: _value_and_grads(call, [blocks]) for name, call in contenders.items()}
    else:
        contenders["Cholesky by hand"] = lambda: _cholesky_logdet(blocks)[0]
    return _check(contenders, contenders["torch.logdet"](), 1e4 * torch.finfo(dtype).eps)


def _greedy_step(kernel: Tensor, rows: Tensor, residual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    pivot, pick = residual.max(-1, keepdim=True)
    column = rows.gather(-1, pick[..., None].expand(-1, rows.shape[1], 1))
    entries = kernel.gather(1, pick[..., None].expand(-1, 1, kernel.shape[-1]))
    row = torch.baddbmm(entries, column.mT, rows, alpha=-1)[:, 0] * pivot.rsqrt()
    return pick, row, torch.addcmul(residual, row, row, value=-1).scatter_(-1, pick, -math.inf)


def greedy_map(
    count: int, size: int, k: int, device: torch.device, compile_peer: bool
) -> Contenders:
    kernel = _blocks(count, size, torch.float32, device)

    def batched(step: Callable[..., tuple[Tensor, ...]], whole: bool) -> Tensor:
        rows, picks = kernel.new_zeros(count, k, size), []
        residual = kernel.diagonal(dim1=-2, dim2=-1).contiguous()
        for i in range(k):
            pick, rows[:, i], residual = step(kernel, rows if whole else rows[:, :i], residual)
            picks.append(pick)
        return torch.cat(picks, -1)

    contenders: Contenders = {
        "gridood": lambda: ops.greedy_map(kernel, k),
        "batched PyTorch": lambda: batched(_greedy_step, whole=False),
    }
    if compile_peer:
        contenders["compiled"] = functools.partial(batched, _compiled(_greedy_step), whole=True)

    def logdets(call: Contender) -> Tensor:
        picks, batch = call(), torch.arange(count, device=device)[:, None, None]
        return _cholesky_logdet(kernel[batch, picks[..., None], picks[:, None]].double())[0]

    # Rounding may settle a near tie differently, and the picks after it then part ways.
    values = {name: functools.partial(logdets, call) for name, call in contenders.items()}
    _check(values, values["batched PyTorch"](), 5e-3)
    return contenders


def rotary(tokens: int, dtype: torch.dtype, interleaved: bool, device: torch.device) -> Contenders:
    """32 heads of 128 features, laid out as a projection leaves them, beside a plain copy."""
    projected = torch.randn(tokens, 32, 128, dtype=dtype, device=device)
    angles = math.tau * torch.rand(tokens, 64, device=device)
    arguments = projected.transpose(0, 1), torch.stack((angles.cos(), angles.sin()), -1)
    contenders: Contenders = {"gridood": lambda: ops.rotary(*arguments, interleaved)}
    _check(contenders, ops.reference.rotary(*arguments, interleaved), 2 * torch.finfo(dtype).eps)
    return {**contenders, "copy": projected.clone}


def _on_one_thread_and_two(call: Contender) -> Contenders:
    def on(threads: int) -> object:
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        result = call()
        torch.set_num_threads(before)
        return result

    return _check({"gridood": lambda: on(2), "one thread": lambda: on(1)}, call(), 0)


def greedy_thread_scaling(size: int, k: int, device: torch.device) -> Contenders:
    kernel = _blocks(1, size, torch.float32, device)
    return _on_one_thread_and_two(lambda: ops.greedy_map_ex(kernel, k).gains)


def thread_scaling(count: int, size: int, device: torch.device) -> Contenders:
    kernel = _blocks(count, size, torch.float32, device)
    gates = torch.rand(count, size, device=device, requires_grad=True)
    return _on_one_thread_and_two(
        _value_and_grads(lambda: ops.gated_logdet(kernel, gates), [gates])
    )
