"""What makes the ops behave like built-in ones, checked on every op, backend and dtype."""

import io
from dataclasses import dataclass

import pytest
import torch
import torch.utils.checkpoint
from samples import assert_near, positive_blocks, random_code
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, vmap

from gridood import ops
from gridood.ops import reference

DIFFERENTIABLE = [
    "grid_code",
    "grid_tokens",
    "block_logdet",
    "block_logdet_ex",
    "gated_logdet",
    "gated_logdet_ex",
    "inv_quad_logdet",
    "inv_quad_logdet_ex",
    "greedy_map_ex",
    "lstm_step",
    "rotary",
]
ALL = [*DIFFERENTIABLE, "greedy_map", "greedy_select"]


@dataclass
class Case:
    name: str

    @property
    def constants(self):
        if self.name == "encoder_layer":
            return 2, 2, 3, 5
        return (2,) if self.name.startswith("greedy") else ()

    def inputs(self, dtype, device, count=2, size=3, requires_grad=False):
        if self.name == "grid_code":
            tensors = torch.randn(count, 2), *random_code(2, size, 3, 2)
        elif self.name == "grid_tokens":
            tensors = torch.randn(count, 2), *random_code(2, size, 3, 2), 1 + torch.rand(1, 2)
        elif self.name.startswith("gated"):
            tensors = positive_blocks(count, size), 0.1 + 0.8 * torch.rand(count, size)
        elif self.name.startswith("inv_quad"):
            # One column has a backward pass of its own.
            columns = 2 if self.name.endswith("_ex") else 1
            tensors = positive_blocks(count, size), torch.randn(count, size, columns) / size**0.5
        elif self.name == "lstm_step":
            shapes = (count, 3, 4 * size), (count, 1, 4 * size), (count, 1, size)
            tensors = tuple(map(torch.randn, shapes))
        elif self.name == "rotary":
            tensors = torch.randn(count, 3, 2 * size + 1), torch.randn(count, 1, size, 2)
        elif self.name == "greedy_select":
            tensors = (torch.randn(count, size, size + 2),)
        elif self.name == "encoder_layer":
            tensors = torch.randn(count, size, 6), 0.5 * torch.randn(245)
        else:
            tensors = (positive_blocks(count, size),)
        return tuple(x.to(device, dtype).requires_grad_(requires_grad) for x in tensors)

    def arguments(self, *tensors):
        if self.name != "grid_tokens":
            return tensors
        # Each point makes one problem, with two steps of context and one choice.
        points, wavevectors, phases, moments = tensors
        choices = points.reshape(-1, 1, 2)
        context = torch.cat((choices + 1, 2 * choices), dim=1)
        return context, choices, wavevectors, phases, moments[0, 0], moments[0, 1]

    def on(self, module):
        """The op as a function of its tensors, giving its main result."""

        def call(*tensors):
            if self.name == "grid_tokens":
                table = module.grid_phase_table(tensors[2])
                tokens = module.grid_tokens(*self.arguments(*tensors), table=table)
                return tokens.unflatten(0, (3, *tensors[0].shape[:-1])).movedim(0, -2)
            result = getattr(module, self.name)(*tensors, *self.constants)
            if self.name.startswith("inv_quad"):
                return result[0] + result[1][..., None] / 2
            return result if torch.is_tensor(result) else result[0]

        return call


@pytest.fixture(params=ALL)
def case(request):
    return Case(request.param)


@pytest.fixture(params=DIFFERENTIABLE)
def smooth_case(request):
    return Case(request.param)


def outcome(function, inputs):
    """The result, and the gradients of a loss on it where it has any."""
    result = function(*inputs)
    if not result.requires_grad:
        return [result]
    return [result, *torch.autograd.grad(result.sin().sum(), inputs)]


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.slow
def test_opcheck(device_backend, case, dtype):
    tensors = case.arguments(*case.inputs(dtype, device_backend.device))
    leaves = [x.clone().requires_grad_() for x in tensors]
    op = getattr(torch.ops.gridood, case.name).default
    assert set(torch.library.opcheck(op, (*leaves, *case.constants)).values()) == {"SUCCESS"}


