import functools

import pytest
import torch
from samples import assert_near, positive_blocks

from gridood import ops


def by_cholesky(matrix, rhs):
    factor = torch.linalg.cholesky((matrix + matrix.mT).double() / 2)
    inv_quad = torch.linalg.solve_triangular(factor, rhs.double(), upper=False).square().sum(-2)
    logdet = 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    return inv_quad, logdet.expand(inv_quad.shape[:-1])


def with_gradients(function, *inputs, fixed=None):
    """Both results, and the gradients of a loss that weighs each entry differently."""
    leaves = [x.detach().requires_grad_(i != fixed) for i, x in enumerate(inputs)]
    inv_quad, logdet = function(*leaves)[:2]
    loss = sum((x.flatten() * (torch.arange(x.numel()) % 5 - 1)).sum() for x in (inv_quad, logdet))
    return inv_quad, logdet, *torch.autograd.grad(loss, [x for x in leaves if x.requires_grad])


@pytest.mark.parametrize(
    ("size", "columns"), [(1, 1), (2, 300), (8, 1), (13, 5), (50, 49), (100, 1), (130, 66)]
)
def test_values_and_gradients_are_choleskys(backend, dtype, size, columns):
    inputs = positive_blocks(2, size, dtype=dtype), torch.randn(2, size, columns, dtype=dtype)
    function = functools.partial(backend, "inv_quad_logdet")
    expected = with_gradients(by_cholesky, *inputs)
    assert_near(with_gradients(function, *inputs), expected, dtype)
    assert_near(function(*inputs), expected[:2], dtype)


@pytest.mark.parametrize("fixed", [0, 1])
@pytest.mark.parametrize("columns", [1, 3])
def test_a_gradient_to_one_argument_alone(backend, fixed, columns):
    inputs = positive_blocks(2, 7), torch.randn(2, 7, columns).double()
    found = with_gradients(functools.partial(backend, "inv_quad_logdet"), *inputs, fixed=fixed)
    assert_near(found, with_gradients(by_cholesky, *inputs, fixed=fixed), torch.float64)


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("batches", [((), ()), ((), (3,)), ((3,), ()), ((2, 1), (3,))], ids=str)
def test_batches_broadcast(backend, batches, columns):
    inputs = positive_blocks(*batches[0], 5), torch.randn(*batches[1], 5, columns).double()
    found = with_gradients(functools.partial(backend, "inv_quad_logdet"), *inputs)
    assert_near(found, with_gradients(by_cholesky, *inputs), torch.float64)


@pytest.mark.parametrize(("count", "size", "columns"), [(0, 3, 2), (2, 0, 1), (2, 3, 0)])
def test_empty_dimensions(backend, count, size, columns):
    inputs = positive_blocks(count, size), torch.randn(count, size, columns).double()
    found = with_gradients(functools.partial(backend, "inv_quad_logdet"), *inputs)
    assert_near(found, with_gradients(by_cholesky, *inputs), torch.float64)


def test_a_poor_condition_costs_no_more_than_in_cholesky(native_backend):
    times = torch.linspace(0, 1, 90).double()
    matrix = ((-((times[:, None] - times) ** 2) / 0.1).exp() + 1e-4 * torch.eye(90)).float()
    rhs = (6 * times[:, None]).sin().float() + 0.01 * torch.randn(90, 8)
    exact = by_cholesky(matrix, rhs)[0]
    whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(matrix), rhs, upper=False)
    torchs_error = (whitened.square().sum(0) - exact).abs().max()
    assert (
        native_backend("inv_quad_logdet", matrix, rhs)[0] - exact
    ).abs().max() < 5 * torchs_error


