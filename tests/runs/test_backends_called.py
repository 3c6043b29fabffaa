"""A result lists the ops that its run called, and no others."""

import pytest
import torch

import gridood
from gridood import ops
from gridood.ops import native, usage

TINY = {"region_size": 10, "hidden_size": 8, "batch_size": 4, "band_count": 2, "gate_steps": 2}
TINY |= {"steps": 2, "validation_problems": 1, "test_problems": 1}


@pytest.mark.parametrize(
    ("reasoner", "changes", "called"),
    [
        ("lstm", {}, ["grid_code", "gated_logdet", "lstm_step"]),
        ("lstm", {"method": "none", "code": "one-hot"}, ["lstm_step"]),
        ("transformer", {"method": "none"}, ["grid_code", "encoder_layer"]),
    ],
)
def test_a_run_lists_what_it_called(reasoner, changes, called):
    spec = gridood.spec("analogy", budget="smoke", reasoner=reasoner).replace(**TINY | changes)
    spec = spec.replace()  # drops the sizes that these parts do not use
    _, result = gridood.run(spec, device="cpu")
    assert result.backends == {op: ops.backend(op).name for op in called}


@pytest.mark.parametrize(
    ("rule", "called"), [("leabra", ["kwta_settle", "leabra_update"]), ("backprop", [])]
)
def test_a_binding_run_lists_what_it_called(rule, called):
    _, result = gridood.run(gridood.spec("binding", budget="smoke", rule=rule), device="cpu")
    assert list(result.backends) == called


def test_only_real_calls_inside_a_recording_count():
    blocks = torch.eye(2)
    ops.greedy_map(blocks, 1)
    with usage.recording():
        ops.gated_logdet(blocks.to("meta"), blocks[0].to("meta"))
        torch.compile(ops.block_logdet, fullgraph=True, backend="eager")(blocks)
        assert usage.backends_called() == {}
        ops.block_logdet_ex(blocks)
        assert list(usage.backends_called()) == ["block_logdet"]
    assert usage.backends_called() == {}


def test_the_encoder_layer_is_reported_as_having_no_cuda_kernel(monkeypatch):
    monkeypatch.setitem(native._STARTED, "cuda", ("cuda", "the CUDA library is loaded"))
    assert ops.backend("lstm_step", "cuda").name == "cuda"
    assert ops.backend("encoder_layer", "cuda").name == "reference"
    assert "CPU alone" in ops.backend("encoder_layer", "cuda").reason
