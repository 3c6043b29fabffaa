"""The benchmark's wiring. No time is asserted."""

import csv
import importlib
import json
import runpy
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gridood import ops

BENCH = Path(__file__).parents[1] / "bench"
CPU, CUDA = torch.device("cpu"), torch.device("cuda")


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    return importlib.import_module


@pytest.mark.slow
def test_a_series_is_timed_judged_and_drawn(tmp_path):
    options = ["--quick", "--only", "to gates, float64", "--rounds", "2", "--out", tmp_path]
    subprocess.run([sys.executable, BENCH / "run.py", *options], check=True)
    with (tmp_path / "ops.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["size"] == "9"]
    times = {row["contender"]: float(row["median_ms"]) for row in rows}
    target, _ = json.loads((tmp_path / "ops.json").read_text())["targets"]
    assert target["ratio"] == pytest.approx(times["torch.logdet"] / times["gridood"], rel=0.02)
    assert (tmp_path / "ops.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["grid_code", "grid_code_backward", "gated_logdet"])
def test_a_wrong_kernel_is_never_timed(monkeypatch, name):
    monkeypatch.syspath_prepend(BENCH)
    build = runpy.run_path(str(BENCH / "races.py"))[name]
    assert "gridood" in build(3, torch.device("cpu"), compile_peer=False)
    op = name.removesuffix("_backward")
    right = getattr(ops, op)
    monkeypatch.setattr(ops, op, lambda *args, **options: 1.01 * right(*args, **options))
    with pytest.raises(AssertionError, match="gridood is off by"):
        build(3, torch.device("cpu"), compile_peer=False)


def test_poor_picks_are_never_timed(load, monkeypatch):
    assert "gridood" in load("races").greedy_map(1, 1100, 110, CPU, compile_peer=False)
    monkeypatch.setattr(ops, "greedy_map", lambda kernel, k: torch.arange(k)[None])
    with pytest.raises(AssertionError, match="gridood is off by"):
        load("races").greedy_map(1, 1100, 110, CPU, compile_peer=False)


def test_large_results_are_compared_in_small_pieces(load, monkeypatch):
    class Largest(TorchDispatchMode):
        entries = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            if not op.is_view and torch.is_tensor(result):
                self.entries = max(self.entries, result.numel())
            return result

    races = load("races")
    monkeypatch.setattr(races, "_COMPARED_AT_ONCE", 900)
    wanted = torch.rand(50, 9, 100)
    got = wanted.clone()
    with Largest() as largest:
        races._check({"gridood": lambda: got}, wanted, 0)
    assert largest.entries == 900
    for wrong in 2, torch.nan:
        got[-1, -1, -1] = wrong
        with pytest.raises(AssertionError, match="gridood is off by"):
            races._check({"gridood": lambda: got}, wanted, 0.1)


def test_the_gpu_plan_holds_the_h100_targets(load):
    plan = load("plan")
    targets = {(race.series, race.size): race.targets for race in plan.plan(CUDA, quick=True)}
    assert plan.Target("fill reused", 0.85) in targets["grid_code", 10**6]
    for dtype in "", ", float64":
        for count in 9, 144:
            assert targets[f"gated_logdet to gates{dtype}", count] == (plan.Target("", 5),)
    for precision in "float32", "tf32", "bfloat16":
        assert targets[f"LSTM-512 step, {precision}", 256] == (plan.Target("PyTorch", 1.5, True),)
    assert load("paper_run").TARGET_SECONDS == 90


class ClockedGpu:
    """A host and a GPU with a clock each. A kernel starts once it is queued and the GPU is free."""

    host = gpu = 0.0

    def launch(self, python, kernel):
        self.host += python
        self.gpu = max(self.gpu, self.host) + kernel

    def synchronize(self):
        self.host = max(self.host, self.gpu)

    def event(self, enable_timing):
        def record():
            self.launch(0, 0)
            event.at = self.gpu

        event = SimpleNamespace(record=record, synchronize=self.synchronize)
        event.elapsed_time = lambda end: 1e3 * (end.at - event.at)
        return event


def test_a_gpu_race_is_judged_without_the_time_of_python(load, monkeypatch):
    timing, plan, card = load("timing"), load("plan"), ClockedGpu()
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: card.host))
    monkeypatch.setattr(torch.cuda, "synchronize", card.synchronize)
    monkeypatch.setattr(torch.cuda, "Event", card.event)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: card.launch(0, cycles / 3e9))
    calls = {"gridood": lambda: card.launch(2e-4, 1e-5), "peer": lambda: card.launch(2e-4, 8e-5)}
    timings = timing.race(calls, CUDA, rounds=3)
    assert timings["gridood"].median == pytest.approx(1e-5)
    assert timings["gridood"].wall == pytest.approx(2e-4, rel=0.01)

    race = plan.Race("op", "items", 1, dict, (plan.Target("", 5), plan.Target("", 5, wall=True)))
    on_device, on_wall = load("run").verdicts(race, timings)
    assert (on_device["met"], on_device["ratio"]) == (True, 8)
    assert on_device["wall_ratio"] == on_wall["ratio"] == pytest.approx(1, abs=0.05)
    assert not on_wall["met"]
    assert "peer 8.00×" in load("run").describe(timings, CUDA)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_every_form_of_the_step_trains_the_same_model(load, device_backend, precision, monkeypatch):
    lstm_step, device = load("lstm_step"), device_backend.device
    spec = lstm_step.SPEC.replace(hidden_size=16, batch_size=8, precision=precision)
    model = spec.build_model([lstm_step.BAND]).to(device)
    peers, step_of = [model], lstm_step.step_of
    monkeypatch.setattr(
        lstm_step, "step_of", lambda peer, *rest: peers.append(peer) or step_of(peer, *rest)
    )
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # Few CPUs have its bfloat16 LSTM.
    with lstm_step.against_pytorch(model, spec, compile_peer=False) as steps:
        assert len(steps) == 5
        for step, peer in zip(steps.values(), peers, strict=True):
            before = [weight.clone() for weight in peer.parameters()]
            step()
            assert not any(map(torch.equal, before, peer.parameters()))


