"""Points whose dtype is too coarse for a code are refused, or give NaN where nothing can raise."""

import pytest
import torch

from gridood import GridCode, ops
from gridood.codes import TableCode, sphere_points, waves
from gridood.codes.place import PlaceCode
from gridood.nn import GridRotary
from gridood.nn.embedding import Embedding
from gridood.ops.reach import reach_of

spanning = GridCode.spanning
# Each is a code, a dtype, a coordinate that it takes and one that it does not.
CASES = {
    "float32": (GridCode(), torch.float32, 2**24 - 1, 2**24 + 2),
    "float16": (GridCode(), torch.float16, 2047, 2050),
    "bfloat16": (GridCode(), torch.bfloat16, 255, 258),
    "fine": (spanning(1e-3, 1, 64), torch.float32, 100.25, 1e4),
    "coarse": (spanning(1e5, 1e9, 64), torch.float32, 1e10, 1e12),
    "whole numbers": (spanning(2, 50, 24), torch.float32, 2**22 + 1, 2**22 + 0.5),
    "float64": (spanning(1e-6, 1, 24), torch.float64, 1e8, 1e10),
    "int64": (spanning(0.1, 50, 24), torch.int64, 2**53 - 1, 2**53 + 1),
    "plane waves": (waves.sinusoids([0.01, 0.1], 2), torch.float32, 1e6, 1e9),
}


@pytest.mark.parametrize("case", CASES)
def test_points_are_right_or_refused(case):
    code, dtype, near, far = CASES[case]
    exact = torch.tensor([[3, -near]], dtype=torch.float64 if dtype.is_floating_point else dtype)
    torch.testing.assert_close(
        code(exact.to(dtype)).double(), code(exact).double(), atol=1e-6, rtol=0
    )
    with pytest.raises(ValueError, match=f"^points: .* {dtype} is too coarse"):
        code(torch.tensor([[3, 7], [3, -far]], dtype=dtype))


@pytest.mark.parametrize("case", [case for case in CASES if case != "plane waves"])
def test_every_backend_gives_nan_for_that_point_alone(backend, case):
    code, dtype, near, far = CASES[case]
    points = torch.tensor([[3, 7]] * 20 + [[near, 1], [2, -far]], dtype=dtype)
    inputs = [part.to(backend.device) for part in (points, code.wavevectors, code.phases)]
    op = ops.reference.grid_code if backend.name == "reference" else torch.ops.gridood.grid_code
    rates = op(*inputs, True, None, None, *reach_of(points))
    assert torch.equal(rates[:-1], op(*inputs)[:-1])
    assert rates[-1].isnan().any()


def test_the_limit_follows_the_frequencies_as_they_are_learned():
    code, points = GridCode(learn="frequencies"), torch.tensor([1e5 + 0.5, 0])
    code(points).sum().backward()
    code.log_stretch.data[3] = 8
    with pytest.raises(ValueError, match="too coarse"):
        code(points)


def test_compiled_and_mapped_calls():
    code, points = GridCode(phase_count=4), torch.tensor([[3.5, 7], [1e9, 0]])
    rates = torch.compile(code, fullgraph=True, backend="aot_eager", dynamic=True)(points)
    assert torch.equal(rates[0], code(points[0]))
    assert rates[1].isnan().all()
    with pytest.raises(ValueError, match="too coarse"):
        torch.vmap(code)(points)


def test_a_point_that_is_not_finite_still_gives_nan():
    rates = GridCode()(torch.tensor([[torch.inf, 0], [torch.nan, 0], [1, 2]]))
    assert rates.isnan().all(1).tolist() == [True, True, False]


def test_the_other_modules_refuse_too():
    far = torch.full((1, 2, 2), 1e9)
    with pytest.raises(ValueError, match="too coarse"):
        Embedding(GridCode()).of_problems(far, far)
    with pytest.raises(ValueError, match=r"^positions: .* too coarse"):
        GridRotary(8, min_period=1e-3, max_period=1)(torch.ones(1, 8), torch.tensor([1e5]))
    table = TableCode(torch.rand(200, 3), [0, 0, 0], 1e9 + torch.arange(200.0).double()[:, None])
    assert torch.equal(table(torch.tensor([10**9 + 7])), table.cells[0, 7])
    with pytest.raises(ValueError, match="too coarse"):
        table(torch.tensor([1e9 + 7]))
    places = PlaceCode([0.1], 16, 1, origin=[1e9])
    assert torch.equal(
        places(torch.tensor([10**9 + 7])), PlaceCode([0.1], 16, 1)(torch.tensor([7]))
    )
    with pytest.raises(ValueError, match="too coarse"):
        places(torch.tensor([1e9 + 7]))


def test_a_compiled_sphere_has_no_point_beyond_a_pole():
    compiled = torch.compile(sphere_points, backend="eager")
    points = compiled(torch.tensor([45.0, 139.7]), torch.tensor([10.0, 35.7]))
    assert points.isnan().all(1).tolist() == [False, True]
