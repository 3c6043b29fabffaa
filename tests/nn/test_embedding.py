"""`Embedding.of_problems` gives the bits of `forward`, in one op where it can."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from gridood import GridCode
from gridood.codes.warps import AxisGridCode
from gridood.nn.embedding import Embedding


def standardised(code):
    embedding = Embedding(code)
    embedding.standardize([torch.randint(100, (50, 2))])
    return embedding


def problems(dtype=torch.int64):
    return (1000 * torch.rand(5, 7, 2, dtype=torch.float64)).to(dtype).split([3, 4], dim=1)


def assert_same_as_forward(embedding, context, choices):
    expected = embedding(context)[:, None], embedding(choices)
    torch.testing.assert_close(embedding.of_problems(context, choices), expected, rtol=0, atol=0)


class Launches(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view:
            self.names.append(op.name())
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("points", [torch.int64, torch.float64], ids=str)
@pytest.mark.parametrize("dtype", [None, torch.float32, torch.float64], ids=str)
def test_a_fixed_grid_code_takes_one_op_and_one_buffer(points, dtype):
    embedding, inputs = standardised(GridCode(bands=[7, 8], dtype=dtype)), problems(points)
    assert_same_as_forward(embedding, *inputs)
    with Launches() as launches:
        context, choices = embedding.of_problems(*inputs)
    assert launches.names == ["gridood::grid_tokens"]
    assert context.movedim(2, 0).is_contiguous()
    assert choices.is_contiguous()
    assert choices.data_ptr() == context.data_ptr() + context.nbytes


class Doubled(GridCode):
    def forward(self, points):
        return 2 * super().forward(points)


class Negated(Embedding):
    def forward(self, points):
        return -super().forward(points)


@pytest.mark.parametrize(
    "make",
    [
        lambda: standardised(Doubled(bands=[8])),
        lambda: standardised(AxisGridCode(bands=[8])),
        lambda: Negated(GridCode(bands=[8])),
        lambda: standardised(GridCode(bands=[8])).bfloat16(),
        lambda: standardised(GridCode(bands=[8], learn="frequencies")),
    ],
    ids=["forward", "by_band", "embedding", "half", "learning"],
)
def test_other_codes_and_overrides_are_not_bypassed(make):
    assert_same_as_forward(make(), *problems(torch.float64))


def negate_output(module, inputs, output):
    return output.neg() if isinstance(module, GridCode) else output + 1


def move_input(module, inputs):
    return inputs[0] + 1


@pytest.mark.parametrize(
    "register",
    [
        lambda embedding: embedding.code.register_forward_hook(negate_output),
        lambda embedding: embedding.code.register_forward_pre_hook(move_input),
        lambda embedding: embedding.register_forward_hook(negate_output),
        lambda _: nn.modules.module.register_module_forward_hook(negate_output),
        lambda _: nn.modules.module.register_module_forward_pre_hook(move_input),
    ],
    ids=["code", "before the code", "embedding", "global", "global, before"],
)
def test_hooks_are_not_bypassed(register):
    embedding = standardised(GridCode(bands=[8]))
    with register(embedding):
        assert_same_as_forward(embedding, *problems())


def test_a_method_replaced_on_one_code_is_not_bypassed():
    embedding = standardised(GridCode(bands=[8]))
    embedding.code.by_band = GridCode(bands=[2]).by_band
    assert_same_as_forward(embedding, *problems())


def test_compiles_as_one_graph():
    embedding, inputs = standardised(GridCode(bands=[8])), problems()
    compiled = torch.compile(embedding.of_problems, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), embedding.of_problems(*inputs), rtol=0, atol=0)
