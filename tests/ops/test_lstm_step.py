"""`lstm_step`, beyond the contract that all ops share."""

import pytest
import torch
from samples import assert_near

from gridood import ops


def sample(states, tokens, width, dtype):
    shapes = (states, tokens, 4 * width), (states, 1, 4 * width), (states, 1, width)
    dtypes = dtype, dtype, torch.promote_types(dtype, torch.float32)
    return [torch.randn(shape).to(kind) for shape, kind in zip(shapes, dtypes, strict=True)]


def results_and_gradients(step, inputs, used=(0, 1)):
    leaves = [x.detach().requires_grad_() for x in inputs]
    results = step(*leaves)
    loss = sum((results[i] * (torch.arange(results[i].shape[2]) % 5 - 2)).sum() for i in used)
    return [*results, *torch.autograd.grad(loss, leaves)]


def by_lstm_cell(drive, recurrent, cell):
    """nn.LSTMCell's own arithmetic, given the gates' sums as its input."""
    sums, cells = (drive + recurrent).flatten(0, 1), cell.expand(-1, drive.shape[1], -1)
    width = cell.shape[2]
    weights = torch.eye(4 * width).double(), torch.zeros(4 * width, width).double()
    results = torch.lstm_cell(sums, [cells.flatten(0, 1)] * 2, *weights)
    return [result.view(cells.shape) for result in results]


@pytest.mark.parametrize("used", [(0, 1), (0,), (1,)], ids=["both", "hidden", "cell"])
@pytest.mark.parametrize("shape", [(3, 1, 37), (5, 11, 24)], ids=str)
def test_results_and_gradients_equal_torchs_cell(backend, dtype, shape, used):
    inputs = sample(*shape, dtype)
    found = results_and_gradients(lambda *x: backend("lstm_step", *x), inputs, used)
    expected = results_and_gradients(by_lstm_cell, [x.double() for x in inputs], used)
    assert_near(found, expected, dtype)


@pytest.mark.parametrize("width", [7, 24])
def test_bfloat16_is_rounded_once_and_keeps_its_cell_in_float32(backend, width):
    inputs = sample(4, 40, width, torch.bfloat16)
    found = results_and_gradients(lambda *x: backend("lstm_step", *x), inputs)
    expected = results_and_gradients(by_lstm_cell, [x.double() for x in inputs])
    for place, (ours, exact) in enumerate(zip(found, expected, strict=True)):
        is_cell = place in (1, 4)
        assert ours.dtype == (torch.float32 if is_cell else torch.bfloat16)
        torch.testing.assert_close(ours.double(), exact, rtol=0 if is_cell else 2**-8, atol=2e-5)


@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 2, 0)], ids=str)
def test_empty_tensors(backend, shape):
    inputs = sample(*shape, torch.float32)
    *results, _, recurrent_grad, cell_grad = results_and_gradients(
        lambda *x: backend("lstm_step", *x), inputs
    )
    assert [result.shape for result in results] == [shape] * 2
    torch.testing.assert_close([recurrent_grad, cell_grad], [0 * x for x in inputs[1:]])


def test_a_nan_spoils_its_own_unit_alone(backend):
    drive, recurrent, cell = sample(3, 4, 8, torch.bfloat16)
    drive[1, 2, 8 + 5] = torch.nan
    hidden, _ = backend("lstm_step", drive, recurrent, cell)
    assert hidden.isnan().nonzero().tolist() == [[1, 2, 5]]


def test_a_states_results_do_not_depend_on_its_batch(native_backend):
    inputs = sample(9, 11, 20, torch.float32)
    together, alone = (
        results_and_gradients(lambda *x: native_backend("lstm_step", *x), [x[rows] for x in inputs])
        for rows in (slice(None), slice(7, 8))
    )
    assert all(torch.equal(all_[7:8], one) for all_, one in zip(together, alone, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("new_cell_grad", [True, False])
def test_opcheck_of_the_gradient_op(device_backend, new_cell_grad):
    inputs = [x.to(device_backend.device) for x in sample(2, 3, 4, torch.bfloat16)]
    hidden, cell = ops.lstm_step(*inputs)
    args = *inputs, hidden, cell if new_cell_grad else None
    report = torch.library.opcheck(torch.ops.gridood.lstm_step_backward.default, args)
    assert set(report.values()) == {"SUCCESS"}
