import copy
import math
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from gridood import GridCode
from gridood.codes import LEARNABLE, PRESETS, fitting_ladder, preset_ladder, waves
from gridood.codes.learned import PlaceLearnedCode
from gridood.codes.place import PlaceCode

FAR = torch.tensor([[10**9, 10**9 + 7], [-(2**31), 12345], [3, 7]])


def nudged(code):
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in code.parameters():
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    return code


@pytest.mark.parametrize(
    ("point", "cells", "total"),
    [
        ((0, 0), (1, 0.127322, 0.642350), 155.93614),
        ((3, 7), (0.995517, 0.055168, 0.804177), 154.77520),
        ((999, 500), (0, 0, 0), 154.93916),
        ((10**9, 10**9 + 7), (0.733377, 0, 0.422993), 155.2588),
    ],
)
def test_check_values(point, cells, total):
    rates = GridCode()(torch.tensor(point))
    assert (rates.shape, rates.dtype) == ((900,), torch.float32)
    assert rates[[0, 437, 899]].tolist() == pytest.approx(cells, abs=2e-6)
    assert rates.double().sum().item() == pytest.approx(total, abs=1e-4)


def test_band_8_statistics_over_the_training_region():
    rates = GridCode(bands=[8])(torch.cartesian_prod(torch.arange(100), torch.arange(100)))
    assert [rates.mean().item(), rates.std().item()] == pytest.approx([0.172, 0.279], abs=5e-4)


@pytest.mark.parametrize(("band", "period"), [(0, 412.4), (4, 103.1), (8, 25.8)])
def test_lattice_periods(band, period):
    code = GridCode(bands=[band])
    exact = 2 / math.sqrt(3) / code.frequencies.item()
    assert exact == pytest.approx(period, abs=0.05)
    points = torch.tensor([[5, 3], [5, 3 + exact], [5, 3 + exact / 2]], dtype=torch.float64)
    start, whole_period_on, half_period_on = code(points)
    torch.testing.assert_close(whole_period_on, start)
    assert (half_period_on - start).abs().max() > 0.5


def test_second_preset():
    ladder = [0.0014, 0.002, 0.0028, 0.004, 0.0055, 0.0077, 0.0108, 0.0151, 0.0211]
    code = GridCode("bicanski-burgess")
    assert code.frequencies.tolist() == pytest.approx(ladder)
    torch.testing.assert_close(code.by_band(FAR)[:, 2], GridCode().by_band(FAR)[:, 0])


def test_a_subset_holds_and_computes_only_its_bands():
    subset = GridCode(bands=[8, 2])
    assert (subset.bands, subset.out_features, len(subset.wavevectors)) == ((8, 2), 200, 2)
    torch.testing.assert_close(subset.by_band(FAR), GridCode().by_band(FAR)[:, [8, 2]])


def test_own_ladder_lattice_and_no_rectifier():
    code = GridCode([0.25], phases_per_axis=1, rectify=False)
    # At (2, 0) the three waves are at π, π/2 and -π/2.
    assert code(torch.tensor([2, 0])).tolist() == pytest.approx([-1 / 3], abs=1e-6)


def test_orientation_turns_the_pattern():
    turned = GridCode(orientations=math.pi / 2)
    torch.testing.assert_close(turned(torch.tensor([-7, 3])), GridCode()(torch.tensor([3, 7])))


def test_learned_offsets_equal_a_code_built_with_their_values():
    learned = nudged(GridCode(learn=["frequencies", "orientations"]))
    assert not torch.allclose(learned.frequencies, GridCode().frequencies)
    built = GridCode(learned.frequencies.tolist(), orientations=learned.orientations.tolist())
    torch.testing.assert_close(learned.wavevectors, built.wavevectors, rtol=0, atol=1e-15)


@pytest.mark.parametrize("name", LEARNABLE)
def test_gradients_reach_what_is_learned(name):
    code = GridCode(bands=[3, 8], phases_per_axis=2, learn=name, rectify=False)
    ((key, parameter),) = code.named_parameters()
    points = torch.tensor([[3.5, 7.0], [-20.0, 11.0]], dtype=torch.float64)
    assert torch.autograd.gradcheck(
        lambda value: torch.func.functional_call(code, {key: value}, points), parameter
    )


def test_adam_recovers_a_frequency_and_an_orientation():
    points = torch.cartesian_prod(torch.arange(-6, 7), torch.arange(-6, 7))
    target = GridCode([0.05], orientations=0.1, phases_per_axis=3)(points)
    code = GridCode([0.04], phases_per_axis=3, learn=["frequencies", "orientations"])
    optimizer = torch.optim.Adam(code.parameters(), lr=0.02)
    for _ in range(120):
        optimizer.zero_grad()
        (code(points) - target).square().mean().backward()
        optimizer.step()
    assert [code.frequencies.item(), code.orientations.item()] == pytest.approx([0.05, 0.1], 0.01)


@pytest.mark.parametrize("learn", [(), LEARNABLE])
@pytest.mark.parametrize(
    ("cast", "dtype"),
    [
        (lambda module: module.to(torch.bfloat16), torch.bfloat16),
        (lambda module: module.half(), torch.float16),
        (lambda module: module.half().float(), torch.float32),
        (lambda module: module.bfloat16().double(), torch.float64),
        (lambda module: module.type(torch.float16), torch.float16),
        (lambda module: module.half().to("cpu"), torch.float16),
    ],
)
def test_a_parents_cast_sets_the_output_dtype_and_rounds_nothing(cast, dtype, learn):
    parent = nn.Sequential(nudged(GridCode(learn=learn)), nn.Linear(900, 2))
    code = parent[0]
    exact, before = code(FAR.double()), copy.deepcopy(code.state_dict())
    parameters = list(code.parameters())

    assert cast(parent)(FAR).dtype == dtype
    torch.testing.assert_close(code.state_dict(), before, rtol=0, atol=0)
    assert all(a is b for a, b in zip(code.parameters(), parameters, strict=True))
    tolerance = max(torch.finfo(dtype).eps, 1e-6)
    torch.testing.assert_close(code(FAR).double(), exact, rtol=0, atol=tolerance)


