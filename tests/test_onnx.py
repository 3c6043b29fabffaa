"""Plain `torch.onnx.export`, run in onnxruntime on other batch sizes and far from the origin."""

import onnxruntime
import pytest
import torch
from torch import nn

from gridood import GridCode
from gridood.nn import GridRotary

pytestmark = pytest.mark.slow


def exported(module, example, dynamic_shapes):
    program = torch.onnx.export(
        module.eval(), example, dynamic_shapes=dynamic_shapes, verbose=False
    )
    assert {node.domain for node in program.model_proto.graph.node} == {""}
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(*inputs):
        feed = {a.name: b.numpy() for a, b in zip(session.get_inputs(), inputs, strict=True)}
        return [torch.from_numpy(output) for output in session.run(None, feed)]

    return run


class Codes(nn.Module):
    def __init__(self):
        super().__init__()
        self.fixed = GridCode()
        learn = ("frequencies", "orientations", "phases")
        self.learned = GridCode([0.01, 0.3], phase_count=5, learn=learn, rectify=False)
        for parameter in self.learned.parameters():
            nn.init.normal_(parameter, std=0.2)
        self.frozen = self.learned.frozen()

    def forward(self, points):
        return self.fixed(points), self.learned(points), self.frozen(points)


def test_fixed_and_learned_codes():
    torch.manual_seed(0)
    codes = Codes()
    run = exported(codes, (torch.zeros(1, 2, dtype=torch.int64),), ({0: "batch"},))
    for batch, reach in ((1, 100), (150, 10**9), (150, 10**15)):
        points = torch.randint(-reach, reach, (batch, 2))
        (fixed, learned, frozen), expected = run(points), codes(points)
        torch.testing.assert_close(fixed, expected[0], atol=1e-6, rtol=0)
        torch.testing.assert_close(frozen, expected[1], atol=1e-6, rtol=0)
        if reach <= 10**9:  # The runtime's exp and cos may differ from torch's in the last bit.
            torch.testing.assert_close(learned, expected[1], atol=2e-6, rtol=0)
    assert learned.isnan().any(1).all()


def test_float32_points_are_right_or_nan():
    code = GridCode(phase_count=4)
    run = exported(code, (torch.zeros(1, 2),), ({0: "batch"},))
    points = torch.tensor([[3.25, -7.5], [2**24 - 1, 0], [0, 1e9]])
    (rates,) = run(points)
    torch.testing.assert_close(rates[:2], code(points[:2]), atol=1e-6, rtol=0)
    assert rates[2].isnan().all()


class Rotaries(nn.Module):
    def __init__(self):
        super().__init__()
        self.text, self.video = GridRotary(16), GridRotary(16, 3, rotary_size=12, interleaved=False)

    def forward(self, x, indices, places):
        return self.text(x, indices), self.video(x, places)


def test_rotary_with_any_batch_and_length():
    torch.manual_seed(0)

    def inputs(batch, length, reach):
        indices = torch.randint(-reach, reach, (batch, length))
        return torch.randn(batch, 2, length, 16), indices, torch.rand(batch, length, 3) * 1000

    module = Rotaries()
    axes = [{0: "batch", axis: "tokens"} for axis in (2, 1, 1)]
    run = exported(module, inputs(1, 5, 10), axes)
    for given in (inputs(1, 1, 10), inputs(2, 9, 10**9), inputs(4, 7, 10**15)):
        torch.testing.assert_close(run(*given), list(module(*given)), atol=2e-6, rtol=0)
    x, indices, places = given
    assert run(x, indices, places + 1e9)[1][..., :12].isnan().all()
