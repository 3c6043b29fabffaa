import functools
import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import assert_near, paper_kernel, positive_blocks, with_grads


def equation_6(kernel, gates):
    identity = torch.eye(kernel.shape[-1], dtype=kernel.dtype)
    matrices = gates[..., None] * ((kernel + kernel.mT) / 2 - identity) + identity
    # One at a time: MKL's batched LU can hang once the thread count has been changed.
    values = [torch.logdet(matrix) for matrix in matrices.reshape(-1, *identity.shape)]
    return torch.stack(values).reshape(matrices.shape[:-2])


@pytest.fixture(scope="module")
def kernel():
    return paper_kernel()


def test_check_values_of_the_paper_kernel(backend, dtype, kernel):
    values = backend("gated_logdet", kernel.to(dtype), torch.full((100,), 0.5, dtype=dtype))
    expected = [-43.986469, -36.067768, -24.533116, -10.114937, -2.428314]
    expected += [-3.035983, -2.294699, -2.201860, -2.181760]
    assert values.tolist() == pytest.approx(expected, abs=1e-6 if dtype == torch.float64 else 2e-4)


def test_theorem_2_1_sums_over_all_subsets(backend):
    block, gates = positive_blocks(7), torch.rand(7).double()
    total = 0
    for members in itertools.product([False, True], repeat=7):
        inside = torch.tensor(members)
        total += torch.where(inside, gates, 1 - gates).prod() * block[inside][:, inside].det()
    torch.testing.assert_close(backend("gated_logdet", block, gates), total.log())


def check_against_torch(backend, dtype, count, size):
    blocks, gates = positive_blocks(count, size, dtype=dtype), torch.rand(count, size, dtype=dtype)
    gates[:, ::5], gates[:, 1::7] = 0, 1
    weights = torch.randn(count)
    expected = with_grads(equation_6, blocks.double(), gates.double(), weights=weights)
    actual = with_grads(functools.partial(backend, "gated_logdet"), blocks, gates, weights=weights)
    assert_near(actual, expected, dtype, slack=4)
    assert torch.equal(actual[1], actual[1].mT)
    ones = torch.ones(size).double()
    expected = with_grads(lambda v: equation_6(v, ones), blocks.double(), weights=weights)
    actual = with_grads(functools.partial(backend, "block_logdet"), blocks, weights=weights)
    assert_near(actual, expected, dtype, slack=4)


@pytest.mark.parametrize("size", [1, 2, 3, 8, 13, 16, 24, 33, 49, 64, 100, 128, 129, 203])
def test_values_and_gradients(backend, dtype, size):
    check_against_torch(backend, dtype, 3 if size < 100 else 2, size)


@given(count=st.integers(1, 5), size=st.integers(1, 60))
def test_any_size(backend, dtype, count, size):
    torch.manual_seed(0)
    check_against_torch(backend, dtype, count, size)


@pytest.mark.slow
def test_a_block_of_1024(device_backend, dtype):
    check_against_torch(device_backend, dtype, 1, 1024)


def test_saturated_gates_on_a_singular_kernel(backend, dtype, kernel):
    blocks = kernel[[0, 8]].to(dtype)
    assert torch.linalg.eigvalsh(kernel[0])[0] < 1e-10
    gates = torch.tensor([0, 1e-20, 1e-7, 1e-3], dtype=dtype).repeat(2, 25)
    gates[:, [0, 9, 55]] = 1
    expected = with_grads(equation_6, blocks.double(), gates.double())
    actual = with_grads(functools.partial(backend, "gated_logdet"), blocks, gates)
    assert_near(actual, expected, dtype, slack=4)


def test_gates_of_0_and_1_pick_a_minor(backend, dtype):
    block, inside = positive_blocks(20, dtype=dtype), torch.rand(20) < 0.5
    value = backend("gated_logdet", block, inside.to(dtype))
    assert_near([value], [block[inside][:, inside].double().logdet()], dtype)
    assert backend("gated_logdet", block, torch.zeros(20, dtype=dtype)) == 0


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_determinant_out_of_range_has_an_ordinary_logarithm(backend, dtype, scale):
    block = positive_blocks(40)
    op = functools.partial(backend, "gated_logdet")
    value, grad, gates_grad = with_grads(op, (block * scale).to(dtype), torch.ones(40, dtype=dtype))
    expected = block.logdet() + 40 * math.log(scale), block.inverse()
    assert_near([value, grad.double() * scale], expected, dtype)
    assert_near([gates_grad], [1 - block.inverse().diagonal() / scale], dtype)