def test_opcheck_of_the_phase_table(device_backend):
    inputs = Case("grid_code").inputs(torch.float32, device_backend.device, requires_grad=True)
    with_table = (*inputs, True, None, ops.grid_phase_table(inputs[2]))
    for op, args in (("grid_phase_table", inputs[2:]), ("grid_code", with_table)):
        report = torch.library.opcheck(getattr(torch.ops.gridood, op).default, args)
        assert set(report.values()) == {"SUCCESS"}


@pytest.mark.slow
@pytest.mark.parametrize("wanted", [(True, False), (False, True)], ids=str)
def test_opcheck_of_the_gradient_ops(device_backend, wanted):
    device = device_backend.device
    codes_grad = torch.randn(2, 2, 3, device=device)
    code_args = (codes_grad, *Case("grid_code").inputs(torch.float32, device), True, *wanted, True)
    logdet_args = (*Case("gated_logdet").inputs(torch.float32, device), *wanted)
    solve_args = (*Case("inv_quad_logdet").inputs(torch.float32, device), wanted[0])
    for op, args in (
        ("grid_code_backward", code_args),
        ("logdet_with_grads", logdet_args),
        ("inv_quad_logdet_with_solution", solve_args),
    ):
        report = torch.library.opcheck(getattr(torch.ops.gridood, op).default, args)
        assert set(report.values()) == {"SUCCESS"}


def test_first_and_second_derivatives_match_differences(backend, smooth_case):
    inputs = smooth_case.inputs(torch.float64, backend.device, requires_grad=True)
    function = smooth_case.on(backend.ops)
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


def test_batched_gradients(device_backend, smooth_case):
    inputs = smooth_case.inputs(torch.float64, device_backend.device)
    function = smooth_case.on(device_backend.ops)
    jacobian = torch.autograd.functional.jacobian
    torch.testing.assert_close(
        jacobian(function, inputs, vectorize=True), jacobian(function, inputs)
    )


def test_second_derivatives_at_gates_of_0_and_1(backend):
    kernel, gates = positive_blocks(4), torch.tensor([0, 1, 0.3, 0]).double()
    identity = torch.eye(4)
    second = torch.autograd.functional.hessian
    expected = second(lambda w: torch.logdet(w[:, None] * (kernel - identity) + identity), gates)
    torch.testing.assert_close(
        second(lambda w: backend("gated_logdet", kernel, w), gates), expected
    )


def test_forward_mode_is_right(backend, smooth_case, dtype):
    inputs = smooth_case.inputs(dtype, backend.device)
    tangents = tuple(map(torch.randn_like, inputs))
    function = smooth_case.on(backend.ops)
    expected = torch.autograd.functional.jvp(function, inputs, tangents)[1]
    assert expected.any()
    with forward_ad.dual_level():
        dual = function(*map(forward_ad.make_dual, inputs, tangents))
        by_duals = forward_ad.unpack_dual(dual).tangent
    by_func = torch.func.jvp(function, inputs, tangents)[1]
    assert_near([by_duals, by_func], [expected, expected], dtype)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["eager", "aot_eager"])
def test_forward_mode_is_right_when_compiled(device_backend, smooth_case, compiler):
    torch.compiler.reset()
    inputs = smooth_case.inputs(torch.float64, device_backend.device)
    tangents, function = tuple(map(torch.randn_like, inputs)), smooth_case.on(ops)

    def derivative(*inputs):
        return torch.func.jvp(lambda *x: function(*x) + 0 * x[0].sum(), inputs, tangents)[1]

    compiled = torch.compile(derivative, fullgraph=True, backend=compiler)
    torch.testing.assert_close(compiled(*inputs), derivative(*inputs))


