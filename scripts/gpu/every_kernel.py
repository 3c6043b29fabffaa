"""Launches every CUDA kernel at small, awkward sizes, and compares with the reference on the CPU.

It needs torch alone, and is short enough to run under compute-sanitizer.
"""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from workloads import kernels, lstm_arguments, settle_arguments, update_arguments

from gridood import ops
from gridood.ops.lstm_forms import fastest_lstm

TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 2e-2, torch.float32: 1e-4, torch.float64: 1e-10}


def _outputs(module: Any, op: str, inputs: Sequence[Tensor], **options: Any) -> list[Tensor]:
    """The result with no gradient wanted, then the gradient of each input."""
    function = getattr(module, op)
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*leaves, **options)
    weights = (torch.arange(result.numel()) % 7 + 1).view(result.shape).to(result)
    return [function(*inputs, **options), *torch.autograd.grad(result, leaves, weights)]


def _compare(what: str, got: Sequence[Tensor], wanted: Sequence[Tensor]) -> None:
    for place, (ours, exact) in enumerate(zip(got, wanted, strict=True)):
        ours, exact = ours.detach(), exact.detach()
        error = float((ours.cpu().double() - exact).abs().max() / exact.abs().max())
        if not error <= TOLERANCES[got[0].dtype]:
            raise SystemExit(f"{what}: output {place} is off by {error:.2g} of its largest entry")


def check_grid_code(device: str) -> None:
    for dtype, cells, waves in itertools.product(TOLERANCES, (12, 131), (3, 5, 18)):
        shapes = (70, 2), (3, waves, 2), (3, cells, waves)
        inputs = [9 * torch.randn(shape, dtype=torch.float64) for shape in shapes]
        # In float32, rounding may put a cell on the other side of the rectifier.
        rectify = dtype == torch.float64
        _compare(
            f"grid_code, P = {cells}, K = {waves}, {dtype}",
            _outputs(
                ops, "grid_code", [x.to(device) for x in inputs], rectify=rectify, dtype=dtype
            ),
            _outputs(ops.reference, "grid_code", inputs, rectify=rectify),
        )


def check_grid_tokens(device: str, dtype: torch.dtype) -> None:
    """The standardising launch, with no phase table, with one, and with one that is out of date."""
    for cells, waves in (12, 3), (131, 5), (12, 18):
        inputs = [torch.randint(0, 1000, (9, length, 2)) for length in (3, 7)]
        inputs += [
            torch.randn(3, *shape, dtype=torch.float64) for shape in ((waves, 2), (cells, waves))
        ]
        inputs += [torch.tensor(0.2), torch.tensor(0.3)]
        moved = [x.to(device) for x in inputs]
        tables = None, ops.grid_phase_table(moved[3]), ops.grid_phase_table(moved[3] + 1)
        _compare(
            f"grid_tokens, P = {cells}, K = {waves}, {dtype}",
            [ops.grid_tokens(*moved, dtype=dtype, table=table) for table in tables],
            [ops.reference.grid_tokens(*inputs, dtype=torch.float64)] * len(tables),
        )