def test_gradients_survive_a_cast():
    code = GridCode(learn=LEARNABLE)
    code(FAR[2]).square().sum().backward()
    before = [parameter.grad.clone() for parameter in code.parameters()]
    code.bfloat16()
    torch.testing.assert_close([p.grad for p in code.parameters()], before, rtol=0, atol=0)
    code(FAR[2]).square().sum().backward()
    assert not torch.equal(code.log_stretch.grad, before[0])


def test_a_move_is_not_a_cast():
    code = GridCode().to("meta")
    assert code.phases.is_meta
    assert code(FAR.double().to("meta")).dtype == torch.float64
    assert GridCode().to("meta", torch.float16).phases.dtype == torch.float64


def test_autocast_rounds_nothing():
    code = nudged(GridCode(learn=LEARNABLE))
    points = torch.tensor([[100_001.5, -70_003.25]])
    with torch.autocast("cpu", dtype=torch.bfloat16):
        inside = code(points)
    assert torch.equal(inside, code(points))


def test_state_dict_restores_a_learned_subset_even_from_meta():
    source = nudged(GridCode(bands=[1, 7], learn=LEARNABLE))
    with torch.device("meta"):
        restored = GridCode(bands=[0, 2], learn=LEARNABLE)
    restored.to_empty(device="cpu").load_state_dict(source.state_dict())
    assert restored.bands == (1, 7)
    assert torch.equal(restored(FAR), source(FAR))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda code: pickle.loads(pickle.dumps(code))])
def test_copies_keep_the_values_and_the_cast(clone):
    code = nudged(GridCode(learn=LEARNABLE)).half()
    torch.testing.assert_close(clone(code)(FAR), code(FAR), rtol=0, atol=0)


@pytest.mark.slow
def test_compiles_as_one_graph_with_gradients():
    code = nudged(GridCode(bands=[4, 8], learn=LEARNABLE)).bfloat16()
    compiled = torch.compile(code, fullgraph=True, backend="aot_eager")
    outputs = [module(FAR) for module in (code, compiled)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(torch.autograd.grad(rates.square().sum(), list(code.parameters())) for rates in outputs)
    )


@pytest.mark.cuda
def test_a_move_and_a_cast_together_on_a_gpu():
    code = GridCode(learn=LEARNABLE).to("cuda", torch.float16)
    torch.testing.assert_close(code(FAR.cuda()).cpu(), GridCode().half()(FAR), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("ladder", "papers"),
        ("ladder", []),
        ("ladder", [0.1, -0.2]),
        ("ladder", [math.nan]),
        ("ladder", 9),
        ("bands", [9]),
        ("bands", [-1]),
        ("bands", [1, 1]),
        ("bands", []),
        ("bands", [1.5]),
        ("bands", 8),
        ("bands", [0, True]),
        ("orientations", [0.0, 0.1]),
        ("orientations", math.inf),
        ("phases_per_axis", 0),
        ("learn", ["frequency"]),
        ("learn", True),
        ("dtype", torch.int64),
    ],
)
def test_a_bad_argument_is_named(argument, value):
    with pytest.raises((ValueError, TypeError), match=f"^{argument}: expected"):
        GridCode(**{argument: value})


def test_reset_parameters_restores_a_code_made_on_the_meta_device():
    options = {"bands": [7, 2], "orientations": 0.3, "learn": LEARNABLE}
    code = nn.utils.skip_init(GridCode, **options)
    code.reset_parameters()
    torch.testing.assert_close(code.state_dict(), GridCode(**options).state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_bools_are_a_mask_of_bands(kind):
    assert GridCode([0.1, 0.2], bands=kind([False, True])).bands == (1,)
    assert GridCode([0.1, 0.2], bands=kind([1, 0])).bands == (1, 0)
    with pytest.raises(ValueError, match=r"^bands: expected a mask of 9"):
        GridCode(bands=kind([False, True]))


@pytest.mark.parametrize(
    "build",
    [
        lambda n: GridCode(bands=[n(8)], phases_per_axis=n(3), dimensions=n(2)),
        lambda n: GridCode(fitting_ladder(n(50), n(3)), phase_count=n(5)),
        lambda n: GridCode(preset_ladder("paper", n(11)), phase_count=n(2)),
        lambda n: GridCode.spanning(n(2), n(9), n(12), n(2), phase_count=n(3), seed=n(7)),
        lambda n: waves.fourier_features([0.1], n(6), n(2), seed=n(7)),
        lambda n: waves.band_cells([0.1], n(6), n(2)),
        lambda n: PlaceCode([0.1], n(9), n(2)),
        lambda n: PlaceLearnedCode([0.1], None, n(4), n(2), seed=n(7)),
    ],
)
def test_numpy_integers_give_the_same_code(build):
    assert torch.equal(build(np.int32)(FAR), build(int)(FAR))


def test_a_preset_ladder_refuses_a_negative_count():
    assert preset_ladder("paper", 0) == ()
    with pytest.raises(ValueError, match="count: expected at least 0"):
        preset_ladder("paper", -2)


def test_a_fitting_ladder_takes_a_region_smaller_than_one():
    assert fitting_ladder(0.5) == pytest.approx([200 * f for f in PRESETS["paper"]])
    for size in (0, -1, math.nan):
        with pytest.raises(ValueError, match=r"^region_size: expected a positive finite number"):
            fitting_ladder(size)
