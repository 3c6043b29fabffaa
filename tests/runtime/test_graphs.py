"""CUDA graphs: on a GPU where there is one, and on the CPU against a stand-in."""

import contextlib
from dataclasses import replace

import pytest
import torch
from gridood.experiments.budgets import budget_spec
from gridood.training import parts
from gridood.training.run import run
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gridood import dpp
from gridood._runtime import graphs
from gridood.studies.relations.batches import batches
from gridood.studies.relations.state import TrainingState
from gridood.studies.relations.step import stepping

TINY = {"region_size": 10, "hidden_size": 8, "batch_size": 4, "band_count": 2, "gate_steps": 15}
TINY |= {"steps": 16, "validate_every": 13, "validation_problems": 8, "test_problems": 1}
LSTM = replace(budget_spec("analogy", "smoke"), **TINY)
SPECS = {
    **{name: replace(LSTM, method=name) for name in parts.METHODS},
    **{name: replace(LSTM, readout=name) for name in parts.READOUTS},
    "one-hot": replace(LSTM, method="none", code="one-hot"),
    "smoothed": replace(LSTM, method="none", code="smoothed"),
    "learned": replace(LSTM, method="none", code="learned"),
    "warp": replace(LSTM, task="arithmetic", warp="log", readout="vote", precision="bfloat16"),
    "bfloat16": replace(LSTM, precision="bfloat16"),
    "transformer": replace(budget_spec("arithmetic", "smoke", "transformer"), **TINY),
}
WAITING = replace(LSTM, method="one-step", code="one-hot-encoded")
aten = torch.ops.aten


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats the ops that it saw on the tensors that they used.

    As on a GPU, no Python runs in a replay. `waits` lists the ops that a GPU could not capture.
    """

    def __init__(self):
        super().__init__()
        self.calls, self.waits, self.replays = [], [], 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op is aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            waits = op is aten.lift_fresh.default or bool(tags & set(op.tags))
        if waits:
            self.waits.append(op)
        if op.namespace != "profiler":
            self.calls.append((op, args, kwargs or {}, result))
        return result

    def replay(self):
        self.replays += 1
        if self.replays == 1:  # taping, unlike capture, has done the work once
            return
        with torch.no_grad():
            for op, args, kwargs, result in self.calls:
                if (
                    op.is_view
                    or torch.Tag.inplace_view in op.tags
                    or op is aten._unsafe_view.default
                ):
                    continue
                fresh = op(*args, **kwargs)
                for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if torch.is_tensor(old) and old is not new:
                        old.copy_(new)


@pytest.fixture
def tapes(monkeypatch):
    """Makes the CPU take the path of a GPU, and lists the graphs that it captures."""
    captured = []

    def waits(step):
        with Tape() as tape:
            step()
        return bool(tape.waits)

    def capture(graph, **_):
        captured.append(graph)
        return graph

    monkeypatch.setattr(graphs, "enabled", lambda _: True)
    monkeypatch.setattr(graphs, "side_stream", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(graphs, "_waits_for_gpu", waits)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Tape)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: None)
    return captured


def assert_alike(found, expected):
    assert found[1].band_scores == expected[1].band_scores
    assert [v.loss for v in found[1].history] == [v.loss for v in expected[1].history]
    torch.testing.assert_close(found[0].state_dict(), expected[0].state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECS)
def test_a_step_never_waits_and_its_replay_trains_alike(tapes, monkeypatch, name):
    replayed = run(SPECS[name], "cpu")
    assert [(tape.waits, tape.replays) for tape in tapes[-1:]] == [([], 16 - 11)]
    monkeypatch.setattr(graphs, "_EAGER_STEPS", 1000)
    assert_alike(replayed, run(SPECS[name], "cpu"))


def test_the_gate_fit_never_waits(tapes):
    dpp.fit_gates(2 * torch.eye(3, dtype=torch.float64)[None], seed=0, steps=20)
    assert [(tape.waits, tape.replays) for tape in tapes] == [([], 20 - 11)]


def test_a_step_that_waits_is_not_captured(tapes):
    _, result = run(WAITING, "cpu")
    assert (tapes, result.history[-1].step) == ([], 16)


def test_bfloat16_is_for_the_products_of_training_alone():
    def products(precision):
        with Tape() as tape:
            model, result = run(replace(LSTM, steps=2, precision=precision), "cpu")
        assert {weight.dtype for weight in model.parameters()} == {torch.float32}
        kinds = [out.dtype for op, _, _, out in tape.calls if op is aten.mm.default]
        return kinds, result.history[0].loss

    (full, full_loss), (mixed, mixed_loss) = products("float32"), products("bfloat16")
    assert (set(full), mixed[0], mixed[-1]) == ({torch.float32}, torch.bfloat16, torch.float32)
    assert mixed_loss != full_loss
    assert mixed_loss == pytest.approx(full_loss, rel=0.02)


@pytest.mark.cuda
@pytest.mark.parametrize("spec", [*SPECS.values(), WAITING], ids=[*SPECS, "waiting"])
def test_a_gpu_trains_alike_with_and_without_graphs(gpu, monkeypatch, spec):
    _, replayed = run(spec, gpu)
    monkeypatch.setenv("GRIDOOD_CUDA_GRAPHS", "0")
    _, plain = run(spec, gpu)
    assert replayed.band_scores == pytest.approx(plain.band_scores)
    assert [v.loss for v in replayed.history] == pytest.approx(
        [v.loss for v in plain.history], 1e-2
    )


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_gpu_replays_its_steps_without_a_sync(gpu, monkeypatch, precision):
    spec, replays = replace(LSTM, steps=30, precision=precision), []
    model = parts.build_model(spec, [1]).to(gpu)
    state, replay = TrainingState(model, spec), torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    with stepping(model, state.optimizer, spec, state.loss) as step:
        try:
            for done, problems in enumerate(batches(model.task, spec, gpu)):
                step(problems, 1e-3)
                if done == 12:
                    torch.cuda.set_sync_debug_mode("error")
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert len(replays) == 30 - 11
    assert state.loss.isfinite()
