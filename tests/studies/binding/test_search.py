import itertools
import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch

import gridood
from gridood.report.plans import runs_needed
from gridood.studies.binding.compared import SEARCHED, UNTUNED
from gridood.studies.binding.figures.paper import binding_plans
from gridood.studies.binding.model import BindingModel

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "scripts" / "tune-binding"))["search"].__globals__


@pytest.mark.parametrize("lowest", [(4, 4), (7, 1), (0, 8)])
def test_a_round_uses_every_try_once_and_keeps_the_best(script, lowest):
    tried = []

    def cost(values):
        tried.append((values["a"], values["b"]))
        return abs(values["a"] - lowest[0]) + abs(values["b"] - lowest[1])

    found = script["climb"](cost, {"a": 4, "b": 4}, dict.fromkeys("ab", range(9)), 16, 2)
    assert (found["a"], found["b"]) == lowest
    assert len(tried) == len(set(tried)) == 16


@pytest.mark.parametrize("rule", UNTUNED)
def test_each_rule_has_eight_settings_that_it_uses_and_every_rung_is_allowed(script, rule):
    ladders, start = script["LADDERS"][rule], gridood.spec("binding", rule=rule, **UNTUNED[rule])
    assert (len(ladders), start.unused) == (8, ())
    for name, ladder in ladders.items():
        assert UNTUNED[rule][name] in ladder
        for value in (ladder[0], ladder[-1]):
            start.replace(**{name: value}).check()


@pytest.mark.slow
def test_no_item_or_novel_object_of_a_figures_test_enters_the_cost(script):
    runs = runs_needed(binding_plans("quick").values())
    # The tests do not change with the number of patients.
    specs = {
        gridood.spec("binding", seed=run.seed, agent_locations=run.agent_locations, patients=1)
        for run in runs
    }
    drawn = [BindingModel(spec).splits() for spec in specs]
    tested = torch.cat([splits[test] for splits in drawn for test in ("familiar", "novel")])
    assert len(script["untested"](tested)) == 0
    novel = {agent for splits in drawn for agent in splits["novel"][:, 0].tolist()}
    splits = BindingModel(gridood.spec("binding", seed=next(script["seeds"]()))).splits()
    assert novel.isdisjoint(splits["novel"][:, 0].tolist())
    assert len(script["untested"](splits["validation"])) > 500


def test_a_search_resumes_and_keeps_the_untuned_settings_if_they_end_best(
    script, tmp_path, monkeypatch
):
    trained, (_, second) = [], itertools.islice(script["seeds"](), 2)

    def measure(spec):  # The rounds' seeds like a high rate, and the last ones do not.
        if len(trained) == 5 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise KeyboardInterrupt
        trained.append(spec)
        return {"cost": spec.learning_rate * (1 if spec.seed > second else -1)}

    monkeypatch.setitem(script, "measure", measure)
    with pytest.raises(KeyboardInterrupt):
        script["search"]("chl", tmp_path / "tries")
    found = script["search"]("chl", tmp_path / "tries")
    rates = [entry["settings"]["learning_rate"] for entry in found["finalists"]]
    assert rates == [0.1, 1.6, 1.6, 1.6, 1.6]
    assert found["chosen"].items() <= UNTUNED["chl"].items()
    assert len(trained) == len(set(trained)) == len((tmp_path / "tries").read_text().splitlines())


@pytest.mark.parametrize("rule", UNTUNED)
def test_the_recorded_tries_lead_to_the_settings_that_are_compared(
    script, rule, tmp_path, monkeypatch
):
    record = Path(shutil.copy(ROOT / f"results/binding-search/{rule}.jsonl", tmp_path))
    monkeypatch.setitem(script, "measure", lambda spec: pytest.fail(f"no record of {spec}"))
    found = script["search"](rule, record)
    assert found == json.loads((ROOT / f"results/binding-search/{rule}.json").read_text())
    assert found["chosen"] == SEARCHED[rule]
    assert len(record.read_text().splitlines()) == 48 + 18 + 5 * 2


@pytest.mark.parametrize("budget", ["quick", "paper"])
def test_figure_5_takes_nothing_from_the_unequally_tuned_presets(budget):
    for line in binding_plans(budget)["binding-5"].lines:
        (spec,) = line.candidates
        expected = UNTUNED[spec.rule] | ({} if "untuned" in line.label else SEARCHED[spec.rule])
        expected["batch_size"] = 32 if budget == "quick" else 1
        assert expected.items() <= spec.settings.items()
        preset = gridood.spec("binding", rule=spec.rule).identity
        assert preset.keys() - {"task", "rule"} <= expected.keys()
