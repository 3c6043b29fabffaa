"""Gates, predictions, hidden states and attention, each against an independent computation."""

import json
import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import gridood
from gridood import dpp
from gridood.nn.model import Model
from gridood.nn.network import Network
from gridood.parts import ReasonerPart
from gridood.studies.relations.insides import states
from gridood.studies.relations.readouts.choice import ChoiceReadout
from gridood.studies.relations.reasoners.lstm import LSTMReasoner
from gridood.tasks.problems import VALIDATION

ROOT = Path(__file__).parents[3]
RELEASED = ROOT / "tests/stored/0.1.0/finished"
TINY = {"budget": "smoke", "steps": 4, "hidden_size": 8, "phase_count": 9, "band_count": 3}
TINY |= {"region_size": 20, "regions": 2, "test_problems": 30, "validation_problems": 40}

pytestmark = pytest.mark.filterwarnings("ignore::gridood.UnusedSettingWarning")


def trained(task="analogy", out=None, callback=None, **settings):
    spec = gridood.spec(task, **{**TINY, "gate_steps": 10, **settings})
    return gridood.run(spec, out, "cpu", callback, progress=False)[0]


@pytest.fixture(scope="module")
def model():
    return trained()


def first(model, count):
    return model.task.problems(VALIDATION, torch.arange(count))


@torch.no_grad()
def sequences(model, problems):
    """(N * C, T + 1, E): the cells of the context and one choice."""
    context = problems.context[:, None].expand(-1, problems.choices.shape[1], -1, -1)
    points = torch.cat((context, problems.choices[:, :, None]), 2)
    return model.network.embedding(points.flatten(0, 1))


def no_refit(monkeypatch):
    monkeypatch.setattr(dpp, "fit_gates", lambda *_, **__: pytest.fail("the gates were refitted"))