def spoil(blocks, gates, fault, row):
    """Spoil block 1 at `row`, and return its expected value and info."""
    block = blocks[1]
    match fault:
        case "negative":
            block[row, row] = -100
            gates[1, row] = 1
        case "zero_pivot_with_entries":
            block[row], block[:, row] = 0, 0
            block[row, row + 1] = block[row + 1, row] = 1
            block[row, row] = 1e-30
            gates[1, row : row + 2] = 1
            return math.nan, row + 2
        case "singular":
            block[row], block[:, row] = 0, 0
            gates[1, row] = 1
            return -math.inf, row + 1
        case "askew_below":
            block[row, 1] += 0.1
        case "askew_above":
            block[1, row] += 0.1
        case "nan":
            block[row, 0] = block[0, row] = math.nan
        case "inf":
            block[row, row] = math.inf
        case _:
            gates[1, row] = fault
    return math.nan, row + 1 if fault == "negative" else -row - 1


FAULTS = ["negative", "zero_pivot_with_entries", "singular", "askew_below", "askew_above", "nan"]


@pytest.mark.parametrize("fault", [*FAULTS, "inf", -1e-6, 1.001, math.nan], ids=repr)
@pytest.mark.parametrize(("size", "row"), [(6, 3), (53, 50)])
def test_a_bad_block_fails_alone(backend, dtype, fault, size, row):
    blocks, gates = positive_blocks(3, size, dtype=dtype), torch.rand(3, size, dtype=dtype)
    op = functools.partial(backend, "gated_logdet")
    clean = with_grads(op, blocks, gates)
    value, info = spoil(blocks, gates, fault, row)
    spoiled = with_grads(op, blocks, gates)
    for got, wanted in zip(spoiled, clean, strict=True):
        assert torch.equal(got[[0, 2]], wanted[[0, 2]])
    assert spoiled[0][1].item() == pytest.approx(value, nan_ok=True)
    assert not spoiled[1][1].any()
    assert not spoiled[2][1].any()
    values, infos = backend("gated_logdet_ex", blocks, gates)
    assert infos.dtype == torch.int32
    assert infos.tolist() == [0, info, 0]
    torch.testing.assert_close(values, spoiled[0], equal_nan=True, rtol=0, atol=0)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_large_bad_block_fails_alone(backend, fault):
    blocks, gates = positive_blocks(2, 260), torch.rand(2, 260).double()
    value, info = spoil(blocks, gates, fault, 197)
    values, infos = backend("gated_logdet_ex", blocks, gates)
    assert infos.tolist() == [0, info]
    expected = [equation_6(blocks[0], gates[0]).item(), value]
    assert values.tolist() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("block", "value", "info"),
    [
        ([[0.0, 0], [0, 0]], -math.inf, 1),
        ([[2.0, 2], [2, 2]], -math.inf, 2),
        ([[0.0, 0], [0, -1]], math.nan, 1),
        ([[-1.0, 0], [0, -1]], math.nan, 1),
        ([[0.0, 1], [1, 0]], math.nan, 1),
    ],
    ids=str,
)
def test_singular_is_told_from_indefinite(backend, dtype, block, value, info):
    result = backend("block_logdet_ex", torch.tensor(block, dtype=dtype))
    assert result[0].item() == pytest.approx(value, nan_ok=True)
    assert result[1] == info


def test_equal_rows_cancel_exactly(native_backend, dtype):
    blocks = torch.arange(1, 120, dtype=dtype)[:, None, None] * torch.ones(5, 5)
    assert (native_backend("block_logdet", blocks) == -math.inf).all()


@pytest.mark.parametrize("size", [7, 40, 140])
def test_a_repeated_item_is_singular(native_backend, dtype, size):
    items = [*range(size - 2), 1, size - 2]
    blocks = positive_blocks(20 if size < 100 else 2, size, dtype=dtype)[:, items][:, :, items]
    values, infos = native_backend("block_logdet_ex", blocks)
    assert (values == -math.inf).all()
    assert (infos == size - 1).all()


