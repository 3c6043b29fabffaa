"""Runs on I-RAVEN-X."""

import dataclasses
import json
import re
import warnings

import pytest
import torch

import gridood
from gridood.cli import main
from gridood.cli.run import print_result
from gridood.errors import SpecError, UnusedSettingWarning
from gridood.report.curves import Curve
from gridood.report.entries import score_rows
from gridood.studies.relations.evaluation import evaluate
from gridood.studies.relations.readouts import phase_vote
from gridood.sweeps.store import read_store
from gridood.tasks.problems import TRAIN, Split
from gridood.tasks.raven.puzzles import ARITHMETIC

FAR, INDICES = Split("range", 10**9), torch.arange(12)


def smoke(**settings):
    small = {"ranges": "1000", "gate_steps": 30, "steps": 4, "validate_every": 4}
    return gridood.spec("raven", budget="smoke", **small | settings)


def scores_of(result):
    return {(score.split, score.k): score.value for score in result.scores}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raven")
    sizes = {"hidden_size": 32, "steps": 500, "batch_size": 12, "train_problems": 6000}
    sizes |= {"learning_rate": 0.03, "validate_every": 500, "test_problems": 40, "gate_steps": 600}
    return *gridood.run(smoke(ranges="50,1e9", **sizes), out=folder), folder


@pytest.mark.slow
def test_a_short_run_learns_from_range_50_and_holds_at_a_billion(trained):
    model, result, folder = trained
    assert scores_of(result)["range", 10**9] > 0.3  # Chance is 0.125.
    # The bands that fit a period into the training range tie, and one reasoner serves them.
    assert result.bands == [14]
    assert float(model.readout.inner.octaves) == pytest.approx(4.5, abs=0.51)
    assert "range 1,000,000,000" in str(result)

    puzzles = model.task.problems(FAR, torch.arange(40))
    chosen = gridood.load(folder).choose(puzzles.context.numpy(), puzzles.choices.tolist())
    assert (chosen == puzzles.correct).double().mean() == scores_of(result)["range", 10**9]


@pytest.mark.slow
def test_its_summaries_name_the_measures_and_the_bands_that_share_the_reasoner(trained, capsys):
    model, result, _ = trained
    span = f"{14 - round(2 * float(model.readout.inner.octaves))} to 14"
    assert f"one reasoner serves bands {span}" in str(result)
    assert result.plot().axes[0].get_title() == f"bands {span} share one reasoner"
    print_result(result)
    printed = " ".join(capsys.readouterr().out.split())
    assert f"Bands used: {span}," in printed
    assert "range of values accuracy arithmetic accuracy exact accuracy" in printed
    assert "foils" not in printed
    alone = dataclasses.replace(result, config={**result.config, "voting": False})
    assert "chose band 14" in str(alone)


@pytest.mark.slow
def test_negative_values_are_refused_in_a_call_and_in_a_file(trained, tmp_path):
    model = trained[0]
    puzzles = model.task.problems(TRAIN, INDICES)
    context, choices = puzzles.context, puzzles.choices
    for call in (model, model.scores, model.choose, lambda given, _: model.answer(given)):
        with pytest.raises(ValueError, match="context: this task's values start at 0, got -60"):
            call(context - 60, choices - 60)
    with pytest.raises(ValueError, match="choices: this task's values start at 0"):
        gridood.predictions(model, context=context, choices=-choices)

    path = tmp_path / "a.json"
    assert main(["data", "raven", "--count", "5", "--out", str(path)]) == 0
    document = json.loads(path.read_text())
    document["3"]["rpm"][80][0]["Color"] = "-4"
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="puzzle 3: Color: expected values from 0, got -4"):
        gridood.evaluate(model, test_data=path)


@pytest.mark.slow
def test_reports_take_its_runs_with_their_further_measures(trained):
    store = read_store(trained[2])
    assert (len(store.runs), store.unreadable) == (1, [])
    result = trained[1]
    fewer = dataclasses.replace(result, scores=[s for s in result.scores if "exact" not in s.split])
    headings, ours, control = score_rows([Curve("ours", (result,)), Curve("control", (fewer,))])
    assert (headings[-2], ours[-2][-1], control[-2]) == ("range/exact", "%", "")


