import functools
import math

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import assert_near, paper_code, random_code, with_grads

from gridood.ops import reference


def exact_code(points, wavevectors, phases):
    """The unrectified code in 200-bit arithmetic."""

    def cell(point, band, offsets):
        angles = [mpmath.fdot(w, point) + phase for w, phase in zip(band, offsets, strict=True)]
        return float(mpmath.fsum(map(mpmath.cos, angles)) / len(angles))

    bands = list(zip(wavevectors.tolist(), phases.tolist(), strict=True))
    with mpmath.workprec(200):
        values = [[[cell(x, w, p) for p in cells] for w, cells in bands] for x in points.tolist()]
    return torch.tensor(values, dtype=torch.float64)


def test_check_values_of_the_paper_code(backend, dtype):
    points = torch.tensor([[0, 0], [3, 7], [999, 500], [10**9, 10**9 + 7]])
    codes = backend("grid_code", points, *paper_code(), dtype=dtype).double()
    cells = torch.stack([codes[:, 0, 0], codes[:, 4, 37], codes[:, 8, 99]], -1)
    expected = [[1, 0.127322, 0.64235], [0.995517, 0.055168, 0.804177], [0, 0, 0]]
    expected.append([0.733377, 0, 0.422993])
    torch.testing.assert_close(cells, torch.tensor(expected).double(), rtol=0, atol=1.5e-6)
    sums = codes.sum((1, 2)).tolist()
    assert sums == pytest.approx([155.93614, 154.77520, 154.93916, 155.2588], abs=1e-4)


@pytest.mark.parametrize("reach", [2**31, 2**53])
@pytest.mark.parametrize("frequency", [0.3, 40.0])
def test_far_integer_points_are_exact(backend, dtype, reach, frequency):
    points = torch.cat([torch.randint(-reach, reach, (12, 2)), torch.tensor([[reach, -reach]])])
    wavevectors, phases = random_code(2, 9, 3, 2)
    wavevectors *= frequency
    codes = backend("grid_code", points, wavevectors, phases, rectify=False, dtype=dtype)
    error = (codes - exact_code(points, wavevectors, phases)).abs().max()
    assert error < (1e-6 if dtype == torch.float32 else 1e-13)


def near_and_far_points():
    """In order of size, so that a few points side by side are all near, all far, or mixed."""
    return (2 * torch.rand(100, 2).double() - 1) * torch.logspace(0, 9, 100)[:, None]


@pytest.mark.parametrize("cells", [4, 40])
def test_points_of_every_size_are_exact(backend, cells):
    points, code = near_and_far_points(), random_code(9, cells, 3, 2)
    exact = reference.grid_code(points, *code, rectify=False)
    codes = backend("grid_code", points, *code, rectify=False, dtype=torch.float32)
    assert (codes - exact).abs().max() < 5e-7


def test_float32_error_stays_below_a_millionth(backend):
    points = torch.randint(-(2**31), 2**31, (300, 2))
    exact = reference.grid_code(points, *paper_code(), dtype=torch.float64)
    assert (backend("grid_code", points, *paper_code()) - exact).abs().max() < 1e-6


def check_against_plain_cosines(backend, dtype, count, bands, cells, waves, dims, rectify):
    def plain(points, wavevectors, phases):
        angles = torch.einsum("nd,fkd->nfk", points, wavevectors)[:, :, None] + phases
        return angles.cos().mean(-1)

    inputs = 3 * torch.randn(count, dims, dtype=dtype), *random_code(bands, cells, waves, dims)
    wide = [tensor.double() for tensor in inputs]
    # Rounding may put a cell at the rectifier's corner on either side of it.
    weights = torch.randn(count, bands, cells).double() * (plain(*wide).abs() > 1e-5)
    expected = with_grads(
        lambda *x: plain(*x).relu() if rectify else plain(*x), *wide, weights=weights
    )
    op = functools.partial(backend, "grid_code", rectify=rectify)
    assert_near(with_grads(op, *inputs, weights=weights), expected, dtype)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1, 1, 1),
        (70, 9, 100, 3, 2),
        (33, 2, 7, 2, 3),
        (5, 300, 2, 1, 1),
        (6, 3, 1030, 4, 3),
        (9, 2, 17, 37, 11),
        (700, 2, 25, 5, 4),
        (75, 137, 4, 3, 2),
        (40, 11, 9, 4, 3),
    ],
    ids=str,
)
@pytest.mark.parametrize("rectify", [True, False])
def test_values_and_gradients(backend, dtype, shape, rectify):
    check_against_plain_cosines(backend, dtype, *shape, rectify)


@given(
    shape=st.tuples(*(st.integers(1, most) for most in (70, 4, 70, 6, 5))), rectify=st.booleans()
)
def test_any_shape(backend, dtype, shape, rectify):
    torch.manual_seed(0)
    check_against_plain_cosines(backend, dtype, *shape, rectify)


@pytest.mark.parametrize("wanted", range(3))
def test_one_gradient_alone(backend, wanted):
    inputs = [torch.randn(40, 2).double(), *random_code(2, 11, 3, 2)]
    together = with_grads(functools.partial(backend, "grid_code"), *inputs)[1 + wanted]
    inputs[wanted].requires_grad_()
    backend("grid_code", *inputs).sum().backward()
    torch.testing.assert_close(inputs[wanted].grad, together)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("bands", "cells"), [(3, 3), (11, 3), (3, 100)])
