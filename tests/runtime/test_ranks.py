import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import gridood
from gridood._runtime.devices import rank_device
from gridood.errors import SpecError
from gridood.runs.registry import parts_of

# Neither the batch nor the problems divide evenly.
TINY = {"region_size": 11, "hidden_size": 8, "batch_size": 7, "steps": 5, "validate_every": 3}
TINY |= {"gate_steps": 5, "validation_problems": 21, "test_problems": 1, "band_count": 3}
LSTM = gridood.spec("analogy", budget="smoke").replace(**TINY)
VIEWS = gridood.spec("analogy", budget="smoke", code="views", encoder_size=4).replace(
    **{name: value for name, value in TINY.items() if name != "band_count"}
)
SPECS = {
    **{name: LSTM.replace(readout=name) for name in parts_of("readout")},
    "module-vote": VIEWS,
    "phase-vote": gridood.spec("raven", budget="smoke", ranges="1000", confounders=1).replace(
        **{**TINY, "region_size": 19, "band_count": 15}
    ),
    "dropout": LSTM.replace(method="dropout"),
    "penalty": LSTM.replace(method="one-step-bands", penalty_weight=1.0),
    "one-hot": LSTM.replace(method="none", code="one-hot"),
    "learned": LSTM.replace(method="one-step", code="one-hot-encoded", penalty_weight=1.0),
    "transformer": gridood.spec("arithmetic", budget="smoke", reasoner="transformer").replace(
        **TINY
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_two_ranks_match_one(tmp_path, device, request):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    # On GPUs, enough steps to replay a graph.
    specs = {n: s.replace(steps=15) if device == "cuda" else s for n, s in SPECS.items()}
    (tmp_path / "specs.json").write_text(json.dumps({n: s.config for n, s in specs.items()}))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    script = Path(__file__).with_name("on_ranks.py")
    subprocess.run(
        [*torchrun, "--standalone", "--local-addr", "127.0.0.1", script, tmp_path, device],
        env={
            **os.environ,
            "PYTHONPATH": os.path.dirname(gridood.__path__[0]),
            "OMP_NUM_THREADS": "1",
        },
        check=True,
        timeout=600,
    )

    def outcome(name, rank):
        document = json.loads((tmp_path / f"{name}-{rank}.json").read_text())
        return load_file(tmp_path / f"{name}-{rank}.safetensors"), document

    # Each rank has one thread, and an encoder's rounding depends on their number.
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)
    for name, spec in specs.items():
        model, alone = gridood.run(spec, device=device)
        (weights, first), (other_weights, second) = outcome(name, 0), outcome(name, 1)
        torch.testing.assert_close(weights, other_weights, rtol=0, atol=0, msg=name)
        # The softmax cancels the transformer's last bias, so Adam moves it by rounding alone.
        for key in weights.keys() - {"network.reasoner.layers.1.mlp.3.bias"}:
            expected = model.state_dict()[key].cpu()
            torch.testing.assert_close(weights[key], expected, rtol=0, atol=5e-4, msg=name + key)
        assert first["bands"] == alone.bands, name
        rounding = 1e-4 if spec.code == "views" else 1e-9  # Its float32 encoder sees other batches.
        assert first["band_scores"] == pytest.approx(alone.band_scores, rel=rounding), name
        for key, member in (("history", "loss"), ("history", "value"), ("scores", "value")):
            expected = [entry[member] for entry in asdict(alone)[key]]
            assert [entry[member] for entry in first[key]] == pytest.approx(expected, 1e-5), name
        shares = [(one["rows"]["loss"][-1], one["rows"]["measure"][0]) for one in (first, second)]
        assert shares == ([(7, 10), (7, 11)] if name == "learned" else [(3, 10), (4, 11)])

    # A signal to one rank stopped both, and only the first wrote.
    torch.testing.assert_close(outcome("resumed", 1)[0], outcome("dropout", 0)[0], rtol=0, atol=0)
    assert outcome("resumed", 0)[1]["history"] == outcome("dropout", 0)[1]["history"]
    assert [path.parent.name for path in tmp_path.glob("checkpoints-*/*")] == ["checkpoints-0"]

    # The threads that carried the last collectives would now and then abort the exit.
    gloo = json.loads((tmp_path / "threads-1.json").read_text())
    assert gloo["left"] == (gloo["running"] // 2 if device == "cpu" else 0)
    assert gloo["running"] > 0


def test_each_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    launch = {"RANK": 3, "WORLD_SIZE": 4, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 2, "MASTER_ADDR": ""}
    for name, value in launch.items():
        monkeypatch.setenv(name, str(value))
    assert (str(rank_device("auto")), str(rank_device("cpu"))) == ("cuda:1", "cpu")
    with pytest.raises(SpecError, match="under torchrun, got 'cuda:0'"):
        rank_device("cuda:0")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(SpecError, match="3 processes cannot share this machine's 2 GPU"):
        rank_device("auto")
