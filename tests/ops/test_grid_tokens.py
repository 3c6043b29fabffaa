"""`grid_tokens` and the phase table give the very bits of plain `grid_code`."""

import pytest
import torch
from samples import random_code

from gridood.ops import reference

# Few and many waves, wide and narrow stores, and bands that the CPU takes in several groups.
CODES = [(9, 100, 3, 2), (2, 7, 5, 3), (2, 70, 19, 1), (3, 1500, 3, 2)]


def on_device(backend, *tensors):
    return [tensor.to(backend.device) for tensor in tensors]


@pytest.mark.parametrize("shape", CODES, ids=str)
@pytest.mark.parametrize("kind", [torch.int64, torch.int16, torch.float64], ids=str)
def test_tokens_are_standardised_codes_in_step_major_order(native_backend, dtype, shape, kind):
    ops, dims = native_backend.ops, shape[-1]
    numbers = 1000 * torch.randn(dims, 7, 5), torch.tensor(0.17), torch.tensor(2.3).double()
    points, mean, deviation, *code = on_device(native_backend, *numbers, *random_code(*shape))
    context, choices = points.to(kind).permute(2, 1, 0).split([3, 4], dim=1)
    table = ops.grid_phase_table(code[1])
    tokens = ops.grid_tokens(context, choices, *code, mean, deviation, dtype=dtype, table=table)
    parts = [ops.grid_code(part, *code, dtype=dtype) for part in (context.transpose(0, 1), choices)]
    expected = torch.cat(
        [part.sub_(mean).div_(deviation).flatten(2).flatten(0, 1) for part in parts]
    )
    assert torch.equal(tokens, expected)


@pytest.mark.parametrize(("count", "steps", "choices"), [(0, 2, 3), (4, 0, 3), (4, 2, 0)])
def test_problems_without_some_points(backend, count, steps, choices):
    points = torch.randn(count, steps, 2), torch.randn(count, choices, 2)
    inputs = *points, *random_code(2, 5, 3, 2), torch.tensor(0.5), torch.tensor(2.0)
    tokens = backend("grid_tokens", *inputs, rectify=False)
    assert tokens.shape == (count * (steps + choices), 10)
    torch.testing.assert_close(tokens, reference.grid_tokens(*inputs, rectify=False))


@pytest.mark.parametrize("shape", CODES[:3], ids=str)
@pytest.mark.parametrize("out", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_a_table_changes_no_bit_even_when_outdated(native_backend, dtype, shape, out):
    ops = native_backend.ops
    inputs = on_device(native_backend, torch.randn(5, shape[-1]), *random_code(*shape, dtype))
    table = ops.grid_phase_table(inputs[2])
    for outdated in (slice(0), slice(-1, None), slice(None)):
        inputs[2][:, outdated] += 1
        expected = ops.grid_code(*inputs, dtype=out)
        assert torch.equal(ops.grid_code(*inputs, dtype=out, table=table), expected)


@pytest.mark.parametrize("waves", [3, 9])
def test_the_table_is_what_the_kernels_read(native_backend, dtype, waves):
    ops = native_backend.ops
    inputs = on_device(native_backend, torch.randn(5, 2, dtype=dtype), *random_code(2, 8, waves, 2))
    table = ops.grid_phase_table(inputs[2])
    expected = reference.grid_phase_table(inputs[2])
    for words, kind in ((slice(1, 2), torch.float32), ([0, 2, 3], torch.float64)):
        torch.testing.assert_close(table[..., words].view(kind), expected[..., words].view(kind))
    table[..., 1:] = 0
    assert not ops.grid_code(*inputs, table=table).any()