@pytest.mark.cuda
def test_the_device_clock_leaves_python_out(load, gpu):
    number = torch.zeros(1, device=gpu)
    (timing,) = (
        load("timing").race({"": lambda: (time.sleep(2e-3), number.add_(1))}, gpu, 5).values()
    )
    assert 0 < timing.median < timing.wall


@pytest.mark.slow
def test_the_paper_run_is_timed_and_judged(load, monkeypatch):
    paper_run = load("paper_run")
    flags = ["--budget", "smoke", "--device", "cpu"]
    run = subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda command, **more: run(command + flags, **more))
    assert paper_run.measure("float32", []).endswith(paper_run.MET)
    monkeypatch.setattr(paper_run, "TARGET_SECONDS", 0.01)
    assert paper_run.measure("float32", [], limit=0.01).endswith(paper_run.MISSED)


def test_selection_is_timed_only_beside_the_same_picks(load, monkeypatch):
    bench, peers = load("selection"), load("selection_peers")
    x = bench.embeddings(300, 24)
    rbf = {"gridood": bench.plain(x, 20, "rbf"), "loop": lambda: peers.rbf_rows(x, 20, 24**0.5)}
    assert bench.checked_once(rbf)[1] == 0
    tokens = bench.tokens(CPU)
    assert bench.checked_once(tokens)[1] == 0
    assert bench.swaps(list(range(200)), [1, 0, *range(2, 200)], "loop") == 1
    monkeypatch.setattr(bench, "select", lambda x, k, **options: torch.arange(k))
    with pytest.raises(AssertionError, match="picks differ"):
        bench.checked_once(tokens)


def test_selection_at_scale_is_timed_only_in_greedy_order(load):
    bench = load("selection")
    x = bench.embeddings(500, 24).bfloat16()
    picks = bench.select(x, 40)
    bench.expect_falling_residuals(x[picks])
    with pytest.raises(AssertionError, match="not in greedy order"):
        bench.expect_falling_residuals(x[:40])


def test_photographs_compare_codes_of_one_width_on_separate_pixels(load):
    bench = load("photographs")
    assert torch.cat((bench.TRAIN, bench.VALIDATION, bench.TEST)).bincount().eq(1).all()
    assert len({len(periods) for _, periods in bench.CODES.values()}) == 1
    for code in (*(code for code, _ in bench.CODES.values()), *bench.ABLATIONS.values()):
        assert code(8, 0).shape == (128 * 128, bench.WIDTH)
    features, colours = bench.spanning(8, 0), bench.photographs()["flower"]
    early, later = (bench.fit(features, colours, 0.02, 0, n, bench.VALIDATION) for n in (1, 30))
    assert later > early + 3