@pytest.mark.slow
def test_each_further_score_is_what_its_name_says(trained):
    model, result, _ = trained
    split, indices = Split("range", 50), torch.arange(40)
    puzzles, rules = model.task.problems(split, indices), model.task.puzzles(split, indices).rules
    picked = puzzles.choices[indices, model.choose(puzzles.context, puzzles.choices)]
    expected = {
        "range/arithmetic": (picked == puzzles.answers)[rules == ARITHMETIC],
        "range/exact": (model.answer(puzzles.context) == puzzles.answers).all(1),
    }
    for name, right in expected.items():
        assert 0 < scores_of(result)[name, 50] == pytest.approx(right.double().mean().item())


@pytest.mark.slow
def test_a_perfect_reasoner_would_score_100_percent_with_every_kind_of_noise(trained, monkeypatch):
    model = trained[0]
    task = dataclasses.replace(model.task, test_confounders=10, peak_probability=0.51)
    answers = task.problems(FAR, INDICES).answers

    def perfect(self, network, context, operation, spread=None):
        frequencies = 0.3584 / 2 ** (torch.arange(60, dtype=torch.float64) / 2)
        angles = 2 * torch.pi * answers[..., None].double() * frequencies
        ruled = (torch.arange(13) < 3)[:, None, None]
        return (torch.stack((angles.cos(), angles.sin()), -1) * ruled).flatten(0, 1), frequencies

    monkeypatch.setattr(phase_vote.PhaseVoteReadout, "predict", perfect)
    monkeypatch.setattr(model, "task", task)
    assert evaluate(model, FAR, 12) == (1, {"arithmetic": 1, "exact": 1}, {})


@pytest.mark.slow
def test_a_puzzle_s_scores_depend_on_no_other_puzzle_and_on_no_order(trained):
    model = trained[0]
    near, far = (model.task.problems(split, INDICES) for split in (TRAIN, FAR))
    alone = model.scores(near.context, near.choices)
    both = [torch.cat((getattr(near, n), getattr(far, n))) for n in ("context", "choices")]
    torch.testing.assert_close(model.scores(*both)[:12], alone, rtol=0, atol=1e-4)
    turned = model.scores(near.context.flip(2), near.choices.flip(1, 2))
    torch.testing.assert_close(turned.flip(1), alone, rtol=0, atol=1e-4)


@pytest.mark.slow
def test_a_distribution_is_read_as_the_values_that_it_puts_its_weight_on(trained):
    model = trained[0]
    puzzles = model.task.problems(TRAIN, INDICES)
    context, choices = puzzles.context + 10, puzzles.choices + 10
    above, below = torch.eye(3)[2].expand(12, 29, 3, 3), torch.eye(3)[0].expand(12, 8, 3, 3)
    # The largest value decides the bands, so it stays where it is.
    context[:, 0], above = 70, above.clone()
    lower, above[:, 0] = context - (context < 70).long(), torch.eye(3)[1]
    moved = dataclasses.replace(
        puzzles, context=lower, choices=choices + 1, context_spread=above, choice_spread=below
    )
    expected = model.scores(context, choices)
    torch.testing.assert_close(model.scores_of(moved), expected, rtol=0, atol=1e-3)
    chosen = model.choose(lower, choices + 1, context_spread=above, choice_spread=below)
    assert torch.equal(chosen, expected.argmax(1))
    with pytest.raises(ValueError, match="choice_spread: expected three probabilities"):
        model.choose(context, choices, choice_spread=2 * below)
    with pytest.raises(ValueError, match=r"context_spread: expected shape \(12, 29, 3, 3\)"):
        model.choose(context, choices, context_spread=below)