def test_half_codes_are_rounded_once(native_backend, half, bands, cells):
    inputs = torch.randint(-(2**31), 2**31, (37, 2)).double(), *random_code(bands, cells, 3, 2)
    weights = (torch.randn(37, bands, cells) * torch.logspace(-7, 2, cells)).to(half)
    op = functools.partial(native_backend, "grid_code", rectify=False)
    full, *full_grads = with_grads(
        functools.partial(op, dtype=torch.float32), *inputs, weights=weights
    )
    codes, *grads = with_grads(functools.partial(op, dtype=half), *inputs, weights=weights)
    assert codes.dtype == half
    assert torch.equal(codes, full.to(half))
    assert_near(grads, full_grads, torch.float32)


def test_float16_keeps_values_below_its_normal_range(backend):
    phases = (math.pi / 2 + torch.linspace(-1e-4, 1e-4, 61, dtype=torch.float64))[None, :, None]
    inputs = torch.zeros(1, 1), torch.ones(1, 1, 1), phases
    codes = backend("grid_code", *inputs, rectify=False, dtype=torch.float16)
    torch.testing.assert_close(codes.flatten().double(), phases.cos().flatten(), rtol=0, atol=4e-8)


@pytest.mark.parametrize(
    "kind",
    ["uint8", "int8", "int16", "uint16", "int32", "uint32", "float16", "bfloat16", "float32"],
)
def test_points_of_any_real_dtype(backend, kind):
    points, code = torch.randint(0, 100, (5, 2)), random_code(2, 9, 3, 2, torch.float32)
    codes = backend("grid_code", points.to(getattr(torch, kind)), *code)
    assert codes.dtype == torch.float32
    assert torch.equal(codes, backend("grid_code", points, *code))


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize(
    "out", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str
)
def test_a_point_that_is_not_finite_gives_nan(backend, bad, out):
    points, code = torch.randn(6, 2), random_code(2, 13, 3, 2)
    op = functools.partial(backend, "grid_code", dtype=out)
    clean, clean_grad = with_grads(lambda x: op(x, *code), points)
    points[2, 1] = bad
    codes, grad = with_grads(lambda x: op(x, *code), points)
    others = [0, 1, 3, 4, 5]
    assert codes[2].isnan().all()
    assert grad[2].isnan().all()
    assert torch.equal(codes[others], clean[others])
    assert torch.equal(grad[others], clean_grad[others])


@pytest.mark.parametrize(("count", "bands", "cells"), [(0, 2, 3), (4, 0, 3), (4, 2, 0)])
def test_empty(backend, count, bands, cells):
    inputs = torch.randn(count, 2), *random_code(bands, cells, 3, 2)
    codes, *grads = with_grads(functools.partial(backend, "grid_code"), *inputs)
    assert codes.shape == (count, bands, cells)
    for grad, like in zip(grads, inputs, strict=True):
        assert torch.equal(grad, torch.zeros_like(like))


def test_a_code_does_not_depend_on_its_batch(native_backend, dtype):
    points, code = torch.randn(5, 15, 2, dtype=dtype), paper_code()
    codes = native_backend("grid_code", points, *code)
    assert torch.equal(codes[4, 14], native_backend("grid_code", points[4, 14], *code))
    assert torch.equal(codes[2], native_backend("grid_code", points[2], *code))


@pytest.mark.parametrize("rectify", [True, False])
def test_few_cells_do_not_depend_on_their_batch(native_backend, dtype, rectify):
    points, code = near_and_far_points(), random_code(9, 4, 3, 2)
    op = functools.partial(native_backend, "grid_code", rectify=rectify, dtype=dtype)
    codes, order = op(points, *code), torch.randperm(len(points))
    assert torch.equal(codes[order], op(points[order], *code))
    assert torch.equal(codes[::9], torch.stack([op(point, *code) for point in points[::9]]))


@pytest.mark.parametrize("cells", [1, 4, 9, 16])
def test_a_narrow_band_has_the_bits_of_a_wide_one(native_backend, dtype, cells):
    points, (wavevectors, phases) = near_and_far_points(), random_code(9, 70, 3, 2)
    weights = torch.randn(100, 9, 70, dtype=dtype) * (torch.arange(70) < cells)
    op = functools.partial(native_backend, "grid_code", dtype=dtype)
    wide = with_grads(op, points, wavevectors, phases, weights=weights)
    narrow = with_grads(op, points, wavevectors, phases[:, :cells], weights=weights[..., :cells])
    assert torch.equal(narrow[0], wide[0][..., :cells])
    # Stored runs rely on the order of these sums on the CPU.
    if native_backend.name not in ("cuda", "emulator"):
        assert torch.equal(narrow[1], wide[1])
        assert torch.equal(narrow[2], wide[2])
        assert torch.equal(narrow[3], wide[3][:, :cells])


def test_backward_saves_nothing_of_the_size_of_the_code(device_backend):
    saved = []
    inputs = [x.requires_grad_() for x in (torch.randn(200, 2), *paper_code())]
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), lambda x: x):
        device_backend("grid_code", *inputs)
    assert sorted(saved) == sorted(x.numel() for x in inputs)


@pytest.mark.slow
def test_more_than_two_to_the_31_cells(device_backend):
    count = 2**31 // 900 + 1000
    code = [part.to(device_backend.device) for part in paper_code()]
    points = torch.randint(0, 10**6, (count, 2), device=device_backend.device).float()
    rows = [0, count // 2, count - 1001, count - 1000, count - 1]
    op = functools.partial(device_backend.ops.grid_code, dtype=torch.bfloat16)
    codes = op(points.requires_grad_(), *code)
    assert codes.numel() > 2**31
    (grad,) = torch.autograd.grad(codes, points, codes.detach())
    few = op(points[rows], *code)
    assert torch.equal(codes.detach()[rows], few)
    torch.testing.assert_close(grad[rows], torch.autograd.grad(few, points, few.detach())[0][rows])
