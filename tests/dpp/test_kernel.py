"""`dpp_kernel` on float32 codes, which has its own backward pass, and its export."""

import onnxruntime
import pytest
import torch

from gridood import dpp_kernel


class Kernel(torch.nn.Module):
    def forward(self, codes):
        return dpp_kernel(codes)


def assert_near(found, expected):
    assert found.dtype == torch.float32
    assert (found - expected).abs().max() < 2e-6 * expected.abs().max()


@pytest.mark.parametrize("count", [2, 300, 50_000])
def test_float32_is_within_a_few_roundings_of_float64(count):
    codes, upstream = torch.randn(count, 3, 8).relu().requires_grad_(), torch.randn(3, 8, 8)
    wide = codes.detach().double().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = dpp_kernel(codes), dpp_kernel(wide)
        found.backward(upstream)
    expected.backward(upstream.double())
    assert_near(found, expected)
    assert_near(codes.grad, wide.grad)


def test_higher_derivatives_and_transforms():
    codes, weights = torch.rand(2, 5, 2, 3), torch.randn(2, 3, 3)

    def value(codes):
        return (dpp_kernel(codes).square() * weights).sum()

    twice_reverse = torch.func.jacrev(torch.func.jacrev(value))
    for transform in (torch.func.jacfwd(value), torch.func.hessian(value), twice_reverse):
        found, expected = (torch.vmap(transform)(x) for x in (codes, codes.double()))
        torch.testing.assert_close(found, expected.float(), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_it_exports_with_a_dynamic_batch():
    batch = [{0: torch.export.Dim("locations", min=2)}]
    program = torch.export.export(Kernel(), (torch.rand(9, 3, 4),), dynamic_shapes=batch)
    for count in (2, 5000):
        codes = torch.rand(count, 3, 4)
        assert_near(program.module()(codes), dpp_kernel(codes.double()))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_it_runs_in_onnxruntime(tmp_path, dtype):
    batch, path = [{0: torch.export.Dim("locations", min=2)}], tmp_path / "kernel.onnx"
    example = torch.rand(9, 3, 4, dtype=dtype)
    torch.onnx.export(Kernel().eval(), (example,), path, dynamic_shapes=batch, verbose=False)
    session = onnxruntime.InferenceSession(path)
    for count in (2, 5000):
        codes = torch.rand(count, 3, 4, dtype=dtype)
        (found,) = session.run(None, {"codes": codes.numpy()})
        assert_near(torch.from_numpy(found).float(), dpp_kernel(codes.double()))
