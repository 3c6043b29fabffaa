"""CUDA graphs on a real GPU. tests/pretend_gpu checks them where there is none."""

import pytest
import torch

import gridood
from gridood.runs.registry import parts_of
from gridood.studies.relations.batches import batches
from gridood.studies.relations.state import TrainingState
from gridood.studies.relations.step import stepping

TINY = {"region_size": 10, "hidden_size": 8, "batch_size": 4, "band_count": 2, "gate_steps": 15}
TINY |= {"steps": 16, "validate_every": 13, "validation_problems": 8, "test_problems": 1}
LSTM = gridood.spec("analogy", budget="smoke").replace(**TINY)
SPECS = {
    **{name: LSTM.replace(method=name) for name in parts_of("method")},
    **{name: LSTM.replace(readout=name) for name in parts_of("readout")},
    "one-hot": LSTM.replace(method="none", code="one-hot"),
    "smoothed": LSTM.replace(method="none", code="smoothed"),
    "learned": LSTM.replace(method="none", code="learned"),
    "warp": LSTM.replace(task="arithmetic", warp="log", readout="vote", precision="bfloat16"),
    "bfloat16": LSTM.replace(precision="bfloat16"),
    "transformer": gridood.spec("arithmetic", budget="smoke", reasoner="transformer").replace(
        **TINY
    ),
}
WAITING = LSTM.replace(method="one-step", code="one-hot-encoded")


@pytest.mark.cuda
@pytest.mark.parametrize("spec", [*SPECS.values(), WAITING], ids=[*SPECS, "waiting"])
def test_a_gpu_trains_alike_with_and_without_graphs(gpu, monkeypatch, spec):
    _, replayed = gridood.run(spec, device=gpu)
    monkeypatch.setenv("GRIDOOD_CUDA_GRAPHS", "0")
    _, plain = gridood.run(spec, device=gpu)
    assert replayed.band_scores == pytest.approx(plain.band_scores)
    assert [v.loss for v in replayed.history] == pytest.approx(
        [v.loss for v in plain.history], 1e-2
    )


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_gpu_replays_its_steps_without_a_sync(gpu, monkeypatch, precision):
    spec, replays = LSTM.replace(steps=30, precision=precision), []
    model = spec.build_model([1]).to(gpu)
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
