"""CUDA graphs on a real GPU. tests/pretend_gpu checks them where there is none."""

import gc

import pytest
import torch

import gridood
from gridood._runtime import graphs
from gridood.runs.registry import parts_of
from gridood.studies.relations.trainer import RelationsTrainer

TINY = {"region_size": 10, "hidden_size": 8, "batch_size": 4, "band_count": 2, "gate_steps": 15}
TINY |= {"steps": 16, "validate_every": 13, "validation_problems": 8, "test_problems": 1}
LSTM = gridood.spec("analogy", budget="smoke").replace(**TINY)
VIEWS = gridood.spec("analogy", budget="smoke", code="views", encoder_size=4).replace(
    **{name: value for name, value in TINY.items() if name != "band_count"}
)
SPECS = {
    **{name: LSTM.replace(method=name) for name in parts_of("method")},
    **{name: LSTM.replace(readout=name) for name in parts_of("readout")},
    "module-vote": VIEWS,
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
    trainer, replay = RelationsTrainer(spec, model), torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    try:
        for done in trainer.take_steps():
            if done == 13:
                torch.cuda.set_sync_debug_mode("error")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(replays) == 30 - 11
    assert trainer.loss.isfinite()


@pytest.mark.cuda
def test_a_dead_graph_is_not_collected_during_a_capture(gpu):
    total, cycles = torch.zeros((), device=gpu), []

    def step():
        if torch.cuda.is_current_stream_capturing():
            cycles.clear()  # The earlier graph is now garbage,
            [[] for _ in range(10**6)]  # and this many new objects would start a full collection.
        total.add_(1)

    with graphs.side_stream(gpu):
        for _ in range(2):
            cycle = [graphs.Replayed(step)]
            cycle.append(cycle)
            for _ in range(13):
                cycle[0]()
            cycles.append(cycle)
    assert (total.item(), gc.isenabled()) == (26, True)