def check_lstm_step(device: str) -> None:
    def outputs(module: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        states = module.lstm_step(*leaves)
        return [*states, *torch.autograd.grad(states, leaves, [x.detach() for x in states])]

    # A width that is a multiple of 4 moves in packs.
    dtypes = torch.bfloat16, torch.float32, torch.float64
    for dtype, (tokens, width) in itertools.product(dtypes, ((1, 36), (7, 132), (11, 37))):
        inputs = lstm_arguments(5, tokens, width, dtype, "cpu")
        _compare(
            f"lstm_step, C = {tokens}, H = {width}, {dtype}",
            outputs(ops, [x.to(device) for x in inputs]),
            outputs(ops.reference, [x.double() for x in inputs]),
        )


def check_rotary(device: str) -> None:
    # D and P. The first two move in packs, and the last two leave some features as they are.
    sizes = (64, 32), (72, 8), (13, 5)
    for dtype, (features, pairs), interleaved in itertools.product(
        TOLERANCES, sizes, (True, False)
    ):
        x = torch.randn(2, 37, 6, features).to(dtype).transpose(1, 2)
        table = torch.randn(2, 1, 37, pairs, 2, dtype=torch.promote_types(dtype, torch.float32))
        _compare(
            f"rotary, D = {features}, P = {pairs}, interleaved={interleaved}, {dtype}",
            _outputs(ops, "rotary", [x.to(device), table.to(device)], interleaved=interleaved),
            _outputs(
                ops.reference, "rotary", [x.double(), table.double()], interleaved=interleaved
            ),
        )


def check_logdet(device: str, dtype: torch.dtype) -> None:
    for count, size in (300, 7), (3, 100), (1, 128), (2, 131):
        inputs = kernels(count, size, dtype, "cpu"), torch.rand(count, size, dtype=dtype)
        _compare(
            f"gated_logdet, P = {size}, {dtype}",
            _outputs(ops, "gated_logdet", [x.to(device) for x in inputs]),
            _outputs(ops.reference, "gated_logdet", [x.double() for x in inputs]),
        )


def check_inv_quad(device: str, dtype: torch.dtype) -> None:
    def outputs(module: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        terms = module.inv_quad_logdet(*leaves)
        grads = torch.autograd.grad(terms, leaves, [term.detach() for term in terms])
        return [*module.inv_quad_logdet(*inputs), *grads]

    # Teams that share a thread block, groups of columns, the largest team, and the blocked form.
    for count, size, columns in (300, 7, 1), (2, 10, 150), (1, 120, 3), (2, 131, 70):
        inputs = kernels(count, size, dtype, "cpu"), torch.randn(count, size, columns, dtype=dtype)
        _compare(
            f"inv_quad_logdet, P = {size}, M = {columns}, {dtype}",
            outputs(ops, [x.to(device) for x in inputs]),
            outputs(ops.reference, [x.double() for x in inputs]),
        )


def check_greedy_map(device: str, dtype: torch.dtype) -> None:
    # The second needs the shared-memory opt-in, and the third fits on no card. The last is
    # spread over many blocks, and runs out of rank.
    for size, picks, rank in (70, 9, 9), (1030, 12, 12), (1030, 60, 60), (1030, 230, 40):
        features = torch.randn(1, size, 200 if rank == picks else rank, dtype=dtype)
        kernel = features @ features.mT
        found = ops.greedy_map_ex(kernel.to(device), picks)
        # Rounding may decide between near ties, so the gains are checked for the picks as made.
        chosen = found.indices[0, :rank].cpu()
        if found.gains.isfinite().sum() != rank or len(found.indices.unique()) != picks:
            raise SystemExit(f"greedy_map, P = {size}, k = {picks}, {dtype}: not rank {rank}")
        factor = torch.linalg.cholesky(kernel[0, chosen][:, chosen].double())
        best = ops.greedy_map_ex(kernel.double(), 2).gains  # On the CPU.
        _compare(
            f"greedy_map, P = {size}, k = {picks}, {dtype}",
            [found.gains[0, :rank], found.gains[:, :2]],
            [2 * factor.diagonal().log(), best],
        )

    # Padding and NaN, in one block and in many.
    for size, picks in (70, 9), (1030, 230):
        entries = torch.zeros(size, dtype=dtype)
        entries[:4] = torch.tensor([1, torch.nan, 3, 2])
        found = ops.greedy_map_ex(entries.diag().to(device), picks)
        if found.indices.tolist() != [2, 3, 0] + (picks - 3) * [-1]:
            raise SystemExit(f"greedy_map, P = {size}, {dtype}: picked padding or NaN")


def check_greedy_select(device: str, dtype: torch.dtype) -> None:
    cosine, dot, rbf = range(3)
    # N, D, k, the similarity, the window and the diversity. Rows of 12 are read in whole packs.
    cases = [
        (70, 13, 9, cosine, 0, 0.9),  # the whole Gram matrix
        (4200, 12, 14, dot, 0, 0.9),  # shortlists, with directions
        (4200, 13, 8, rbf, 0, 0.9),  # shortlists, with a factor
        (4200, 13, 2, cosine, 0, 0.9),  # steps, with directions
        (70, 12, 9, rbf, 4, 0.9),  # steps, with a factor
        (70, 13, 9, dot, 1, 0.9),  # a ranking by gain
        (700, 13, 9, cosine, 0, 0.0),  # top-k
    ]
    if dtype == torch.float32:
        cases.append((263_000, 2, 5, cosine, 0, 0.9))  # heats
    wide = torch.promote_types(dtype, torch.float32)
    for size, dims, picks, similarity, window, diversity in cases:
        features, given = torch.randn(size, dims).to(dtype), torch.randn(2, dims, dtype=wide)
        inputs = [features, picks, torch.randn(size), torch.rand(size) < 0.9, None, given]
        settings = diversity, similarity, 3.0, 0.01, 0.0, window
        moved = [x.to(device) if torch.is_tensor(x) else x for x in inputs]
        found = ops.greedy_select(*moved, *settings)
        gains, indices = ops.reference.greedy_select(*inputs, *settings)
        # Past the rank, a dot product's gains keep four digits, so rounding may decide a near tie.
        sure = dims - len(given) if similarity == dot else picks
        _compare(
            f"greedy_select, N = {size}, k = {picks}, window {window}, {dtype}",
            [found.gains, found.indices[:sure]],
            [gains, indices[:sure]],
        )

    # Copies, given rows, padding scores and a length scale from the data.
    rows, scores = torch.randn(100, 12).to(dtype), torch.rand(4200)
    scores[::7] = -3.4e38
    inputs = [rows.repeat(42, 1), 14, scores, None, None, rows[:2].to(wide), 0.2, rbf, None, 0.01]
    found = ops.greedy_select(*(x.to(device) if torch.is_tensor(x) else x for x in inputs))
    _compare(
        f"greedy_select, copies and padding, {dtype}", found, ops.reference.greedy_select(*inputs)
    )

    # Top-k by several blocks, among tied scores. The reference is too slow for so many picks.
    features, scores = torch.ones(16_500, 1, dtype=dtype), torch.randint(5, (16_500,)).double()
    found = ops.greedy_select(features.to(device), 1100, scores.to(device), diversity=0.0)
    z = (scores - scores.mean()) / scores.std(correction=0)
    wanted = [part[:1100] for part in z.sort(descending=True, stable=True)]
    _compare(f"greedy_select, top-k of 16,500, {dtype}", found, wanted)


def check_leabra(device: str, dtype: torch.dtype) -> None:
    def compare(op: str, arguments: list[Any], **options: Any) -> None:
        moved = [x.to(device) if torch.is_tensor(x) else x for x in arguments]
        _compare(
            f"{op}, H = {arguments[2].shape[1]}, {dtype}",
            getattr(ops, op)(*moved, **options),
            getattr(ops.reference, op)(*arguments, **options),
        )

    # The last fits the shared memory of no card in float64.
    for count, size, instant in (20, 37, False), (9, 300, True), (3, 6000, True):
        arguments = settle_arguments(count, size, dtype, "cpu")
        arguments[1][0] = True
        # An activity that rounds across the sending threshold would be more than rounding.
        arguments[6] = 0.2 + 0.8 * arguments[6]
        compare("kwta_settle", arguments, instant=instant, min_cycles=3, max_cycles=3)
    compare("leabra_update", update_arguments(9, 37, dtype, "cpu"))


def check_lstm_reasoner(device: str) -> None:
    """Whole sequences as a run takes them, on the device and on its host, against float64."""

    def outputs(given: list[Tensor]) -> list[Tensor]:
        leaves = [tensor.clone().requires_grad_() for tensor in given]
        tokens, input_weights, hidden_weights, first_bias, second_bias = leaves
        biases = first_bias, second_bias
        states, _ = fastest_lstm(tokens, input_weights, hidden_weights, biases, None, 3, 31)
        return [states, *torch.autograd.grad(states.sin().sum(), leaves)]

    for place, (inputs, width) in itertools.product((device, "cpu"), ((100, 132), (9, 13))):
        shapes = (4 * width, inputs), (4 * width, width), (4 * width,), (4 * width,)
        given = [torch.randn(310, inputs).relu()]  # 31 problems: 3 steps of context, and 7 choices
        given += [(2 * torch.rand(shape) - 1) / width**0.5 for shape in shapes]
        wanted = outputs([tensor.double() for tensor in given])
        found = outputs([tensor.to(place) for tensor in given])
        _compare(f"LSTM on {place}, H = {width}", found, wanted)


def main(device: str = "cuda") -> None:
    backend = ops.backend("grid_code", device)
    if not backend.name.startswith(device):
        raise SystemExit(f"the native kernels are not in use on {device}: {backend.reason}")
    print(f"backend {backend.name}, from {ops.__file__}")
    torch.manual_seed(0)
    check_grid_code(device)
    check_lstm_step(device)
    check_lstm_reasoner(device)
    check_rotary(device)
    for dtype in torch.float32, torch.float64:
        check_grid_tokens(device, dtype)
        check_logdet(device, dtype)
        check_inv_quad(device, dtype)
        check_greedy_map(device, dtype)
        check_leabra(device, dtype)
    for dtype in torch.bfloat16, torch.float32, torch.float64:
        check_greedy_select(device, dtype)
    print("every kernel agrees with the reference")


if __name__ == "__main__":
    main(*sys.argv[1:])
