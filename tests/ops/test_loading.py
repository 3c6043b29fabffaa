"""What happens at import: the libraries, the switches, and the fallback."""

import os
import subprocess
import sys

import pytest

from gridood import ops, profiling
from gridood.ops import native


def python(code, **switches):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GRIDOOD_")} | switches
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


def printed(code, **switches):
    done = python(code, **switches)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.slow
def test_the_ops_import_nothing_but_torch():
    code = """
import sys, torch
before = set(sys.modules)
import gridood.ops
print(*set(sys.modules) - before)"""
    added = printed(code)
    assert {name.split(".")[0] for name in added} <= {"gridood", "torch", *sys.stdlib_module_names}
    assert not {"torch._dynamo", "torch._inductor", "gridood.codes"} & set(added)


@pytest.mark.slow
def test_without_a_kernel_the_reference_runs_and_warns_once():
    code = """
import torch, warnings
from gridood import ops
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    x, gates = torch.zeros(1, requires_grad=True), torch.ones(2, requires_grad=True)
    ops.grid_code(x, torch.ones(1, 1, 1), torch.full((1, 1, 1), -0.5)).sum().backward()
    ops.gated_logdet(4 * torch.eye(2), gates).backward()
    pick = ops.greedy_map(torch.diag(torch.tensor([1.0, 3, 2])), 1).item()
warned = [w for w in caught if w.category is ops.ReferenceFallbackWarning]
print(ops.backend("grid_code").name, len(warned))
print(f"{x.grad.item():.4f}", gates.grad[0].item(), pick)"""
    assert printed(code, GRIDOOD_BACKEND="reference") == ["reference", "1", "0.4794", "0.75", "1"]


@pytest.mark.slow
def test_a_simd_level_can_be_forced():
    code = "import gridood.ops as o; print(o.backend('grid_code').name)"
    assert printed(code, GRIDOOD_SIMD="baseline") == ["cpu-baseline"]
    assert "GRIDOOD_SIMD must be one of" in python(code, GRIDOOD_SIMD="mmx").stderr


def test_a_library_that_does_not_load_says_why(tmp_path):
    broken = tmp_path / "broken.so"
    assert native._load(broken, "it is missing") == "it is missing"
    broken.write_text("not a library")
    assert native._load(broken, "").startswith("broken.so did not load: ")


def test_backends_cover_every_op_and_device():
    assert len({(found.op, found.device) for found in ops.backends()}) == 22
    assert ops.backend("greedy_map", "mps").name == "reference"
    with pytest.raises(ValueError, match="op must be one of"):
        ops.backend("fft")


@pytest.mark.slow
def test_ranges_mark_each_op_when_on():
    pytest.importorskip("nvtx")
    code = """
import torch
from gridood import ops
x = torch.eye(2, requires_grad=True)
with torch.profiler.profile() as profile:
    ops.grid_code(x, torch.ones(1, 1, 2), torch.ones(1, 1, 1)).sum().backward()
    (ops.block_logdet(x) + ops.gated_logdet(x, x[0])).backward()
    ops.inv_quad_logdet(x, x)
    ops.greedy_map(x, 1)
    ops.greedy_select(x, 1)
    ops.kwta_settle(x, torch.ones(2, 1).bool(), x, x, x[0], x[0], x[0], [2], [1, 1])
    ops.leabra_update(x[:, None], x[:, None], x, x, x[0], x[0], [2], 0.1, 0.1)
    ops.lstm_step(torch.ones(1, 1, 4), torch.ones(1, 1, 4), torch.ones(1, 1, 1))
    ops.encoder_layer(torch.ones(1, 1, 1), torch.ones(13), 1, 1, 1, 1)
    ops.rotary(x, torch.ones(1, 2))
torch.compile(lambda x: ops.block_logdet(x), fullgraph=True, backend="eager")(x)
print(*{event.name for event in profile.events()})"""
    assert {*native.OPS, "grid_code_backward", "logdet_backward"} <= set(
        printed(code, GRIDOOD_PROFILE="1")
    )


@pytest.mark.skipif(profiling.ENABLED, reason="ranges are on")
def test_ranges_leave_functions_untouched_when_off():
    assert profiling.marked("name")(len) is len