@pytest.mark.slow
def test_its_insides_can_be_seen(trained, tmp_path):
    _, result, folder = trained
    table = gridood.predictions(folder, "range", 50)
    assert table["right"].mean() == pytest.approx(scores_of(result)["range", 50])
    assert main(["inspect", str(folder), "--out", str(tmp_path / "page.html")]) == 0
    assert "unit " in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_files_train_and_test_as_they_do_with_their_rules_taken_out(tmp_path, capsys):
    write = ["data", "raven", "--count", "30", "--out"]
    assert main([*write, str(tmp_path / "train.json"), "--region-size", "100"]) == 0
    noisy = ["--split", "range:1000", "--confounders", "2"]
    assert main([*write, str(tmp_path / "far.json"), *noisy]) == 0
    files = {"data": tmp_path / "train.json", "test_data": [tmp_path / "far.json"]}
    model, result = gridood.run(smoke(**files, peak_probability=0.51))
    assert result.config["region_size"] in (99, 100)
    assert {"far", "far/arithmetic", "far/exact"} < {score.split for score in result.scores}
    print_result(result)
    assert re.search(r"file far .*\n  arithmetic accuracy: .*\n  exact", capsys.readouterr().out)

    for path in (tmp_path / "train.json", tmp_path / "far.json"):
        puzzles = json.loads(path.read_text())
        path.write_text(json.dumps({i: {**p, "rules": [{}]} for i, p in puzzles.items()}))
    blind, again = gridood.run(smoke(**files, peak_probability=0.51))
    torch.testing.assert_close(blind.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert scores_of(again) == {
        s: v for s, v in scores_of(result).items() if s[0] != "far/arithmetic"
    }


def test_the_exact_read_out_trains_the_same_network_and_counts_only_exact_panels():
    (voter, voted), (exact, answered) = gridood.run(smoke()), gridood.run(smoke(readout="exact"))
    torch.testing.assert_close(exact.state_dict(), voter.state_dict(), rtol=0, atol=0)
    assert scores_of(answered)["range", 1000] == scores_of(voted)["range/exact", 1000]
    assert scores_of(answered)["range", 1000] < scores_of(voted)["range", 1000]


@pytest.mark.parametrize(
    "settings",
    [
        {"reasoner": "transformer"},
        {"reasoner": "mlp", "readout": "vote", "finer_bands": 1},
        {"method": "dropout", "voting": False, "gate_steps": None},
        {"method": "l1", "readout": "regression"},
    ],
    ids=str,
)
def test_it_goes_with_the_other_parts(settings):
    given = {**smoke(ranges="50").given, **settings}
    spec = gridood.spec(**{name: value for name, value in given.items() if value is not None})
    model, result = gridood.run(spec)
    assert 0 <= scores_of(result)["range", 50] <= 1
    puzzles = model.task.problems(FAR, INDICES)
    assert model.choose(puzzles.context, puzzles.choices).shape == (12,)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ranges": "10"}, "ranges: expected none, or up to 100 from 19"),
        ({"ranges": "50,,1"}, "ranges: expected a whole number"),
        ({"region_size": 10}, "region_size: expected at least 19"),
        ({"dimensions": 3}, "dimensions: expected 1 with task raven"),
        ({"choices": 7}, "choices: expected 8 with task raven"),
        ({"method": "none"}, "with voting True"),
        ({"readout": "choice", "peak_probability": 0.6}, "readout: expected phase-vote"),
        ({"readout": "coordinates", "rescale": True}, "code: expected raw with rescale"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(SpecError, match=message):
        gridood.spec("raven", **settings)


def test_writing_puzzles_names_the_ranges_and_the_flags_that_do_nothing(tmp_path, capsys):
    write = ["data", "raven", "--count", "1", "--out", str(tmp_path / "one.json")]
    assert main([*write, "--ranges", "50,100,1000", "--split", "range:77"]) == 2
    assert "range:50, range:100, range:1000, got" in capsys.readouterr().err
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        assert main([*write, "--test-confounders", "2", "--ranges", "77"]) == 0
    assert capsys.readouterr().err.count("has no effect on the train split") == 2


def test_the_settings_of_other_tasks_regions_are_not_ignored_in_silence():
    with pytest.raises(UnusedSettingWarning, match="shift has no effect"):
        gridood.run(smoke(shift="100"))
