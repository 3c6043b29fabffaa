"""Programs that were written against release 0.1.0."""

import dataclasses
import json
import pickle
import re
import warnings
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch
from gridood.binding import BindingSpec
from gridood.binding import run as run_binding
from gridood.binding.rules import RULES
from gridood.commands.parsing import UsageError, parse
from gridood.commands.run import Run, default_folder
from gridood.experiments import kinds
from gridood.experiments.binding_budgets import binding_spec
from gridood.experiments.budgets import budget_spec
from gridood.experiments.catalogue import all_plans
from gridood.experiments.findings import find_curves
from gridood.experiments.plans import runs_needed
from gridood.experiments.store import read_store
from gridood.models.attention import Attention
from gridood.results import read_result
from gridood.training.bands import all_bands, dpp_band
from gridood.training.parts import CODES, METHODS, READOUTS, REASONERS, TASKS, Method
from gridood.training.run import run
from gridood.training.spec import RunSpec, SpecError

import gridood
from gridood.cli import main
from gridood.runs.registry import parts_of

HERE = Path(__file__).parent
TABLES = {"task": TASKS, "code": CODES, "method": METHODS, "reasoner": REASONERS}
TABLES |= {"readout": READOUTS, "rule": RULES}


@pytest.fixture(autouse=True)
def _leave_the_tables_as_they_were(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = {kind: dict(parts_of(kind)) for kind in TABLES}
    yield
    for kind, parts in before.items():
        parts_of(kind).clear()
        parts_of(kind).update(parts)


def stored_spec(name):
    return kinds.stored_spec(read_result(HERE / "0.1.0/finished" / name))


def same_weights(model, other):
    pairs = zip(model.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def test_the_released_examples_run():
    names, found = {}, []
    page = (HERE / "examples-0.1.0.md").read_text(encoding="utf-8")
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
        found.append(" ".join(names["result"].config[part] for part in ("method", "code", "task")))
    assert found == ["tcn grid analogy", "noise grid analogy", "dpp turned analogy", "dpp grid far"]


@pytest.mark.parametrize("name", ["ignored-settings", "backprop"])
def test_the_old_run_records_every_field_and_agrees_with_the_new(name):
    spec = stored_spec(name)
    model, result = kinds.run(spec, "cpu")
    assert result.config == dataclasses.asdict(spec)
    assert same_weights(model, gridood.run(spec, device="cpu", progress=False)[0])
    assert pickle.loads(pickle.dumps(spec)) == spec
    assert pickle.loads(pickle.dumps(spec.to_spec())) == spec.to_spec()


def test_divergence_raises_on_grid_codes_and_is_a_result_in_binding():
    class Broken(Attention):
        def forward(self, context, choices):
            return context * torch.nan, choices

    METHODS["broken"] = Method(all_bands, lambda _, cells: Broken(cells.width))
    with pytest.raises(FloatingPointError, match="diverged by step 3"):
        run(replace(stored_spec("dpp"), method="broken"))

    class Lost(RULES["backprop"]):
        def first_weights(self, noise):
            return noise * torch.nan

    RULES["lost"] = Lost
    spec = replace(stored_spec("backprop"), rule="lost")
    model, result = run_binding(spec)
    assert result.diverged_step is not None
    assert model.spec is spec


def test_a_field_of_a_subclass_reaches_the_entries():
    @dataclasses.dataclass(frozen=True)
    class Noisy(RunSpec):
        noise: float = 0.0

    seen = []
    METHODS["mine"] = Method(all_bands, lambda s, cells: seen.append(s) or Attention(cells.width))
    spec = Noisy(**dataclasses.asdict(stored_spec("dpp")) | {"method": "mine", "noise": 0.5})
    assert run(spec)[1].config["noise"] == 0.5
    assert seen == [spec]


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("task", "one-hot"),
        ("code", "one-hot"),
        ("code", "fixed-band-exact"),
        ("method", "greedy-cells"),
        ("reasoner", "transformer"),
        ("readout", "tcn-regression"),
    ],
)
def test_an_entry_that_wraps_the_one_it_replaces_gives_the_same_weights(kind, name):
    spec = stored_spec(name)
    table, key = TABLES[kind], getattr(spec, kind)
    entry, (expected, _) = table[key], run(spec, "cpu")
    table[key] = replace(entry) if kind == "method" else lambda *given: entry(*given)
    assert parts_of(kind)[key].reads_any_setting
    assert same_weights(run(spec, "cpu")[0], expected)


def test_an_entry_works_on_the_command_line_and_in_load_and_may_read_any_setting(capsys):
    seen = set()
    METHODS["mine"] = Method(
        dpp_band, lambda s, cells: seen.add(s.layers) or Attention(cells.width)
    )
    flags = json.loads((HERE / "0.1.0/commands.json").read_text())["dpp"].split()
    assert main(["run", *flags, "--method", "mine", "--layers", "3", "--out", "run"]) == 0
    assert "no effect" not in capsys.readouterr().err
    assert gridood.load("run").result.config["layers"] == 3
    assert seen == {3}
    del METHODS["mine"]
    with pytest.raises(gridood.RunError, match=r"gridood\.register\('method', 'mine'\)"):
        gridood.load("run")


@pytest.mark.parametrize("kind", TABLES)
def test_patching_a_table_restores_its_parts(kind):
    table, before = TABLES[kind], dict(parts_of(kind))
    with mock.patch.dict(table, other=next(iter(table.values()))):
        assert "other" in parts_of(kind)
    assert parts_of(kind) == before
    assert "binding" not in table


def test_the_budget_of_a_released_spec_is_a_label_and_says_so():
    for make in (lambda: RunSpec(budget="paper"), lambda: replace(RunSpec(), budget="paper")):
        with pytest.warns(UserWarning, match=r"only a label: steps is 3000.*gridood\.spec"):
            assert make().steps == 3000
    with pytest.warns(UserWarning, match="only a label"):
        BindingSpec(budget="smoke")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        replace(budget_spec("analogy", "paper"), steps=3000, reasoner="transformer")
        replace(binding_spec("paper"), batch_size=32)
        RunSpec(steps=5)


@pytest.mark.parametrize("wrong", [{"steps": 1.0}, {"layers": 0}, {"fixed_band": 9}, {"code": "x"}])
def test_a_wrong_field_is_named_even_if_unused(wrong):
    with pytest.raises(SpecError, match=f"^{next(iter(wrong))}: expected"):
        run(RunSpec(**wrong))


def test_the_released_command_and_store_find_a_run_by_its_released_spec():
    flags = ["analogy", "--budget", "smoke", "--method", "none", "--region-size", "1e1"]
    parse(Run, flags).execute(flags)
    spec = replace(budget_spec("analogy", "smoke", method="none"), region_size=10)
    store = read_store(Path("runs"))
    assert list(store.runs) == [spec]
    assert store.folders[replace(spec, layers=1)] == default_folder(spec)
    with pytest.raises(UsageError, match="--stops"):
        parse(Run, ["analogy", "--stops", "1"])


def test_the_released_plans_find_the_kept_results():
    runs, plan = read_store(HERE.parents[1] / "results").runs, all_plans("quick")["3"]
    needed = runs_needed([plan])
    assert {type(spec) for spec in needed} == {RunSpec}
    assert set(needed) <= set(runs)
    assert [curve.finished for curve in find_curves(plan, runs)] == [3] * len(plan.lines)
