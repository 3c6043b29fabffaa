"""The CPU kernels keep clear of subnormal numbers, which are slow on Intel's cores."""

import platform
from concurrent.futures import ThreadPoolExecutor

import pytest
import test_contract as contract
import torch

from gridood import ops
from gridood.dpp import select
from gridood.ops.lstm_layer import lstm_layer

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has these modes")
SMALLEST = torch.finfo(torch.float32).tiny


@pytest.fixture(autouse=True)
def _two_threads():
    """So that the encoder's sum over its threads is tested too."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def encoder_gradients(size):
    case = contract.Case("encoder_layer")
    inputs = case.inputs(torch.float32, "cpu", count=500, requires_grad=True)
    updated = case.on(ops)(*inputs)
    # The tokens' gradient also has a residual part, which is copied and not computed.
    return torch.autograd.grad(updated, inputs[1], torch.full_like(updated, size))[0]


def lstm_gradients(size):
    drive = torch.randn(640, 7, 128, requires_grad=True)
    hidden, _ = ops.lstm_step(drive, torch.randn(640, 1, 128), torch.randn(640, 1, 32))
    return torch.autograd.grad(hidden, drive, torch.full_like(hidden, size))[0]


def whole_lstm_gradients(size):
    weights = [torch.randn(128, 8, requires_grad=True), torch.randn(128, 32), torch.randn(128)]
    hidden, _ = lstm_layer(torch.randn(2560, 8), *weights, None, 3, 256)
    return torch.autograd.grad(hidden, weights[0], torch.full_like(hidden, size))[0]


@pytest.mark.parametrize("gradients", [encoder_gradients, lstm_gradients, whole_lstm_gradients])
class TestGradients:
    def test_a_subnormal_one_counts_as_zero(self, gradients):
        assert not gradients(SMALLEST / 2).any()

    def test_a_tiny_one_gives_no_subnormals(self, gradients):
        found = gradients(10 * SMALLEST).abs()
        assert found[found > 0].min() >= SMALLEST

    def test_torchs_threads_keep_their_subnormals(self, gradients):
        gradients(1.0)
        halves = torch.full((1_000_000,), SMALLEST) / 2
        assert (2 * halves == SMALLEST).all()


def subnormals_kept_after_selecting(window, flushing):
    """In a new thread, so that the op has to start the workers. They copy their starter's mode."""
    items = torch.randn(20_000, 64)

    def run():
        torch.set_flush_denormal(flushing)
        select(items, 20, window=window)
        return (torch.full((1_000_000,), SMALLEST) / 2).view(torch.int32) != 0

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


@pytest.mark.parametrize("window", [None, 5])
@pytest.mark.parametrize("flushing", [False, True])
def test_threads_that_an_op_starts_have_the_users_mode(window, flushing):
    assert (subnormals_kept_after_selecting(window, flushing) != flushing).all()
