import functools

import numpy as np
import pytest
import torch

from gridood import ops


def test_symmetrize_takes_a_block_however_asymmetric():
    block, gates = torch.tensor([[2.0, 1], [0, 2]]), torch.ones(2)
    assert ops.block_logdet(block).isnan()
    for found in (
        ops.block_logdet(block, symmetrize=True),
        ops.block_logdet_ex(block, symmetrize=True).logdet,
        ops.gated_logdet(block, gates, symmetrize=True),
        ops.gated_logdet_ex(block, gates, symmetrize=True).logdet,
    ):
        torch.testing.assert_close(found, torch.tensor(3.75).log())


def test_jitter_makes_a_singular_block_finite():
    ones, expected = torch.ones(3, 3), torch.tensor(3.001 * 0.001**2).log()
    assert ops.block_logdet(ones) == -torch.inf
    with torch.autocast("cpu", torch.bfloat16):
        widened = ops.block_logdet(ones.bfloat16(), jitter=1e-3)
    for found in (
        widened,
        ops.block_logdet_ex(ones, jitter=1e-3).logdet,
        ops.gated_logdet(ones, torch.ones(3), jitter=1e-3),
        ops.gated_logdet_ex(ones, torch.ones(3), jitter=1e-3).logdet,
    ):
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)


@pytest.mark.slow
def test_gradients_with_both_options():
    kernel = (torch.randn(2, 4, 4) / 4 + torch.eye(4)).double().requires_grad_()
    gates = torch.rand(4, dtype=torch.float64, requires_grad=True)
    for op, inputs in ((ops.block_logdet, (kernel,)), (ops.gated_logdet, (kernel, gates))):
        mended = functools.partial(op, symmetrize=True, jitter=0.5)
        assert torch.autograd.gradcheck(mended, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(mended, inputs)


def test_bad_arguments_are_named_with_the_options_too():
    for jitter in (-1e-6, torch.nan, torch.inf):
        with pytest.raises(ValueError, match="jitter: expected"):
            ops.block_logdet(torch.eye(2), jitter=jitter)
    with pytest.raises(RuntimeError, match=r"must have shape \(\.\.\., P, P\)"):
        ops.block_logdet(torch.ones(2, 3), symmetrize=True)
    with pytest.raises(RuntimeError, match="must be float32 or float64"):
        ops.block_logdet(torch.eye(2).long(), jitter=0.1)


def test_a_bool_mask_gives_its_subsets_logdet(dtype):
    factor, mask = torch.randn(5, 9, dtype=dtype), torch.tensor([1, 0, 1, 1, 0]).bool()
    kernel = factor @ factor.T
    expected = kernel[mask][:, mask].logdet()
    torch.testing.assert_close(ops.gated_logdet(kernel, mask), expected)
    torch.testing.assert_close(ops.gated_logdet_ex(kernel, ops.pad_gates([mask]))[0][0], expected)


def test_numpy_integers_are_sizes():
    kernel = torch.diag(torch.arange(1.0, 7))
    assert ops.greedy_map(kernel, np.int64(2)).tolist() == [5, 4]
    for sizes in (np.int32(3), [np.int64(3), np.uint8(3)], np.array([3, 3])):
        found = ops.block_logdet(ops.diagonal_blocks(kernel, sizes)).exp()
        assert found.tolist() == pytest.approx([6, 120])