def test_stored_gates_outlast_a_stop_and_a_new_test(tmp_path, monkeypatch, model):
    def stop(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(out=tmp_path / "run", callback=stop)
    no_refit(monkeypatch)
    trained(out=tmp_path / "run")
    gridood.evaluate(tmp_path / "run", out=tmp_path / "far", shift=1000)
    for run in (tmp_path / "run", tmp_path / "far"):
        gates = gridood.gates(run)
        assert (gates.kind, gates.refitted, gates.values.shape) == ("fitted", False, (3, 9))
        assert torch.equal(gates.values, gridood.gates(model).values)
    weights = tmp_path / "run/weights.safetensors"
    assert safetensors.torch.load_file(weights).keys() == model.state_dict().keys()
    weights.write_bytes(weights.read_bytes().replace(b"[[0.", b"[[1.", 1))
    with pytest.raises(gridood.RunError, match="checksum"):
        gridood.gates(tmp_path / "run")


def test_the_stored_gates_give_the_stored_scores(model):
    code = gridood.GridCode(gridood.codes.fitting_ladder(20, 3), phase_count=9)
    kernel = dpp.dpp_kernel_of_chunks([code.by_band(torch.cartesian_prod(*[torch.arange(20)] * 2))])
    kernel *= 10_000 / 20**2 * 27 / 900
    gates = gridood.gates(model)
    gated = gates.values.diag_embed() @ (kernel.double() - torch.eye(9)) + torch.eye(9)
    assert gated.logdet().tolist() == pytest.approx(model.result.band_scores, abs=1e-3)
    frame = gates.to_frame()
    assert frame[frame.chosen].gate.tolist() == gates.values[model.result.bands[0]].tolist()


@pytest.mark.parametrize("name", ["dpp", "learned", "greedy-cells"])
def test_a_released_run_refits_its_gates(name, monkeypatch):
    if name == "learned":  # Its frequencies differ by 0.1% or so from one processor to another.
        monkeypatch.setattr("gridood.studies.relations.insides.gates._SCORE_TOLERANCE", 0.01)
    before = torch.get_rng_state()
    gates = gridood.gates(RELEASED / name, device="cpu")
    assert (gates.refitted, gates.mismatch) == (True, "")
    assert torch.equal(before, torch.get_rng_state())
    if name == "greedy-cells":
        kept = gridood.load(RELEASED / name).network.attention.kept
        assert gates.kind == "MAP set"
        assert gates.values[list(gates.chosen)].flatten().tolist() == kept.tolist()


def test_a_refit_needs_no_weights_and_says_when_it_differs(tmp_path):
    result = json.loads(Path(shutil.copy(RELEASED / "dpp/result.json", tmp_path)).read_text())
    assert gridood.gates(tmp_path, device="cpu").mismatch == ""
    result["band_scores"][1] += 0.01 * max(result["band_scores"])
    (tmp_path / "result.json").write_text(json.dumps(result))
    with pytest.warns(RuntimeWarning, match="not the run's own: they give band 1"):
        assert gridood.gates(tmp_path, device="cpu").mismatch


def test_learned_gates_and_none(tmp_path):
    for name in ("l1", "one-step-bands"):
        weights = safetensors.torch.load_file(RELEASED / name / "weights.safetensors")
        gates = gridood.gates(RELEASED / name, device="cpu")
        assert gates.kind == "learned"
        assert (
            gates.values.flatten().tolist()
            == weights["network.attention.logits"].sigmoid().tolist()
        )
    shutil.copy(RELEASED / "l1/result.json", tmp_path)
    for run, message in (
        (tmp_path, "learns its gates as weights, and the run has no weights"),
        (RELEASED / "dropout-mlp", "method dropout has no gates"),
        (RELEASED / "leabra", "task binding has no cells"),
    ):
        with pytest.raises(gridood.RunError, match=message):
            gridood.gates(run)


@pytest.mark.parametrize(
    "settings",
    [
        {"test_noise": 0.3, "lesion": 0.2, "foils": "near"},
        {"code": "place", "method": "none", "shift": 1e6},  # Every choice ties out there.
        {"task": "arithmetic", "readout": "vote", "finer_bands": 1, "dimensions": 1},
        {"readout": "regression", "dimensions": 4},
        {"reasoner": "linear", "method": "none"},
    ],
    ids=str,
)
def test_the_table_has_the_runs_scores(settings):
    model = trained(**settings)
    for name, scores in model.result.by_split().items():
        table = gridood.predictions(model, name)
        column = "right" if scores[0].metric == "accuracy" else "mse"
        means = table.groupby("k", dropna=False)[column].mean()
        assert means.tolist() == pytest.approx([score.value for score in scores], rel=1e-6)
    if "shift" in settings:
        assert set(gridood.predictions(model, "translation", 2).right) == {1 / 7}


def test_an_exact_read_out_is_right_only_at_the_answer():
    model = trained(readout="exact", regions=1, test_problems=2, validation_problems=5)
    context = first(model, 5).context
    answers = model.answer(context)
    # Each answer is the first choice, or else that choice is merely the nearest.
    choices = answers[:, None].clamp(-(2**30), 2**30) + torch.tensor([[0, 0], [9, 9]])
    choices[3:] += 1
    table = gridood.predictions(model, context=context, choices=choices, correct=[0] * 5)
    assert table[["predicted_x", "predicted_y"]].to_numpy().tolist() == answers.tolist()
    assert table.right.tolist() == (choices[:, 0] == answers).all(1).tolist() != [1] * 5


def test_own_arrays_give_the_rows_of_a_split(model):
    problems, rows = first(model, 40), [31, 2, 7]
    table = gridood.predictions(model, rows=rows)
    picked = problems.take(torch.tensor(rows))
    assert table.problem.tolist() == rows
    assert table.loc[:, "a_x":"c_y"].to_numpy().tolist() == picked.context.flatten(1).tolist()
    assert table.chosen.tolist() == model.choose(picked.context, picked.choices).tolist()
    with torch.no_grad():
        scores = model(picked.context, picked.choices)
    np.testing.assert_allclose(table.filter(like="score_"), scores, atol=1e-6)
    arrays = {"context": problems.context.numpy(), "choices": problems.choices.tolist()}
    own = gridood.predictions(model, **arrays, correct=problems.correct, rows=rows)
    assert own.drop(columns="split").equals(table.drop(columns="split"))
    assert {"right", "d_x", "correct"}.isdisjoint(gridood.predictions(model, **arrays).columns)


def test_a_file_is_scored_as_a_test_of_it_is(tmp_path, model):
    table = gridood.predictions(model, "translation", 2)
    (table.loc[:, "a_x":"d_y"] + 0.25).to_csv(path := tmp_path / "far.csv", index=False)
    again = gridood.predictions(model, file=path)
    assert (set(again.split), again.d_x.tolist()) == ({"far"}, (table.d_x + 0.25).tolist())
    score = gridood.evaluate(model, test_data=[path]).by_split()["far"][0]
    assert again.right.mean() == pytest.approx(score.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "far.csv"}, "train, validation, translation, scale"),
        ({"split": "scale", "k": 3}, r"\(1, 2\), got 3"),
        ({"rows": [40]}, "from 0 to 39, got 40"),
        ({"rows": 0}, "a count from 1"),
        ({"steps": 3}, "only settings of the tests"),
        ({"split": "train", "file": "x.csv"}, "just one of"),
        ({"context": [[[0, 0]] * 3]}, "context and choices"),
        ({"context": [[[0, 0]] * 3], "choices": [[[1, 1]]], "correct": [1]}, "from 0 to 0"),
    ],
)
def test_a_wrong_request_is_named(model, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gridood.predictions(model, **arguments)


@pytest.mark.parametrize("method", ["dpp", "l1"])
def test_lstm_states_are_torchs(method, monkeypatch):
    monkeypatch.setattr(states, "_BYTES_PER_CHUNK", 3000)
    model = trained(method=method).train()
    reasoner, cells = model.network.reasoner, sequences(model, first(model, 10))
    lstm = nn.LSTM(cells.shape[-1], 8, batch_first=True)
    lstm.load_state_dict({f"{name}_l0": value for name, value in reasoner.state_dict().items()})
    gates = model.network.attention.logits.sigmoid() if method == "l1" else 1
    found = gridood.hidden_states(model, rows=10)
    assert found.steps == ("A", "B", "C", "choice")
    torch.testing.assert_close(found.values, lstm(cells * gates)[0].view(10, 7, 4, 8))
    assert model.training
    assert model.network.reasoner is reasoner


@pytest.mark.parametrize("name", ["dropout-mlp", "transformer", "one-hot"])
def test_the_last_state_gives_the_scores(name):
    model = gridood.load(RELEASED / name)
    found, table = gridood.hidden_states(model, rows=3), gridood.predictions(model, rows=3)
    scores = model.readout.score(found[found.steps[-1]])[..., 0].detach()
    assert len(found.steps) > 2
    np.testing.assert_allclose(table.filter(like="score_"), scores, atol=1e-5)


def test_a_vote_is_the_sum_over_its_scales():
    model = trained(readout="vote", coarser_bands=1, finer_bands=1)
    every = gridood.hidden_states(model, rows=4, every_scale=True)
    assert every.axes == ("problem", "sequence", "choice", "step", "unit")
    torch.testing.assert_close(every.values[:, 1], gridood.hidden_states(model, rows=4).values)
    votes = model.readout.score(every["choice"])[..., 0].log_softmax(-1).sum(1).detach()
    table = gridood.predictions(model, rows=4)
    np.testing.assert_allclose(table.filter(like="score_"), votes, atol=1e-5)


@pytest.mark.parametrize("axes_first", [False, True])
def test_a_problem_that_is_read_as_several_sequences_keeps_them_together(axes_first):
    class ByAxis(ChoiceReadout):
        def forward(self, network, context, choices, operation):
            order = (2, 0, 1) if axes_first else (0, 2, 1)
            parts = (p.permute(order).flatten(0, 1)[..., None] for p in (context, choices))
            return self.score(network(*parts, None))[: len(context), :, 0]

    line = trained(dimensions=1)
    plane = Model(replace(line.task, dimensions=2), line.network, ByAxis(8))
    plane.result, problems = line.result, first(plane, 5)
    found = gridood.hidden_states(plane, context=problems.context, choices=problems.choices)
    for axis in range(2):
        own = {name: vars(problems)[name][..., axis, None] for name in ("context", "choices")}
        torch.testing.assert_close(found.values[:, axis], gridood.hidden_states(line, **own).values)


def test_raven_has_its_further_measures_and_every_band_of_each_problem(monkeypatch):
    small = {"budget": "smoke", "steps": 2, "gate_steps": 5, "test_problems": 8, "ranges": "100"}
    model = gridood.run(gridood.spec("raven", **small), device="cpu", progress=False)[0]
    table, scores = gridood.predictions(model, "range"), model.result.by_split()
    means = table.right.mean(), table.exact.mean(), np.nanmean(table.filter(like="arithmetic_"))
    names = "range", "range/exact", "range/arithmetic"
    assert means == pytest.approx([scores[name][0].value for name in names])
    # Two problems fit in one call to the reasoner. Eight take calls that cut through a problem.
    monkeypatch.setattr("gridood.studies.relations.readouts.phase_vote._SEQUENCES_AT_ONCE", 64)
    together = gridood.hidden_states(model, rows=8, every_scale=True).values
    for row in range(8):
        (alone,) = gridood.hidden_states(model, rows=[row], every_scale=True).values
        torch.testing.assert_close(together[row, : len(alone)], alone)
        assert together[row, len(alone) :].isnan().all()


@pytest.mark.usefixtures("registry_restored")
def test_a_plug_in_reasoner_gives_its_output():
    class Doubled(LSTMReasoner):
        def forward(self, context, choices):
            return 2 * super().forward(context, choices)

    @gridood.register("reasoner", "doubled")
    @dataclass(frozen=True)
    class Part(ReasonerPart):
        """An LSTM with larger states."""

        def build(self, width):
            return Doubled(width, 5)

    model = trained(reasoner="doubled")
    found, problems = gridood.hidden_states(model, rows=2), first(model, 2)
    assert found.steps == ("output",)
    expected = Network.forward(model.network, problems.context, problems.choices, None)
    torch.testing.assert_close(found["output"], expected)
    with pytest.raises(gridood.RunError, match="Doubled has no attention maps"):
        gridood.attention_maps(model)


@torch.no_grad()
def test_attention_is_an_explicit_softmax():
    model = trained(reasoner="transformer", layers=2, heads=3, head_size=4)
    net, found = model.network.reasoner, gridood.attention_maps(model, rows=2)
    assert (found.tokens, found.values.shape) == (
        ("CLS", "A", "B", "C", "choice"),
        (2, 7, 2, 3, 5, 5),
    )
    tokens = net.project(sequences(model, first(model, 2))) + net.positions
    tokens = torch.cat((net.cls.expand(14, 1, -1), tokens), 1)
    for depth, layer in enumerate(net.layers):
        q, k, v = (
            part(layer.norm(tokens)).view(14, 5, 3, 4)
            for part in (layer.query, layer.key, layer.value)
        )
        powers = (torch.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(4)).exp()
        weights = powers / powers.sum(-1, keepdim=True)
        torch.testing.assert_close(found.values[:, :, depth].flatten(0, 1), weights)
        tokens = tokens + layer.mix(torch.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2))
        tokens = tokens + layer.mlp(tokens)
    last = gridood.hidden_states(model, rows=2)
    torch.testing.assert_close(last["layer 2: B"].flatten(0, 1), tokens[:, 2])


def test_states_that_would_not_fit_are_refused(model, monkeypatch):
    monkeypatch.setattr(states, "_MOST_BYTES", 10 * 7 * 4 * 8 * 4)
    with pytest.raises(gridood.SpecError, match="rows: expected at most 10 at a time"):
        gridood.hidden_states(model)
    assert len(gridood.hidden_states(model, rows=range(30, 40)).values) == 10