def test_a_loss_on_a_failed_block_spares_shared_gates(backend):
    blocks, gates = positive_blocks(2, 3), torch.full((3,), 0.5).double()
    blocks[1] *= -9
    expected = with_grads(lambda w: equation_6(blocks[0], w).square(), gates)
    actual = with_grads(lambda w: backend("gated_logdet", blocks, w).square().nansum(), gates)
    torch.testing.assert_close(actual, expected)


def test_rounding_is_not_asymmetry(backend):
    blocks = positive_blocks(2, 30, dtype=torch.float32)
    noisy = blocks * (1 + 1e-4 * torch.randn_like(blocks))
    expected = ((noisy + noisy.mT) / 2).double().logdet()
    assert_near([backend("block_logdet", noisy)], [expected], torch.float32)


@pytest.mark.parametrize(("count", "size"), [(32, 8), (2, 100), (2, 140)])
def test_a_float32_posterior_covariance_has_its_logdet(backend, dtype, count, size):
    x = torch.rand(count, 100 + size, 3)
    prior = torch.exp(-(x[:, :, None] - x[:, None]).square().sum(-1) / 0.5)
    prior += 1e-4 * torch.eye(100 + size)
    seen, across = prior[:, :100, :100], prior[:, 100:, :100]
    posterior = prior[:, 100:, 100:] - across @ torch.stack(
        [torch.linalg.solve(*pair) for pair in zip(seen, across.mT, strict=True)]
    )
    scales = posterior.diagonal(dim1=1, dim2=2).sqrt()
    assert ((posterior - posterior.mT) / scales[:, None] / scales[..., None]).max() > 1e-3
    posterior[0] = posterior[0].tril()
    symmetric = (posterior + posterior.mT)[1:].double() / 2

    value, grad = with_grads(functools.partial(backend, "block_logdet"), posterior.to(dtype))
    assert value[0].isnan()
    assert not grad[0].any()
    factor = torch.linalg.cholesky(symmetric)
    logdet, inverse = 2 * factor.diagonal(dim1=1, dim2=2).log().sum(1), factor.cholesky_inverse()
    torch.testing.assert_close(value[1:].double(), logdet, atol=1e-3, rtol=0)
    torch.testing.assert_close(grad[1:].double(), inverse, atol=1e-3 * inverse.max(), rtol=0)


@pytest.mark.parametrize(
    ("kernel_batch", "gates_batch"),
    [((), (3,)), ((3,), ()), ((2, 1), (3,)), ((2, 1, 3, 1), (4, 1, 2)), ((1,), (1, 1))],
    ids=str,
)
def test_batches_broadcast(backend, kernel_batch, gates_batch):
    inputs = positive_blocks(*kernel_batch, 5), torch.rand(*gates_batch, 5).double()
    weights = torch.randn(torch.broadcast_shapes(kernel_batch, gates_batch))
    actual = with_grads(functools.partial(backend, "gated_logdet"), *inputs, weights=weights)
    assert_near(actual, with_grads(equation_6, *inputs, weights=weights), torch.float64)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (2, 0, 4)], ids=str)
def test_empty(backend, shape):
    inputs = positive_blocks(*shape), torch.rand(shape).double()
    value, *grads = with_grads(functools.partial(backend, "gated_logdet"), *inputs)
    assert torch.equal(value, torch.zeros(shape[:-1]))
    assert [grad.shape for grad in grads] == [tensor.shape for tensor in inputs]
    assert not backend("block_logdet_ex", inputs[0])[1].any()


@pytest.mark.parametrize("size", [7, 40, 100])
def test_a_block_does_not_depend_on_its_batch(native_backend, dtype, size):
    blocks, gates = positive_blocks(5, size, dtype=dtype), torch.rand(5, size, dtype=dtype)
    op = functools.partial(native_backend, "gated_logdet")
    together, alone = with_grads(op, blocks, gates), with_grads(op, blocks[3], gates[3])
    for many, one in zip(together, alone, strict=True):
        assert torch.equal(many[3], one)
    assert torch.equal(op(blocks, gates), together[0])
    assert torch.equal(with_grads(lambda w: op(blocks, w), gates)[1], together[2])
