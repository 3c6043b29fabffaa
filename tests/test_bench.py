"""Every benchmark runs, and none times a wrong result. No time is asserted."""

import csv
import importlib
import runpy
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from gridood import ops

BENCH = Path(__file__).parents[1] / "bench"
NAMES = list(runpy.run_path(str(BENCH / "run.py"))["BENCHMARKS"])
CPU, CUDA = torch.device("cpu"), torch.device("cuda")


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    threads = torch.get_num_threads()
    yield importlib.import_module
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
@pytest.mark.draws
@pytest.mark.parametrize("name", NAMES)
def test_each_benchmark_runs_at_a_tiny_size_and_has_the_stored_schema(
    name, load, tmp_path, monkeypatch
):
    monkeypatch.setattr(load("processes"), "alone", lambda function, *given: function(*given))
    load("run").main([name, "--tiny", "--out", str(tmp_path)])
    rows = rows_of(tmp_path / f"{name}.csv")
    assert all(float(row["value"]) >= 0 and not row["met"] for row in rows)
    assert rows[0].keys() == rows_of(BENCH / "results/cpu/ops.csv")[0].keys()


@pytest.mark.slow
@pytest.mark.draws
def test_a_series_is_timed_judged_and_drawn(load, tmp_path, capsys):
    flags = ["--quick", "--only", "to gates, float64", "--rounds", "2", "--out", str(tmp_path)]
    load("run").main(flags)
    rows = [row for row in rows_of(tmp_path / "ops.csv") if row["size"] == "9"]
    ms = {row["contender"]: float(row["value"]) for row in rows if row["measure"] == "ms"}
    (judged,) = (row for row in rows if row["met"])
    assert float(judged["value"]) == pytest.approx(ms["torch.logdet"] / ms["gridood"], rel=0.02)
    assert judged["met"] == str(float(judged["value"]) >= 5)
    assert "target" in capsys.readouterr().out.splitlines()[-1]
    assert (tmp_path / "ops.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_process_has_a_peak_of_its_own(load):
    assert 1 < load("processes").alone(load("processes").peak_megabytes) < 10**5


def test_a_target_is_judged_against_the_fastest_peer_that_is_no_limit(load):
    harness = load("harness")
    seconds = {"gridood": 1, "slow": 9, "fast": 3, "read once": 0.5}
    rows = harness.speed_ups(seconds, harness.Target(4), harness.Target(8, "slow"))
    assert {row.contender: row.met for row in rows} == {
        "slow": True,
        "fast": False,
        "read once": None,
    }


@pytest.mark.parametrize("name", ["grid_code", "grid_code_backward", "gated_logdet"])
def test_a_wrong_kernel_is_never_timed(load, monkeypatch, name):
    build = getattr(load("speed.op_races"), name)
    assert "gridood" in build(3, CPU, compile_peer=False)
    op = name.removesuffix("_backward")
    right = getattr(ops, op)
    monkeypatch.setattr(ops, op, lambda *args, **options: 1.01 * right(*args, **options))
    with pytest.raises(AssertionError, match="gridood is off by"):
        build(3, CPU, compile_peer=False)


def test_poor_picks_are_never_timed(load, monkeypatch):
    build = load("speed.op_races").greedy_map
    assert "gridood" in build(1, 1100, 110, CPU, compile_peer=False)
    monkeypatch.setattr(ops, "greedy_map", lambda kernel, k: torch.arange(k)[None])
    with pytest.raises(AssertionError, match="gridood is off by"):
        build(1, 1100, 110, CPU, compile_peer=False)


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
    timing, harness, card = load("timing"), load("harness"), ClockedGpu()
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: card.host))
    monkeypatch.setattr(torch.cuda, "synchronize", card.synchronize)
    monkeypatch.setattr(torch.cuda, "Event", card.event)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: card.launch(0, cycles / 3e9))
    calls = {"gridood": lambda: card.launch(2e-4, 1e-5), "peer": lambda: card.launch(2e-4, 8e-5)}
    targets = harness.Target(5), harness.Target(5, wall=True)
    rows = harness.timed(calls, harness.Options(CUDA), *targets, rounds=3)
    found = {row.measure: (round(row.value, 1), row.met) for row in rows if row.met is not None}
    assert found == {"speed-up": (8, True), "wall speed-up": (1, False)}


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_every_form_of_the_step_trains_the_same_model(load, device_backend, precision, monkeypatch):
    lstm_step, device = load("speed.lstm_step"), device_backend.device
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


def test_selection_is_timed_only_beside_the_same_picks(load, monkeypatch):
    bench, peers = load("speed.selection"), load("speed.selection_peers")
    x = bench.embeddings(300, 24)
    rbf = {"gridood": bench.plain(x, 20, "rbf"), "loop": lambda: peers.rbf_rows(x, 20, 24**0.5)}
    assert bench.swapped_picks(rbf) == 0
    tokens = bench.tokens(CPU)
    assert bench.swapped_picks(tokens) == 0
    assert bench.swaps(list(range(200)), [1, 0, *range(2, 200)], "loop") == 1
    monkeypatch.setattr(bench, "select", lambda x, k, **options: torch.arange(k))
    with pytest.raises(AssertionError, match="picks differ"):
        bench.swapped_picks(tokens)


def test_selection_at_scale_is_timed_only_in_greedy_order(load):
    bench = load("speed.selection")
    x = bench.embeddings(500, 24).bfloat16()
    picks = bench.select(x, 40)
    bench.expect_falling_residuals(x[picks])
    with pytest.raises(AssertionError, match="not in greedy order"):
        bench.expect_falling_residuals(x[:40])


def test_photographs_compare_codes_of_one_width_on_separate_pixels(load):
    bench = load("quality.photographs")
    assert torch.cat((bench.TRAIN, bench.VALIDATION, bench.TEST)).bincount().eq(1).all()
    assert len({len(periods) for _, periods in bench.CODES.values()}) == 1
    for code in (*(code for code, _ in bench.CODES.values()), *bench.ABLATIONS.values()):
        assert code(8, 0).shape == (128 * 128, bench.WIDTH)
    features, colours = bench.spanning(8, 0), bench.photographs()["flower"]
    early, later = (bench.fit(features, colours, 0.02, 0, n, bench.VALIDATION) for n in (1, 30))
    assert later > early + 3
