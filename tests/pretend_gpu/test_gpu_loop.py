"""What the host does around a GPU's steps: how much, at what precision, and when things fail."""

import gc
import os
import sys

import pytest
import torch
from host_ops import training_ops_per_step, validation_ops_per_step
from pretend_cuda import pretend_gpu
from pretend_runs import EAGER_STEPS, STEPS, tiny

import gridood
from gridood import GridCode, dpp_kernel, ops, parts
from gridood._runtime import graphs, ranks
from gridood._runtime.torch_modes import matmul_precision
from gridood.cli import main
from gridood.codes.warps import AxisGridCode
from gridood.errors import SpecError
from gridood.studies.relations.batches import BatchTable

CUDA, MATMUL = torch.device("cuda"), torch.backends.cuda.matmul
BRIEF = tiny(method="fixed-band", steps=1)


@pytest.mark.slow
def test_the_host_issues_at_most_two_ops_for_each_step_of_the_paper():
    spec = gridood.spec("analogy", budget="paper")
    with pretend_gpu() as gpu:
        training = training_ops_per_step(spec)
        validation = validation_ops_per_step(spec)
    assert gpu.graphs[0].replays > 500
    assert 0 < training < training + validation <= 2


@pytest.mark.slow
def test_steps_across_blocks_never_wait_and_train_as_without_graphs(monkeypatch):
    # Four steps to a block, and the last block is short.
    monkeypatch.setattr(sys.modules[BatchTable.__module__], "_NUMBERS_PER_BLOCK", {"cuda": 0})
    spec = tiny(method="fixed-band", choices=64, batch_size=128, hidden_size=1)
    spec, waits = spec.replace(steps=18, validate_every=18, train_problems=700), {}
    with pretend_gpu() as gpu:
        _, result = gridood.run(
            spec, device=CUDA, progress=lambda _, done, *rest: waits.setdefault(done, gpu.waits)
        )
        monkeypatch.setenv("GRIDOOD_CUDA_GRAPHS", "0")
        assert gridood.run(spec, device=CUDA)[1].history == result.history
    assert waits[18] == waits[EAGER_STEPS + 1]


@pytest.fixture
def _default_precision():
    yield
    torch.set_float32_matmul_precision("highest")
    for settings in (torch.backends, MATMUL, torch.backends.mkldnn.matmul):
        settings.fp32_precision = "none"


def precision_settings():
    """All that a program can read of them. torch refuses the older API after the newer."""
    found = [torch.backends.fp32_precision, MATMUL.fp32_precision]
    for older in (torch.get_float32_matmul_precision, lambda: MATMUL.allow_tf32):
        try:
            found.append(older())
        except RuntimeError:
            found.append("refused")
    return found