def test_func_grad_and_jacrev(backend, smooth_case, dtype):
    inputs = smooth_case.inputs(dtype, backend.device)
    function, every = smooth_case.on(backend.ops), tuple(range(len(inputs)))
    expected = torch.autograd.functional.jacobian(smooth_case.on(reference), inputs)
    assert_near(jacrev(function, every)(*inputs), expected, dtype)
    assert_near([jacrev(function)(*inputs)], expected[:1], dtype)
    sums = [part.reshape(-1, *x.shape).sum(0) for part, x in zip(expected, inputs, strict=True)]
    assert_near(grad(lambda *x: function(*x).sum(), every)(*inputs), sums, dtype)


@pytest.mark.parametrize("outer", [jacrev, jacfwd])
@pytest.mark.parametrize("inner", [jacrev, jacfwd])
def test_nested_transforms(device_backend, smooth_case, outer, inner):
    *fixed, last = smooth_case.inputs(torch.float64, device_backend.device)

    def loss(module):
        return lambda x: smooth_case.on(module)(*fixed, x).square().sum()

    expected = torch.autograd.functional.hessian(loss(reference), last)
    assert expected.any()
    torch.testing.assert_close(outer(inner(loss(device_backend.ops)))(last), expected)


def test_vmap_over_any_arguments(backend, case, dtype):
    samples = [case.inputs(dtype, backend.device) for _ in range(3)]
    function, arity = case.on(backend.ops), len(samples[0])
    for pattern in range(1, 2**arity):
        dims = tuple(1 if pattern >> i & 1 else None for i in range(arity))
        calls = [[samples[0 if d is None else b][i] for i, d in enumerate(dims)] for b in range(3)]
        stacks = [
            calls[0][i] if d is None else torch.stack([call[i] for call in calls], d)
            for i, d in enumerate(dims)
        ]
        expected = torch.stack([function(*call) for call in calls])
        assert_near([vmap(function, dims)(*stacks)], [expected], dtype)


def on_each_item(function):
    def call(first, *rest):
        batch = first.view(-1, *first.shape[-2:])
        rest = [x.expand(len(batch), -1, -1) if x.dim() == 3 else x for x in rest]
        result = function(batch, *rest)
        return result.view(*first.shape[:-2], *result.shape[1:])

    return call


def test_per_sample_gradients_and_backward_through_vmap(backend, smooth_case, dtype):
    first, *rest = smooth_case.inputs(dtype, backend.device, count=4, requires_grad=True)
    if smooth_case.name.startswith(("gated", "inv_quad", "rotary")):
        rest = [x[0] for x in rest]
    function, dims = smooth_case.on(backend.ops), (0, *[None] * len(rest))
    if smooth_case.name in ("lstm_step", "encoder_layer"):  # They take exactly one batch dimension.
        rest = [x[:1] for x in rest] if smooth_case.name == "lstm_step" else rest
        function = on_each_item(function)
    every = tuple(range(len(dims)))
    grads = vmap(grad(lambda *x: function(*x).sin().sum(), every), dims)(first, *rest)
    expected = outcome(function, (first, *rest))
    assert_near([grads[0], *(part.sum(0) for part in grads[1:])], expected[1:], dtype)
    assert_near(outcome(vmap(function, dims), (first, *rest)), expected, dtype)


@pytest.mark.filterwarnings("error::UserWarning")
def test_transforms_take_no_slow_fallback(device_backend):
    kernel, gates = Case("gated_logdet").inputs(torch.float32, device_backend.device)
    assert vmap(hessian(ops.gated_logdet, 1))(kernel, gates).shape == (2, 3, 3)


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.mark.slow
def test_compile_with_dynamic_shapes(device_backend, case, dtype):
    torch.compiler.reset()
    function = case.on(ops)
    # Inductor spends most of its time on code that is the same for both dtypes.
    compiler = "inductor" if dtype == torch.float32 else "aot_eager"
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=compiler)
    for stance, shape in (("default", (5, 4)), ("fail_on_recompile", (7, 9))):
        inputs = case.inputs(dtype, device_backend.device, *shape, requires_grad=True)
        with torch.compiler.set_stance(stance):
            assert_near(outcome(compiled, inputs), outcome(function, inputs), dtype)


