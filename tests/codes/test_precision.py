"""However a code's tables come to be cast, its rates are right or a message says why not."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn

from gridood import GridCode
from gridood.codes import LEARNABLE, decode, waves
from gridood.codes.learned import AscentCode
from gridood.codes.one_hot import SmoothedCode
from gridood.codes.place import PlaceCode
from gridood.codes.warps import AxisGridCode
from gridood.nn.embedding import Embedding

FAR = torch.tensor([[10**9, 10**9 + 7], [-(2**31), 12345], [3, 7]])
CODES = {
    "grid": lambda: GridCode(bands=[8, 2], phases_per_axis=3),
    "spanning": lambda: GridCode.spanning(2, 50, 307),  # more bands than bfloat16 can count
    "untrained": lambda: GridCode(phase_count=2, learn=["frequencies", "orientations"]),
    "axis": lambda: AxisGridCode(phases_per_axis=2),
    "ascent": lambda: AscentCode([0.03], None, 4, 2, seed=0),
    "fourier": lambda: waves.fourier_features([0.01, 0.07], 4, 2, seed=0),
    "place": lambda: PlaceCode([1e-9, 0.07], 9, 2),
}
every_code = pytest.mark.parametrize("build", CODES.values(), ids=CODES)


def cast(state, *dtypes):
    for dtype in dtypes:
        state = {name: tensor.to(dtype) for name, tensor in state.items()}
    return state


def trained(dtype=torch.float32):
    code = GridCode(phases_per_axis=2, learn=LEARNABLE).to(dtype)
    generator = torch.Generator().manual_seed(0)
    for parameter in code.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator, dtype=dtype)
    return code


@every_code
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    "dtypes", [[torch.float32], [torch.bfloat16], [torch.float16], [torch.float32, torch.float64]]
)
def test_rounded_tables_load_as_the_exact_ones(build, dtypes, assign):
    code = build()
    code.load_state_dict(cast(build().state_dict(), *dtypes), assign=assign)
    torch.testing.assert_close(list(code.buffers()), list(build().buffers()), rtol=0, atol=0)
    assert torch.equal(code(FAR), build()(FAR))


def test_a_model_saved_in_bfloat16_loads_into_one_on_the_meta_device():
    def build():
        return nn.Sequential(GridCode.spanning(2, 50, 24, dtype=torch.bfloat16), nn.Linear(24, 2))

    source = build().bfloat16()
    with torch.device("meta"):
        model = build()
    model.load_state_dict(cast(source.state_dict(), torch.bfloat16), assign=True)
    assert torch.equal(model(FAR), source(FAR))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rounded_tables_of_another_code_are_refused_and_change_nothing(dtype):
    code, other = (GridCode.spanning(2, 50, 24, seed=seed) for seed in (0, 1))
    before = code(FAR)
    with pytest.raises(TypeError, match=f"^base_wavevectors: expected float64, got {dtype}"):
        code.load_state_dict(cast(other.state_dict(), dtype))
    assert torch.equal(code(FAR), before)
    code.load_state_dict(other.state_dict())
    assert torch.equal(code(FAR), other(FAR))


def cast_in_a_checkpoint(source):
    code = GridCode(phases_per_axis=2, learn=LEARNABLE)
    with pytest.warns(UserWarning, match="the checkpoint was cast to torch.float32"):
        code.load_state_dict(cast(source.state_dict(), torch.float32), assign=True)
    return code


def cast_through_data(source):
    code = copy.deepcopy(source)
    code.log_stretch.data = code.log_stretch.data.float()
    return code.double()


@pytest.mark.parametrize(
    "rounded",
    [cast_in_a_checkpoint, cast_through_data, lambda code: cast_in_a_checkpoint(code).frozen()],
)
def test_learned_values_cast_to_float32_are_right_or_refused(rounded):
    source = trained(torch.float64)
    code = rounded(source)
    for distance in (10, 10**3, 3 * 10**4):
        points = torch.randint(-distance, distance, (100, 2))
        torch.testing.assert_close(code(points).double(), source(points), rtol=0, atol=1e-3)
    for points in (FAR, FAR.int(), FAR.double(), torch.tensor([10.0**6, 0])):
        with pytest.raises(ValueError, match="learned frequencies or orientations were rounded"):
            code(points)
    with torch.no_grad(), pytest.raises(ValueError, match="were rounded"):
        Embedding(code).of_problems(FAR[None], FAR[None])
    with pytest.raises(ValueError, match=r"low and high: .* were rounded"):
        decode(code, source(FAR), 10**9, 10**9 + 100)
    if code.log_stretch is not None:
        code.load_state_dict(source.state_dict())
        assert torch.equal(code(FAR.double()), source(FAR))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_learned_values_cast_to_half_precision_load_only_if_widened(dtype):
    code, source = GridCode(phases_per_axis=2, learn=LEARNABLE), trained()
    before = code(FAR)
    with pytest.raises(TypeError, match=f"log_stretch: the checkpoint was cast to {dtype}"):
        code.load_state_dict(cast(source.state_dict(), dtype))
    assert torch.equal(code(FAR), before)
    code.load_state_dict(cast(source.state_dict(), dtype, torch.float64))
    torch.testing.assert_close(code(FAR[2]), source(FAR[2]), rtol=0, atol=0.02)


@pytest.mark.filterwarnings("error")
def test_values_that_were_learned_in_float32_load_and_reach_far():
    code, source = GridCode(phases_per_axis=2, learn=LEARNABLE), trained()
    narrow = {name: source.get_parameter(name).float() for name in ("log_stretch", "rotation")}
    code.load_state_dict(source.state_dict() | narrow, assign=True)
    assert torch.equal(code(FAR), source(FAR))


@pytest.mark.filterwarnings("error")
def test_parameters_saved_in_float64_load_unrounded():
    code, source = GridCode(phases_per_axis=2, learn=LEARNABLE), trained(torch.float64)
    held_by_an_optimizer = code.log_stretch
    code.load_state_dict(source.state_dict())
    torch.testing.assert_close(code.state_dict(), source.state_dict(), rtol=0, atol=0)
    assert torch.equal(code(FAR.double()), source(FAR))
    assert code.log_stretch is held_by_an_optimizer


@every_code
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tables_cast_behind_the_modules_back_are_refused_until_repaired(build, dtype):
    code = build()
    for repair in (code.reset_parameters, lambda: code.load_state_dict(code.state_dict())):
        for table in code.buffers():
            table.data = table.data.to(dtype) if table.is_floating_point() else table.data
        with pytest.raises(TypeError, match=f"float64, got {dtype}, which has rounded the code"):
            code.double().float()(FAR)
        repair()
        assert torch.equal(code(FAR), build()(FAR))


@every_code
def test_a_cast_of_the_module_rounds_no_table(build):
    code = build().bfloat16()
    assert code(FAR).dtype == torch.bfloat16
    assert torch.equal(code.float()(FAR), build()(FAR))


@pytest.mark.parametrize("name", [*CODES, "smoothed"])
def test_the_output_has_the_default_dtype(name):
    torch.set_default_dtype(torch.float64)
    try:
        code = CODES.get(name, lambda: SmoothedCode(10, 4, 1.0, unit_sum=True))()
        model = nn.Sequential(code, nn.Linear(code.out_features, 2))
        assert model(FAR[2:]).dtype == torch.float64
        if name == "grid":
            assert torch.equal(code(FAR), code(FAR.double()))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.fixture(scope="module")
def shard():
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        mesh = dist.device_mesh.init_device_mesh("cpu", (1,))
        yield lambda module, **policy: fully_shard(
            module, mesh=mesh, mp_policy=MixedPrecisionPolicy(**policy)
        )
        dist.destroy_process_group()


def learning_model():
    torch.manual_seed(0)
    return nn.Sequential(trained(), nn.Linear(36, 2))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_sharded_model_trains_as_a_plain_one(shard, dtype):
    plain, sharded = learning_model().to(dtype), shard(learning_model().to(dtype))
    torch.testing.assert_close(sharded(FAR), plain(FAR), rtol=0, atol=1e-6)  # float32 phases
    for model in (plain, sharded):
        model(FAR[2]).square().sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert not torch.equal(plain[0].log_stretch, trained().log_stretch)
    sharded.load_state_dict(sharded.state_dict())
    torch.testing.assert_close(sharded(FAR[2]), plain(FAR[2]))


@pytest.mark.slow
def test_a_code_sharded_on_the_meta_device_resets(shard):
    with torch.device("meta"):
        code = GridCode(learn=LEARNABLE)
    shard(code).to_empty(device="cpu").reset_parameters()
    torch.testing.assert_close(code(FAR), GridCode(learn=LEARNABLE)(FAR), rtol=0, atol=1e-6)


@pytest.mark.slow
def test_parameters_are_float64_until_sharded_and_a_rounding_is_noticed(shard):
    code = GridCode(learn="frequencies")
    nn.init.constant_(code.log_stretch, 0.1)
    assert code.log_stretch.dtype == torch.float64
    with pytest.warns(UserWarning, match="log_stretch: sharding rounds"):
        assert shard(code).log_stretch.dtype == torch.float32
    with pytest.raises(ValueError, match="were rounded"):
        code(FAR)


@pytest.mark.slow
def test_mixed_precision_is_refused_unless_the_code_is_wrapped_apart(shard):
    with pytest.raises(TypeError, match="wrap it apart"):
        shard(learning_model(), param_dtype=torch.bfloat16)(FAR)
    model = learning_model()
    shard(model[0], output_dtype=torch.bfloat16)
    shard(model, param_dtype=torch.bfloat16)
    torch.testing.assert_close(model(FAR).float(), learning_model()(FAR), rtol=0, atol=0.02)