HOSTS = {
    "default": lambda: None,
    "allow_tf32": lambda: setattr(MATMUL, "allow_tf32", True),
    "highest": lambda: torch.set_float32_matmul_precision("highest"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "fp32_precision": lambda: setattr(MATMUL, "fp32_precision", "tf32"),
    "inherited tf32": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    "inherited ieee": lambda: setattr(torch.backends, "fp32_precision", "ieee"),
}


@pytest.mark.usefixtures("_default_precision")
@pytest.mark.parametrize("precision", ["float32", "tf32"])
@pytest.mark.parametrize("host", HOSTS)
def test_the_host_programs_precision_is_restored_even_after_an_error(host, precision):
    HOSTS[host]()
    before, inside = precision_settings(), []

    def fail():
        with matmul_precision(precision):
            inside.extend(precision_settings()[1:])
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    if precision == "tf32":
        assert inside == ["tf32", "high", True]
    else:
        assert (inside[0] in ("none", "ieee"), inside[1:]) == (True, ["highest", False])
    assert precision_settings() == before
    if host.startswith("inherited"):
        torch.backends.fp32_precision = "none"
        assert MATMUL.fp32_precision == "none"


@pytest.mark.usefixtures("_default_precision")
@pytest.mark.parametrize("host", ["default", "allow_tf32"])
def test_tf32_is_for_the_products_of_training_alone(host):
    def products(precision):
        trained = {}
        with pretend_gpu() as gpu:

            def note(stage, *rest):
                trained.update({} if trained or stage != "train" else gpu.products)

            _, result = gridood.run(BRIEF.replace(precision=precision), device=CUDA, progress=note)
        return trained, set(gpu.products - type(gpu.products)(trained)), result.history[0].loss

    HOSTS[host]()
    full, rounded = products("float32"), products("tf32")
    assert rounded[0] == {"tf32": full[0].pop("float32")}
    assert (full[0], full[1], rounded[1]) == ({}, {"float32"}, {"float32"})
    assert rounded[2] == pytest.approx(full[2], rel=1e-3)


def test_the_codes_the_kernel_and_the_references_keep_their_precision_under_tf32():
    def outputs():
        points = torch.arange(40.0, device=CUDA).view(20, 2)
        code, warped = (kind([0.3], phase_count=4).to(CUDA) for kind in (GridCode, AxisGridCode))
        phases = code.phases.detach().requires_grad_()
        kernel = dpp_kernel(ops.reference.grid_code(points, code.wavevectors, phases))
        gates = torch.full((1, 4), 0.5, device=CUDA)
        values = ops.reference.gated_logdet(kernel, gates), ops.greedy_map_ex(kernel, 2).gains
        (grad,) = torch.autograd.grad(sum(value.sum() for value in values), phases)
        return kernel, *values, grad, warped(points.double())

    with pretend_gpu() as gpu:
        exact = outputs()
        with matmul_precision("tf32"):
            torch.testing.assert_close(outputs(), exact, rtol=0, atol=0)
            assert set(gpu.products) == {"float64"}
            third = torch.full((1, 1), 1 / 3, device=CUDA)
            assert third @ third != third * third


def test_tf32_is_refused_where_it_would_be_ignored(tmp_path, capsys):
    flags = ["--precision=tf32", "--device=cpu", f"--out={tmp_path / 'run'}"]
    assert main(["run", "analogy", *flags]) == 2
    assert "--precision: expected float32 or bfloat16 on cpu" in capsys.readouterr().err
    with pretend_gpu(capability=(7, 5)), pytest.raises(SpecError, match="Ampere"):
        gridood.run(BRIEF.replace(precision="tf32"), device=CUDA)


@pytest.mark.parametrize(
    ("method", "replays"),
    [("one-step", []), ("one-step-bands", []), ("dpp", [STEPS - EAGER_STEPS])],
)
def test_the_reference_logdet_is_never_captured(method, replays):
    with pretend_gpu(backend="reference") as gpu:
        gridood.run(tiny(method=method, ladder="fit"), device=CUDA)
    assert [graph.replays for graph in gpu.graphs] == replays


@pytest.mark.usefixtures("registry_restored")
@pytest.mark.parametrize(
    ("backend", "replays"), [("reference", []), ("cuda", [STEPS - EAGER_STEPS])]
)
@pytest.mark.slow
def test_an_outside_method_states_that_it_uses_the_logdet(backend, replays):
    class Volume(parts.Attention):
        uses_logdet = True

        def __init__(self, width):
            super().__init__(width)
            self.logits = torch.nn.Parameter(torch.zeros(1, width))
            self.register_buffer("kernel", 2 * torch.eye(width)[None])

        def penalty(self):
            return -ops.gated_logdet(self.kernel, self.logits.sigmoid()).sum()

    @gridood.register("method", "volume")
    class VolumeMethod(parts.Method):
        def build(self, cells):
            return Volume(cells.width)

    with pretend_gpu(backend=backend) as gpu:
        model, _ = gridood.run(tiny(method="volume"), device=CUDA)
        assert model.network.attention.logits.min() > 0
    assert [graph.replays for graph in gpu.graphs] == replays


@pytest.mark.parametrize("stage", ["gates", "train"])
def test_an_error_gets_out_of_a_run_whose_gpu_will_never_finish(stage):
    def peer_dies(now, done, total, note=""):
        if (now, done) == (stage, 2):
            gpu.hung = True
            raise ConnectionResetError

    with pretend_gpu() as gpu, pytest.raises(ConnectionResetError):
        gridood.run(tiny(gate_steps=2), device=CUDA, progress=peer_dies)


def test_garbage_is_not_collected_during_a_capture():
    collecting = []
    with pretend_gpu(), graphs.side_stream(CUDA):
        step = graphs.Replayed(lambda: collecting.append(gc.isenabled()))
        for _ in range(EAGER_STEPS + 2):
            step()
    assert (collecting, gc.isenabled()) == ([True] * EAGER_STEPS + [False], True)


def test_the_callers_stream_follows_the_side_stream():
    with pretend_gpu() as gpu:
        x = torch.ones(2, device=CUDA)
        with graphs.side_stream(CUDA):
            x.add_(1)
        assert (gpu.waits, (x + 1).tolist()) == (0, [3, 3])


@pytest.mark.parametrize("own", [None, "1"])
@pytest.mark.parametrize(("device", "switch"), [("cuda", "1"), ("cuda", "0"), ("cpu", "1")])
def test_nccl_loses_its_error_handling_only_for_graphs(monkeypatch, device, switch, own):
    name, seen = "TORCH_NCCL_ASYNC_ERROR_HANDLING", []
    launch = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "unused"}
    monkeypatch.delenv(name, raising=False)
    for variable, value in (launch | {"GRIDOOD_CUDA_GRAPHS": switch, name: own}).items():
        if value is not None:
            monkeypatch.setenv(variable, value)
    distributed = torch.distributed
    monkeypatch.setattr(distributed, "init_process_group", lambda _: seen.append(os.getenv(name)))
    monkeypatch.setattr(distributed, "new_group", lambda backend: object())
    monkeypatch.setattr(ranks, "_host_group", ranks._host_group.__wrapped__)
    with pretend_gpu(), ranks.joined(torch.device(device)):
        seen.append(os.getenv(name))
    assert seen == ["0" if (device, switch) == ("cuda", "1") else own, own]