@pytest.mark.slow
def test_compile_with_sizes_that_depend_on_data():
    def on_some(kernel, gates, mask):
        i = mask.nonzero()[:, 0]
        return ops.gated_logdet(kernel[i], gates[i]), ops.greedy_map(kernel[:, i][:, :, i], 1)

    inputs = *Case("gated_logdet").inputs(torch.float32, "cpu", 4, 4), torch.tensor([1, 0, 1, 1])
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(on_some, fullgraph=True, backend="aot_eager")
        assert_identical(compiled(*inputs), on_some(*inputs))


@pytest.mark.slow
def test_export_keeps_the_op_and_its_gradient(device_backend, case, dtype):
    function = case.on(ops)
    example = case.inputs(dtype, device_backend.device, 5, 4)
    count = torch.export.Dim("count")
    batched = 1 if case.name in ("grid_code", "grid_tokens", "encoder_layer") else len(example)
    shapes = tuple({0: count} if i < batched else None for i in range(len(example)))
    stored = io.BytesIO()
    torch.export.save(
        torch.export.export(Calls(function), example, dynamic_shapes=(shapes,)), stored
    )
    program = torch.export.load(stored)
    assert getattr(torch.ops.gridood, case.name).default in [n.target for n in program.graph.nodes]
    inputs = case.inputs(dtype, device_backend.device, 7, 4, requires_grad=True)
    assert_identical(outcome(program.module(), inputs), outcome(function, inputs))


def test_meta_tensors(case, dtype):
    real = outcome(case.on(ops), case.inputs(dtype, "cpu", requires_grad=True))
    meta = outcome(case.on(ops), case.inputs(dtype, "meta", requires_grad=True))
    assert all(x.is_meta for x in meta)
    assert [(x.shape, x.dtype) for x in meta] == [(x.shape, x.dtype) for x in real]


def test_inference_mode(backend, case, dtype):
    inputs = case.inputs(dtype, backend.device, requires_grad=True)
    expected = case.on(backend.ops)(*inputs)
    with torch.inference_mode():
        result = case.on(backend.ops)(*(x.clone() for x in inputs))
    assert result.is_inference()
    assert_identical(result, expected)


def test_activation_checkpointing(device_backend, smooth_case):
    inputs = smooth_case.inputs(torch.float32, device_backend.device, requires_grad=True)
    function = smooth_case.on(ops)
    checkpoint = torch.utils.checkpoint.checkpoint
    actual = outcome(lambda *x: checkpoint(function, *x, use_reentrant=False), inputs)
    assert_identical(actual, outcome(function, inputs))


def test_changing_an_input_before_backward_raises(device_backend, smooth_case):
    inputs = [x * 1 for x in smooth_case.inputs(torch.float32, device_backend.device, 2, 3, True)]
    result = smooth_case.on(ops)(*inputs)
    inputs[0].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def strided(x):
    return torch.stack([x, -x], -1)[..., 0]


def transposed(x):
    return x.mT.contiguous().mT if x.dim() > 1 else x


def unaligned(x):
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


def expanded(x):
    return x[:1].expand(x.shape)


@pytest.mark.parametrize("layout", [strided, transposed, unaligned, expanded])
def test_any_memory_layout(native_backend, case, dtype, layout):
    inputs = [layout(x) for x in case.inputs(dtype, native_backend.device, 3, 20, True)]
    function = case.on(ops)
    copies = [x.clone(memory_format=torch.contiguous_format) for x in inputs]
    assert_identical(outcome(function, inputs), outcome(function, copies))
    result = function(*inputs)
    if result.requires_grad and result.dim() > 1:
        weights = layout(torch.randn_like(result))
        actual = torch.autograd.grad(result, inputs, weights, retain_graph=True)
        assert_identical(actual, torch.autograd.grad(result, inputs, weights.contiguous().clone()))


def test_results_repeat_bit_for_bit(native_backend, case, dtype):
    inputs = case.inputs(dtype, native_backend.device, 6, 37, requires_grad=True)
    assert_identical(outcome(case.on(ops), inputs), outcome(case.on(ops), inputs))


