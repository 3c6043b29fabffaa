import itertools

import pytest
import torch
from samples import with_grads

from gridood import ops

HALVES = [torch.float16, torch.bfloat16]
pairings = pytest.mark.parametrize("interleaved", [True, False])


def by_complex_numbers(x, table, interleaved, inverse=False):
    """In float64, and sharing no code with the reference."""
    pairs, out = table.shape[-2], x.double().clone()
    first = torch.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    turn = torch.complex(*table.double().unbind(-1))
    turned = torch.complex(out[..., first], out[..., second]) * (turn.conj() if inverse else turn)
    out[..., first], out[..., second] = turned.real, turned.imag
    return out


@pairings
@pytest.mark.parametrize("dtype", [*HALVES, torch.float32, torch.float64], ids=str)
def test_values_and_gradients(backend, dtype, interleaved):
    wide = torch.promote_types(dtype, torch.float32)
    sizes = (64, 32), (136, 64), (62, 31), (40, 8), (7, 2)
    for (features, pairs), inverse in itertools.product(sizes, (False, True)):
        x, weights = torch.randn(2, 2, 5, 3, features).to(dtype)
        table, options = torch.randn(2, 1, 3, pairs, 2, dtype=wide), (interleaved, inverse)
        found = with_grads(
            lambda *a, o=options: backend("rotary", *a, *o), x, table, weights=weights
        )
        exact = with_grads(
            lambda *a, o=options: by_complex_numbers(*a, *o),
            x.double(),
            table.double(),
            weights=weights,
        )
        for got, wanted, like in zip(found, exact, (x, x, table), strict=True):
            assert got.dtype == like.dtype
            rounding, sums = torch.finfo(got.dtype).eps / 2, 16 * torch.finfo(wide).eps
            torch.testing.assert_close(got.double(), wanted, rtol=rounding, atol=sums)


def test_every_way_to_broadcast_a_table_over_strided_features(native_backend):
    # No two of these five axes can merge, which is more than one launch takes.
    x = torch.randn(3, 2, 3, 2, 2, 6, device=native_backend.device).permute(4, 3, 2, 1, 0, 5)
    for shape in itertools.product(*[(1, size) for size in x.shape[:-1]]):
        table = torch.randn(*shape, 2, 2)
        turned = native_backend("rotary", x, table)
        assert turned.is_contiguous()
        torch.testing.assert_close(turned, by_complex_numbers(x.cpu(), table, True).float())


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_16_bit_value_is_rounded_as_torch_rounds_it(native_backend, dtype):
    values = torch.arange(-(2**15), 2**15).short().view(dtype).view(-1, 32)
    x = torch.cat((values, torch.zeros_like(values)), -1)
    # The products have ties, subnormals and overflows among them.
    table = torch.tensor([1.5, 0.75]).expand(32, 2)
    expected = torch.cat([factor * values.float() for factor in (1.5, 0.75)], -1).to(dtype)
    turned = native_backend("rotary", x, table, False)
    torch.testing.assert_close(turned, expected, rtol=0, atol=0, equal_nan=True)


@pairings
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_nan_spoils_only_its_own_pair(backend, dtype, interleaved):
    x, table = torch.ones(2, 40, dtype=dtype), torch.ones(2, 16, 2)
    table.view(torch.int32)[1, 3, 0] = 2**31 - 1  # Rounding this NaN's bits would carry to -0.
    spoilt = backend("rotary", x, table, interleaved).isnan().nonzero().tolist()
    assert spoilt == ([[1, 6], [1, 7]] if interleaved else [[1, 3], [1, 19]])


@pytest.mark.parametrize(
    ("x", "table"), [((0, 4), (2, 2)), ((3, 0, 4), (0, 2, 2)), ((3, 0), (0, 2)), ((4,), (0, 2))]
)
def test_nothing_to_rotate(backend, x, table):
    x, table = torch.randn(x), torch.randn(table)
    turned, x_grad, table_grad = with_grads(lambda *given: backend("rotary", *given), x, table)
    assert torch.equal(turned, x)
    assert torch.equal(x_grad, torch.ones_like(x))
    assert torch.equal(table_grad, torch.zeros_like(table))


def test_fixed_angles_keep_no_features_for_the_backward_pass():
    x, table, saved = torch.randn(3, 8, requires_grad=True), torch.randn(4, 2), []
    with torch.autograd.graph.saved_tensors_hooks(lambda kept: saved.append(kept.shape), id):
        ops.rotary(x, table)
    assert saved == [table.shape]


@pytest.mark.parametrize("name", ["x", "table"])
def test_an_argument_that_is_missing_or_that_vmap_uses_up_is_named(name):
    given = {"x": torch.ones(3, 8), "table": torch.ones(3, 4, 2)}
    with pytest.raises(RuntimeError, match=f"rotary: {name} must be a tensor, got None"):
        ops.rotary(**given | {name: None})
    with pytest.raises(RuntimeError, match=f"vmap leaves {name} fewer than"):
        torch.vmap(ops.rotary)(*(given | {name: given[name][:, 0]}).values())
