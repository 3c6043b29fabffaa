"""Every backend, and a meta tensor, refuses a bad argument in the same words."""

import pytest
import torch
from torch import ones

from gridood import ops

X, W, PHASES, V, GATES = ones(5, 2), ones(4, 3, 2), ones(4, 6, 3), ones(2, 3, 3), ones(2, 3)
DRIVE, RECURRENT, CELL = ones(2, 3, 8), ones(2, 1, 8), ones(2, 1, 2)
TOKENS, FLAT = ones(2, 3, 1), ones(13)
CONTEXT, ONE, TABLE = ones(5, 3, 2), ones(()), ones(4, 6, 3, 4).long()

CASES = [
    (
        "grid_code",
        (ones(5, 3), W, PHASES),
        "points must have shape (..., D) with D = 2, got (5, 3)",
    ),
    ("grid_code", (ones(()), W, PHASES), "points must have shape (..., D) with D = 2, got ()"),
    ("grid_code", (X, W[0], PHASES), "wavevectors must have shape (F, K, D) with K and D above 0"),
    ("grid_code", (X, W[:, :0], PHASES[..., :0]), "K and D above 0, got (4, 0, 2)"),
    ("grid_code", (X, W, PHASES[:2]), "(F, P, K) with F = 4 and K = 3, got (2, 6, 3)"),
    ("grid_code", (X.bool(), W, PHASES), "points must be integers or floats, got bool"),
    ("grid_code", (X.cfloat(), W, PHASES), "points must be integers or floats, got complex64"),
    ("grid_code", (X, W.half(), PHASES), "wavevectors must be float32 or float64, got float16"),
    ("grid_code", (X, W, PHASES.long()), "phases must be float32 or float64, got int64"),
    ("grid_tokens", (X, CONTEXT, W, PHASES, ONE, ONE), "context must have shape (N, T, D), got"),
    ("grid_tokens", (V, V, W, PHASES, ONE, ONE), "context must have shape (..., D) with D = 2"),
    ("grid_tokens", (CONTEXT, CONTEXT[:4], W, PHASES, ONE, ONE), "(N, C, D) with N = 5 and D = 2"),
    ("grid_tokens", (CONTEXT, CONTEXT.int(), W, PHASES, ONE, ONE), "be float32 like context"),
    ("grid_tokens", (CONTEXT, CONTEXT, W, PHASES, ones(1), ONE), "mean must have shape (), got"),
    ("grid_tokens", (CONTEXT, CONTEXT, W, PHASES, ONE, ONE.half()), "deviation must be float32"),
    ("grid_phase_table", (X,), "phases must have shape (F, P, K), got (5, 2)"),
    ("grid_phase_table", (PHASES.half(),), "phases must be float32 or float64, got float16"),
    ("block_logdet", (ones(3),), "blocks must have shape (..., P, P), got (3)"),
    ("block_logdet_ex", (ones(3, 4),), "blocks must have shape (..., P, P), got (3, 4)"),
    ("block_logdet", (V.bfloat16(),), "blocks must be float32 or float64, got bfloat16"),
    ("gated_logdet", (V[:, :2], GATES), "kernel must have shape (..., P, P), got (2, 2, 3)"),
    ("gated_logdet", (V, ones(2, 4)), "gates must have shape (..., P) with P = 3, got (2, 4)"),
    ("gated_logdet_ex", (V, GATES.double()), "gates must be float32 like kernel, got float64"),
    ("gated_logdet", (V, ones(5, 3)), "batch shape that broadcasts with kernel's (2), got (5)"),
    ("inv_quad_logdet", (V[:, :2], V), "matrix must have shape (..., P, P), got (2, 2, 3)"),
    ("inv_quad_logdet", (V.half(), V), "matrix must be float32 or float64, got float16"),
    ("inv_quad_logdet", (V, ones(3)), "rhs must have shape (..., P, M) with P = 3, got (3)"),
    ("inv_quad_logdet", (V, ones(2, 4, 1)), "(..., P, M) with P = 3, got (2, 4, 1)"),
    ("inv_quad_logdet_ex", (V, V.double()), "rhs must be float32 like matrix, got float64"),
    ("inv_quad_logdet", (V, ones(5, 3, 1)), "that broadcasts with matrix's (2), got (5)"),
    ("greedy_map", (V, 4), "k must be from 0 to P = 3, got 4"),
    ("greedy_map_ex", (V, -1), "k must be from 0 to P = 3, got -1"),
    ("greedy_map", (V.int(), 1), "kernel must be float32 or float64, got int32"),
    ("greedy_select", (ones(3), 1), "features must have shape (..., N, D) with D above 0, got (3)"),
    ("greedy_select", (V.int(), 1), "features must be float16, bfloat16, float32 or float64"),
    ("greedy_select", (V, -1), "k must be at least 0, got -1"),
    ("greedy_select", (V, 1, X), "log_quality must have shape (..., N) = (2, 3), got (5, 2)"),
    ("greedy_select", (V, 1, GATES.half(), None, None, None, 0.5), "scores must be float32 or"),
    ("greedy_select", (V, 1, None, GATES), "mask must be bool, got float32"),
    ("greedy_select", (V, 1, None, None, ones(3).long()), "limits must have shape (...) = (2)"),
    ("greedy_select", (V, 1, None, None, None, X), "(..., M, D) = (2, 5, 3), got (5, 2)"),
    ("greedy_select", (V, 1, None, None, None, V.double()), "given must be float32, got float64"),
    ("greedy_select", (V, 1, None, None, None, None, 0.5), "be from 0 to 1, with scores"),
    ("greedy_select", (V, 1, None, None, None, None, None, 3), "similarity must be 0, 1 or 2"),
    ("lstm_step", (ones(2, 3, 7), RECURRENT, CELL), "drive must have shape (N, C, 4H), got"),
    ("lstm_step", (DRIVE.half(), RECURRENT, CELL), "bfloat16, float32 or float64, got float16"),
    ("lstm_step", (DRIVE, DRIVE, CELL), "(N, 1, 4H) = (2, 1, 8), got (2, 3, 8)"),
    ("lstm_step", (DRIVE, RECURRENT, CELL[:1]), "cell must have shape (N, 1, H) = (2, 1, 2)"),
    (
        "lstm_step",
        (DRIVE.bfloat16(), RECURRENT.bfloat16(), CELL.bfloat16()),
        "cell must be float32 when drive is bfloat16",
    ),
    ("rotary", (ONE, X), "x must have shape (..., D), got ()"),
    ("rotary", (DRIVE.int(), X[:4]), "x must be float16, bfloat16, float32 or float64, got int32"),
    ("rotary", (DRIVE, X), "table must have shape (..., P, 2) with P at most 4, got (5, 2)"),
    ("rotary", (DRIVE, V), "table must have shape (..., P, 2) with P at most 4, got (2, 3, 3)"),
    ("rotary", (DRIVE, W), "table must have a batch shape that broadcasts to x's (2, 3), got (4)"),
    ("rotary", (DRIVE[0, 0], W[:1]), "broadcasts to x's (), got (1)"),
    ("rotary", (DRIVE.half(), X[:4].half()), "table must be float32 when x is float16, got"),
    ("rotary", (DRIVE.double(), X[:4]), "table must be float64 when x is float64, got float32"),
    ("encoder_layer", (TOKENS[0], FLAT, 1, 1, 1, 1), "tokens must have shape (B, L, W)"),
    ("encoder_layer", (TOKENS, FLAT.double(), 1, 1, 1, 1), "parameters must be float32, got"),
    ("encoder_layer", (TOKENS, FLAT, 4, 1, 1, 1), "with kept at most L, got (4, 1, 1, 1)"),
    ("encoder_layer", (TOKENS, FLAT, 1, 1, 1, 2), "parameters must have shape (16), got (13)"),
]