@pytest.mark.parametrize(
    ("name", "count", "size"),
    [
        ("grid_code", 3000, 50),
        ("gated_logdet", 7, 60),
        ("gated_logdet", 1, 530),
        ("inv_quad_logdet", 1, 530),
        ("inv_quad_logdet", 90, 60),
        ("greedy_map", 99, 90),
        ("greedy_select", 99, 90),
        ("lstm_step", 300, 50),
        ("rotary", 3000, 50),
    ],
)
def test_the_thread_count_changes_nothing(name, count, size, dtype):
    case, before = Case(name), torch.get_num_threads()
    inputs = case.inputs(dtype, "cpu", count, size, requires_grad=True)
    results = []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            results.append(outcome(case.on(ops), inputs))
    finally:
        torch.set_num_threads(before)
    assert_identical(results[1:], results[:1] * 2)


def test_autocast_and_tf32_change_nothing(backend, case):
    inputs = case.inputs(torch.float32, backend.device, 3, 20, requires_grad=True)
    expected = outcome(case.on(backend.ops), inputs)
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(backend.device.type, torch.bfloat16):
            assert_identical(outcome(case.on(backend.ops), inputs), expected)
    finally:
        torch.set_float32_matmul_precision(before)


def test_autocast_widens_half_precision_kernels(device_backend):
    features = torch.randn(4, 30, device=device_backend.device, requires_grad=True)
    with torch.autocast(features.device.type, torch.bfloat16):
        kernel = features @ features.T
        value, picks = ops.block_logdet(kernel), ops.greedy_map(kernel, 2)
    assert kernel.dtype == torch.bfloat16
    assert_identical(
        [value, picks], [ops.block_logdet(kernel.float()), ops.greedy_map(kernel.float(), 2)]
    )
    assert torch.autograd.grad(value, features)[0].any()


def test_autocast_forgives_rounding_but_not_asymmetry(device_backend):
    features = torch.nn.functional.normalize(torch.randn(20, 16, 32) + 0.7, dim=-1)
    quality = (torch.rand(20, 16, 1) + 0.5).bfloat16()
    kernel = quality * (features @ features.mT).bfloat16() * quality.mT
    assert not kernel.equal(kernel.mT)
    kernel[0, 3, 1] += 0.2
    with torch.autocast(device_backend.device.type, torch.bfloat16):
        assert device_backend("block_logdet_ex", kernel)[1].tolist() == [-4] + 19 * [0]


@pytest.mark.cuda
def test_no_host_sync(gpu, case, dtype):
    inputs = case.inputs(dtype, gpu, 3, 100, requires_grad=True)
    expected = outcome(case.on(ops), inputs)
    # The gradient of greedy gains uses torch's own solvers, which promise nothing of the kind.
    function = case.on(ops)
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = [function(*inputs)] if case.name == "greedy_map_ex" else outcome(function, inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_identical(actual, expected[: len(actual)])


@pytest.mark.cuda
@pytest.mark.parametrize("size", [20, 100, 300])
def test_cuda_graph_capture_on_the_current_stream(gpu, case, dtype, size):
    # Capture runs on a side stream, and misses or refuses work sent to any other.
    function, trains = case.on(ops), not case.name.startswith("greedy")
    static, fresh = (case.inputs(dtype, gpu, 3, size, requires_grad=trains) for _ in range(2))
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        outcome(function, static)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        captured = outcome(function, static)
    for old, new in zip(static, fresh, strict=True):
        old.detach().copy_(new.detach())
    graph.replay()
    assert_identical(captured, outcome(function, fresh))


@pytest.mark.cuda
def test_a_device_that_is_not_current(gpu, case):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    inputs = case.inputs(torch.float32, gpu, 3, 128, requires_grad=True)
    moved = outcome(case.on(ops), [x.to(last) for x in inputs])
    assert all(x.device == last for x in moved)
    assert torch.cuda.current_device() == gpu.index
    torch.testing.assert_close([x.to(gpu) for x in moved], outcome(case.on(ops), inputs))