def test_a_process_almost_without_noise_keeps_its_digits(backend):
    times = torch.linspace(0, 1, 60).double()
    matrix = (-((times[:, None] - times) ** 2) / 0.1).exp() + 1e-11 * torch.eye(60)
    rhs = (6 * times[:, None]).sin()
    found = backend("inv_quad_logdet", matrix, rhs)[0]
    torch.testing.assert_close(found, by_cholesky(matrix, rhs)[0], rtol=1e-6, atol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_twice_through_both_arguments():
    matrix, rhs, scales = positive_blocks(3), torch.randn(3, 2).double(), torch.ones(2).double()

    def curvature(function, jacobian):
        return jacobian(jacobian(lambda s: function(s[0] * matrix, s[1] * rhs)[0]))(scales)

    expected = curvature(by_cholesky, torch.func.jacrev)
    torch.testing.assert_close(curvature(ops.inv_quad_logdet, torch.func.jacfwd), expected)


@pytest.mark.parametrize("columns", [1, 3])
def test_a_failed_block_or_column_harms_no_other(backend, dtype, columns):
    matrix, rhs = positive_blocks(6, 4, dtype=dtype), torch.randn(6, 4, columns, dtype=dtype)
    clean = backend("inv_quad_logdet", matrix, rhs)
    matrix[1], matrix[2], matrix[3, 2, 2], rhs[4, 1, 0] = 1, -torch.eye(4), torch.nan, torch.inf
    leaves = matrix.requires_grad_(), rhs.requires_grad_()
    inv_quad, logdet, info = backend("inv_quad_logdet_ex", *leaves)
    assert info.tolist() == [0, 2, 1, -3, 0, 0]
    assert logdet[1] == -torch.inf
    assert logdet[2:4].isnan().all()
    solved = (info == 0)[:, None].repeat(1, columns)
    solved[4, 0] = False
    assert inv_quad.isnan().equal(~solved)
    assert inv_quad[solved].equal(clean[0][solved])
    assert logdet[info == 0].equal(clean[1][info == 0])

    loss = inv_quad.square().sum() + logdet.square().sum()
    matrix_grad, rhs_grad = torch.autograd.grad(loss, leaves)
    assert matrix_grad.isfinite().all()
    assert matrix_grad.flatten(1).any(1).equal(info == 0)
    assert rhs_grad.any(1).equal(solved)


def test_a_block_has_the_same_bits_in_any_batch(dtype):
    matrix, rhs = positive_blocks(80, 60, dtype=dtype), torch.randn(80, 60, 1, dtype=dtype)
    among_many = with_gradients(ops.inv_quad_logdet, matrix, rhs)
    alone = with_gradients(ops.inv_quad_logdet, matrix[:1], rhs[:1])
    assert all(one.equal(many[:1]) for one, many in zip(alone, among_many, strict=True))
    assert among_many[1].equal(ops.block_logdet(matrix))


def test_the_results_may_be_changed_in_place():
    matrix = positive_blocks(3).requires_grad_()
    inv_quad, logdet = ops.inv_quad_logdet(matrix, torch.zeros(3, 1).double())
    logdet += inv_quad.mul_(2)[0]
    torch.testing.assert_close(torch.autograd.grad(logdet, matrix)[0], matrix.inverse())


@pytest.mark.parametrize("count", [2, 3])
def test_vectors_are_never_taken_for_shared_columns(count):
    matrix, vectors = positive_blocks(count, 3), torch.randn(count, 3).double()
    with pytest.raises(RuntimeError, match=r"Pass rhs\[\.\.\., None\]"):
        ops.inv_quad_logdet(matrix, vectors)
    with pytest.raises(RuntimeError, match="rhs must be a tensor, got ndarray"):
        ops.inv_quad_logdet_ex(matrix, vectors.numpy())


def test_each_block_has_its_own_jitter_which_can_be_learned():
    inputs = positive_blocks(2, 3, 4), torch.randn(4, 1).double(), torch.rand(3).double()
    found = with_gradients(lambda k, y, noise: ops.inv_quad_logdet(k, y, jitter=noise), *inputs)
    expected = with_gradients(
        lambda k, y, noise: by_cholesky(k + noise[:, None, None] * torch.eye(4), y), *inputs
    )
    assert_near(found, expected, torch.float64)
    torch.testing.assert_close(ops.block_logdet(inputs[0], jitter=inputs[2]), expected[1])


@pytest.mark.parametrize("batch", [(), (1,), (2, 1)], ids=str)
def test_blocks_that_share_a_matrix_have_their_own_jitter(batch):
    matrix, noise = positive_blocks(*batch, 4), torch.rand(3).double()
    rhs, gates = torch.randn(3, 4, 1).double(), torch.rand(3, 4).double()
    noisy = matrix + noise[:, None, None] * torch.eye(4)
    for op, beside in (ops.inv_quad_logdet, rhs), (ops.gated_logdet, gates):
        torch.testing.assert_close(op(matrix, beside, jitter=noise), op(noisy, beside))


def test_a_lone_block_takes_a_jitter_of_one_element():
    matrix, rhs = positive_blocks(4), torch.randn(4, 2).double()
    found = ops.inv_quad_logdet(matrix, rhs, jitter=torch.tensor([0.5]))
    torch.testing.assert_close(found, ops.inv_quad_logdet(matrix, rhs, jitter=0.5))


def test_a_bad_jitter_fails_its_own_block_and_a_bad_shape_is_named():
    matrix, rhs = positive_blocks(4, 3), torch.ones(3, 1).double()
    jitter = torch.tensor([0, -1e-3, torch.nan, torch.inf])
    assert ops.inv_quad_logdet_ex(matrix, rhs, jitter=jitter).info.tolist() == [0, -1, -1, -1]
    for blocks, shape in (matrix, (3,)), (matrix, (4, 1)), (matrix[0], (3,)):
        with pytest.raises(ValueError, match="jitter: expected one number for each block"):
            ops.inv_quad_logdet(blocks, rhs, jitter=torch.ones(shape))
    with pytest.raises(TypeError, match="jitter: expected a number or a tensor, got list"):
        ops.inv_quad_logdet(matrix, rhs, jitter=[0.1] * 4)


@pytest.mark.slow
@pytest.mark.parametrize("jitter", [0.5, torch.tensor([0.1, 0.2])], ids=["number", "tensor"])
def test_the_options_compile(jitter):
    torch.compiler.reset()
    inputs = positive_blocks(2, 4), torch.randn(2, 4, 3).double()

    def function(matrix, rhs):
        return ops.inv_quad_logdet(matrix, rhs, symmetrize=True, jitter=jitter)

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_near(with_gradients(compiled, *inputs), with_gradients(function, *inputs), torch.float64)