def refusal(call, *args, **options):
    with pytest.raises(RuntimeError) as caught:
        call(*args, **options)
    return str(caught.value)


@pytest.mark.parametrize(("op", "args", "message"), CASES, ids=[case[2] for case in CASES])
def test_the_message_names_the_cause(device_backend, op, args, message):
    native = refusal(device_backend, op, *args)
    assert native.startswith(op.removesuffix("_ex") + ": ")
    assert message in native
    assert refusal(getattr(ops.reference, op), *args) == native
    on_meta = [arg.to("meta") if torch.is_tensor(arg) else arg for arg in args]
    assert refusal(getattr(ops, op), *on_meta) == native


def test_codes_must_be_floats(backend):
    message = refusal(backend, "grid_code", X, W, PHASES, dtype=torch.int32)
    assert message.endswith("dtype must be float16, bfloat16, float32 or float64, got int32")


def test_tokens_must_be_full_floats(backend):
    message = refusal(
        backend, "grid_tokens", CONTEXT, CONTEXT, W, PHASES, ONE, ONE, dtype=torch.half
    )
    assert message == "grid_tokens: dtype must be float32 or float64, got float16"


@pytest.mark.parametrize("module", [ops, ops.reference], ids=["native", "reference"])
@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.double(), "be int64, from grid_phase_table, got float64"),
        (TABLE[:2], "have shape (F, P, K, 4) = (4, 6, 3, 4), got (2, 6, 3, 4)"),
        (TABLE.to("meta"), "be on cpu like phases, got meta"),
    ],
    ids=["dtype", "shape", "device"],
)
def test_a_table_must_fit_its_phases(module, table, message):
    assert (
        refusal(module.grid_code, X, W, PHASES, table=table) == f"grid_code: table must {message}"
    )


def test_gates_must_be_given():
    assert refusal(ops.gated_logdet, V.clone().requires_grad_(), None).endswith("got None")


def test_devices_must_agree():
    message = refusal(ops.grid_code, X, W.to("meta"), PHASES)
    assert message == "grid_code: wavevectors must be on cpu like points, got meta"
    message = refusal(ops.gated_logdet, V.to("meta"), GATES)
    assert message == "gated_logdet: gates must be on meta like kernel, got cpu"


@pytest.mark.cuda
def test_cpu_and_cuda_tensors_do_not_mix(gpu):
    message = refusal(ops.grid_code, X, W.to(gpu), PHASES.to(gpu))
    assert message == f"grid_code: wavevectors must be on cpu like points, got {gpu}"
    message = refusal(ops.gated_logdet, V.to(gpu), GATES)
    assert message == f"gated_logdet: gates must be on {gpu} like kernel, got cpu"
