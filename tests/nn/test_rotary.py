import copy
import math
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

from gridood.nn import GridRotary

close = torch.testing.assert_close
layouts = pytest.mark.parametrize("interleaved", [True, False])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def plain(x, positions, interleaved=True, base=10_000):
    """The textbook form in one dimension, in the dtype of x."""
    size = x.shape[-1]
    angles = positions[:, None].to(x.dtype) * base ** -(torch.arange(0, size, 2).to(x.dtype) / size)
    first = torch.arange(0, size, 2) if interleaved else torch.arange(size // 2)
    second = first + (1 if interleaved else size // 2)
    turned = torch.empty_like(x)
    turned[..., first] = x[..., first] * angles.cos() - x[..., second] * angles.sin()
    turned[..., second] = x[..., first] * angles.sin() + x[..., second] * angles.cos()
    return turned


def scores(turn, q, k, positions):
    return turn(q, positions) @ turn(k, positions).mT / q.shape[-1] ** 0.5


@layouts
def test_it_is_the_textbook_rope(interleaved):
    x, positions = torch.randn(2, 3, 9, 16, dtype=torch.float64), torch.arange(9) * 7 - 20
    rotary = GridRotary(16, base=500, interleaved=interleaved)
    close(rotary(x, positions), plain(x, positions, interleaved, 500), atol=1e-13, rtol=0)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("offset", [10**9, -(10**15), 1e9 + 0.25])
def test_scores_depend_on_relative_position_alone(dimensions, offset):
    rotary, (q, k) = GridRotary(64, dimensions), torch.randn(2, 4, 50, 64)
    positions = torch.randint(100, (50, dimensions))
    near = scores(rotary, q, k, positions)
    far = (positions.double() if isinstance(offset, float) else positions) + offset
    close(scores(rotary, q, k, far), near, atol=1e-5, rtol=0)
    for axis in range(dimensions):
        moved = positions.clone()
        moved[0, axis] += 1
        assert (scores(rotary, q, k, moved) - near).abs().max() > 0.1


def test_float32_rope_fails_the_same_measure():
    (q, k), positions = torch.randn(2, 4, 50, 64), torch.arange(50)
    assert (scores(plain, q, k, positions + 10**9) - scores(plain, q, k, positions)).max() > 1


def test_a_range_of_periods_is_spanned_on_every_axis():
    waves = GridRotary(16, 3, min_period=4, max_period=400).wavevectors
    periods = [(math.tau / axis[axis > 0]).tolist() for axis in waves.T]
    assert periods == [pytest.approx(p) for p in ([4, 40, 400], [4, 40, 400], [4, 400])]


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("shape", [(3, "T"), (3, "T", 1), (3, 1, "T", 1), (3, "T", 2)])
def test_a_batch_of_positions_follows_the_batch_though_all_sizes_agree(shape, length):
    rotary, x = GridRotary(8, 2 if shape[-1] == 2 else 1), torch.randn(3, 3, length, 8)
    positions = torch.randint(100, [length if size == "T" else size for size in shape])
    rows = [rotary(x[b], positions[b].reshape(length, -1)) for b in range(3)]
    close(rotary(x, positions), torch.stack(rows))


def test_angles_are_shared_among_queries_keys_and_layers():
    rotary, positions = GridRotary(8), torch.randint(100, (2, 5))
    q, k = torch.randn(2, 4, 5, 8), torch.randn(2, 1, 5, 8)
    apart = rotary(q, positions), rotary(k, positions)
    close(rotary((q, k), positions), apart)
    close(rotary((q, k), rotary.rotations(positions)), apart)


def test_rotations_made_for_other_features_are_refused():
    rotations = GridRotary(8).rotations(torch.arange(5))
    with pytest.raises(ValueError, match="another head size or layout"):
        GridRotary(8, rotary_size=4)(torch.zeros(5, 8), rotations)
    with pytest.raises(TypeError, match="float64"):
        GridRotary(8)(torch.zeros(5, 8, dtype=torch.float64), rotations)


def test_any_strides_and_no_tokens():
    rotary, positions = GridRotary(8), torch.arange(5)
    for x in (torch.randn(5, 9)[:, 1:], torch.randn(8, 5).T, torch.randn(5, 2, 8).transpose(0, 1)):
        close(rotary(x, positions), plain(x, positions))
    assert rotary(torch.zeros(2, 0, 8), torch.arange(0)).shape == (2, 0, 8)


@layouts
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(dtype, interleaved):
    rotary, positions = GridRotary(8, interleaved=interleaved), torch.arange(5) + 10**9
    x = torch.randn(5, 8).to(dtype)
    expected = rotary(x.float(), positions)
    with torch.autocast("cpu", dtype=dtype):
        assert torch.equal(rotary(x, positions), expected.to(dtype))
        assert torch.equal(rotary(x.float(), positions), expected)


def test_no_cast_copy_or_checkpoint_rounds_the_frequencies():
    x, positions = torch.randn(5, 8), torch.arange(5) + 10**9
    model = nn.Sequential(GridRotary(np.int64(8)))
    expected = model[0](x, positions)
    with torch.device("meta"):
        late = nn.Sequential(GridRotary(8))
    assert not model.state_dict()
    for other in (
        copy.deepcopy(model).half().float(),
        copy.deepcopy(model).type(torch.bfloat16),
        pickle.loads(pickle.dumps(model)),
        late.to_empty(device="cpu"),
    ):
        assert torch.equal(other[0](x, positions), expected)


@layouts
def test_a_module_that_release_0_2_pickled_works_as_it_did(interleaved):
    rotary = GridRotary(8, base=500, interleaved=interleaved)
    kept = {*vars(nn.Module()), "head_size", "dimensions", "interleaved", "_waves", "_phases"}
    rotary.__dict__ = {name: value for name, value in vars(rotary).items() if name in kept}
    loaded = pickle.loads(pickle.dumps(rotary))
    x, positions = torch.randn(2, 4, 4, 8), torch.arange(4)
    close(loaded(x, positions), plain(x, positions, interleaved, 500))
    assert "token_axis=-2" in repr(loaded)


def test_learned_frequencies_that_a_checkpoint_has_rounded_are_refused():
    saved, model = (
        nn.Sequential(GridRotary(8, frequencies=nn.Parameter(torch.rand(4)))) for _ in range(2)
    )
    with pytest.raises(TypeError, match=r"0\.learned_frequencies: the checkpoint was cast"):
        model.load_state_dict({key: x.bfloat16() for key, x in saved.state_dict().items()})
    model.load_state_dict(saved.bfloat16().state_dict())
    assert torch.equal(model[0].wavevectors, saved[0].wavevectors)


@layouts
def test_gradients_reach_features_and_positions(interleaved):
    inputs = [torch.randn(2, 3, n, dtype=torch.float64, requires_grad=True) for n in (4, 2)]
    assert torch.autograd.gradcheck(GridRotary(4, 2, interleaved=interleaved), inputs)


@layouts
def test_vmap_over_positions(interleaved):
    rotary = GridRotary(8, interleaved=interleaved)
    x, positions = torch.randn(3, 5, 8), torch.rand(3, 5)
    close(torch.vmap(rotary)(x, positions), rotary(x, positions))


@pytest.mark.slow
def test_one_compiled_graph_serves_all_sizes_and_marks_inexact_positions():
    rotary = GridRotary(8)
    compiled = torch.compile(rotary, fullgraph=True, dynamic=True, backend="aot_eager")
    for batch, length in ((2, 5), (4, 7)):
        x = torch.randn(batch, 3, length, 8, requires_grad=True)
        positions, weights = torch.randint(10**9, (batch, length)), torch.randn_like(x)
        turned, expected = compiled(x, positions), rotary(x, positions)
        close(turned, expected)
        close(*(torch.autograd.grad(y, x, weights) for y in (turned, expected)))
    assert compiled(x, positions + 2**53).isnan().all()


@pytest.mark.parametrize(
    ("dtype", "limit"),
    [(torch.bfloat16, 256), (torch.float16, 2048), (torch.float32, 2**24), (torch.int64, 2**53)],
)
def test_positions_that_their_dtype_has_rounded_are_refused(dtype, limit):
    rotary, x, last = GridRotary(8), torch.randn(1, 8), torch.tensor([limit - 1])
    assert torch.equal(rotary(x, last.to(dtype)), rotary(x, last))
    with pytest.raises(ValueError, match=f"exact only below {limit:,}"):
        rotary(x, (-last - 2).to(dtype))


@pytest.mark.parametrize(
    ("dimensions", "x", "positions"),
    [
        (1, (2, 5, 4, 8), (5,)),  # tokens before heads
        (1, (2, 4, 5, 8), (4, 5)),  # one row for each head
        (1, (2, 4, 5, 8), (1,)),
        (1, (5, 8), (2, 5)),
        (1, (5, 8), (5, 2)),
        (1, (5, 8), ()),
        (2, (2, 8), (2,)),
        (2, (5, 8), (5, 3)),
        (1, (5, 6), (5,)),
    ],
)
def test_shapes_that_do_not_fit_are_refused(dimensions, x, positions):
    with pytest.raises(ValueError, match="shape"):
        GridRotary(8, dimensions)(torch.zeros(x), torch.zeros(positions))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"head_size": 7}, "even"),
        ({"head_size": 4, "dimensions": 3}, "at least 6"),
        ({"dimensions": 0}, "dimensions"),
        ({"base": 0}, "base"),
        ({"min_period": 2}, "both"),
        ({"base": 10, "min_period": 2, "max_period": 9}, "either"),
        ({"rotary_size": 3}, "rotary_size: expected an even"),
        ({"rotary_size": 10}, "rotary_size: expected at most head_size = 8"),
        ({"frequencies": [1, 2]}, r"frequencies: expected shape \(4,\).* pass rotary_size"),
        ({"frequencies": [1, 2, 3, math.nan]}, "frequencies: expected finite"),
        ({"frequencies": [1, 2, 3, 4], "base": 10}, "frequencies: expected no base"),
        ({"frequencies": torch.ones(4, requires_grad=True)}, "frequencies: .* nn.Parameter"),
        ({"attention_factor": 0}, "attention_factor"),
        ({"attention_factor": nn.Parameter(torch.ones(()))}, "attention_factor: .* not learned"),
        ({"token_axis": -1}, "token_axis"),
        ({"min_period": 9, "max_period": 2}, "min_period <= max_period"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        GridRotary(**{"head_size": 8, **settings})


@pytest.mark.parametrize("frequencies", [torch.ones(4).bfloat16(), "fast", torch.ones(4).cfloat()])
def test_frequencies_that_are_rounded_or_no_numbers_are_refused(frequencies):
    with pytest.raises(TypeError, match="frequencies: expected"):
        GridRotary(8, frequencies=frequencies)


@layouts
@pytest.mark.parametrize("form", [torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.clone])
def test_given_frequencies_keep_every_bit_on_part_of_a_head(form, interleaved):
    frequencies = 500 ** -(torch.arange(4).double() / 4)
    settings = {"rotary_size": 8, "attention_factor": 1.25, "interleaved": interleaved}
    rotary = GridRotary(11, frequencies=form(frequencies), **settings).half()
    x, positions = torch.randn(2, 5, 11), torch.arange(5) + 10**9
    rotated = 1.25 * plain(x[..., :8].double(), positions, interleaved, 500).float()
    close(rotary(x, positions), torch.cat((rotated, x[..., 8:]), -1))
    assert not rotary.state_dict()


def test_frequencies_follow_the_axes_in_turn_or_any_direction():
    in_turn = GridRotary(6, 2, frequencies=[3, 2, 1]).wavevectors
    assert in_turn.tolist() == [[3, 0], [0, 2], [1, 0]]
    x, places = torch.randn(5, 2), torch.randint(100, (5, 2))
    slanted = GridRotary(4, 2, frequencies=[[2, -1], [0, 0]])(x.repeat(1, 2), places)
    close(slanted, torch.cat((plain(x, 2 * places[:, 0] - places[:, 1]), x), -1))


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_a_parameter_is_learned_saved_and_never_rounded(shape):
    given = torch.rand(shape)
    rotary = GridRotary(6, 2, frequencies=nn.Parameter(given.clone())).bfloat16()
    x, places = torch.randn(5, 6).double(), torch.randint(9, (5, 2))
    close(rotary(x, places), GridRotary(6, 2, frequencies=given)(x, places))
    assert list(rotary.state_dict()) == ["learned_frequencies"]

    def turned(frequencies):
        return torch.func.functional_call(rotary, {"learned_frequencies": frequencies}, (x, places))

    assert torch.autograd.gradcheck(turned, given.double().requires_grad_())


@pytest.mark.parametrize("token_axis", [0, 1, 2, -2, -3, -4])
@pytest.mark.parametrize("shape", [(3,), (3, 1), (3, 3), (1, 3, 3), (3, 3, 3)])
def test_the_token_axis_is_followed_though_all_sizes_agree(token_axis, shape):
    x, positions = torch.randn(3, 3, 3, 8), torch.randint(100, shape)
    expected = GridRotary(8, token_axis=-2)(x, positions).movedim(-2, token_axis)
    moved = x.movedim(-2, token_axis).contiguous()
    close(GridRotary(8, token_axis=token_axis)(moved, positions), expected)


@pytest.mark.parametrize("token_axis", [2, 3, -4])
def test_a_token_axis_that_x_lacks_is_named(token_axis):
    with pytest.raises(ValueError, match="token_axis: expected an axis before the last"):
        GridRotary(8, token_axis=token_axis)(torch.zeros(8, 8, 8), torch.arange(8))


@pytest.mark.parametrize("positions", [(4,), (2, 4)])
def test_tokens_before_heads_are_refused_at_every_length(positions):
    rotary = GridRotary(8)
    for heads in (3, 4, 4):
        with pytest.raises(ValueError, match="token_axis"):
            rotary(torch.zeros(2, 4, heads, 8), torch.zeros(positions))


def test_as_many_heads_as_tokens_are_taken_wherever_the_layout_shows():
    x, positions = torch.randn(2, 4, 4, 8), torch.arange(4)
    expected = plain(x, positions)
    projected = x.transpose(1, 2).contiguous().transpose(1, 2)
    close(GridRotary(8)(projected, positions), expected)
    close(GridRotary(8)((x, x[:, :2]), positions)[0], expected)
    close(GridRotary(8)(x, positions.expand(2, 4, 4)), expected)
    rotary = GridRotary(8)
    for length in range(1, 7):
        x = torch.randn(2, 4, length, 8)
        close(rotary(x, torch.arange(length)), plain(x, torch.arange(length)))


@pytest.mark.slow
def test_a_compiled_loop_passes_through_the_number_of_heads():
    torch.compiler.reset()
    compiled = torch.compile(GridRotary(8), fullgraph=True, backend="aot_eager")
    for length in range(2, 6):
        x = torch.randn(2, 4, length, 8)
        with torch.compiler.set_stance("default" if length < 4 else "fail_on_recompile"):
            close(compiled(x, torch.arange(length)), plain(x, torch.arange(length)))
    torch.compiler.reset()
    with pytest.raises(ValueError, match="as many heads as tokens"):
        torch.compile(GridRotary(8), backend="eager")(torch.zeros(2, 4, 4, 8), torch.arange(4))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_trace_of_one_sequence_serves_a_batch():
    x, positions = torch.randn(3, 3, 5, 8), torch.randint(100, (3, 5))
    traced = torch.jit.trace(GridRotary(8), (x[:1], positions[:1]))
    close(traced(x, positions), GridRotary(8)(x, positions))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_small_calls_keep_their_tangents_and_work_without_a_kernel():
    rotary, positions, (x, tangent) = GridRotary(8), torch.arange(5), torch.randn(2, 5, 8)
    with forward_ad.dual_level():
        _, turned = rotary((x, forward_ad.make_dual(x, tangent)), positions)
        close(forward_ad.unpack_dual(turned).tangent, rotary(tangent, positions))
    assert rotary(x.to("meta"), positions).is_meta
