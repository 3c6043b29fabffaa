"""Every public name, parameter, flag and budget of release 0.1.0."""

import dataclasses
import importlib
import inspect
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import gridood
from gridood.cli import main

RELEASE = Path(__file__).parent / "0.1.0"
NAMES, FLAGS, BUDGETS = (
    json.loads((RELEASE / f"{title}.json").read_text()) for title in ("names", "flags", "budgets")
)


def takes_the_same_calls(function, released):
    """Later parameters must be optional, and the released ones must keep their places."""
    found = list(inspect.signature(function).parameters.values())
    by_name, places = {p.name: p for p in found}, iter(found)
    for mark, name, optional in re.findall(r"([*+]*)(\w+)(=?)", released):
        if "*" in mark:
            kind = "VAR_POSITIONAL" if mark == "*" else "VAR_KEYWORD"
            name = next((p.name for p in found if p.kind.name == kind), None)
        new = by_name.pop(name, None)
        if new is None or (optional and new.default is new.empty):
            return False
        if not mark and (new is not next(places) or new.kind is new.KEYWORD_ONLY):
            return False
    return all(p.default is not p.empty or "VAR" in p.kind.name for p in by_name.values())


def test_the_comparison_of_parameters_can_fail():
    assert takes_the_same_calls(lambda a, b=0, c=0, *, d: 0, "a b= +d")
    for changed in (lambda b, a=0: 0, lambda a, b: 0, lambda a, *, b=0: 0, lambda a, b=0, *, c: 0):
        assert not takes_the_same_calls(changed, "a b=")


@pytest.mark.parametrize("path", NAMES)
def test_every_name_is_there_with_its_parameters(path):
    module, broken = importlib.import_module(path), []
    for name, released in NAMES[path].items():
        owner, _, member = name.partition(".")
        value = getattr(module, owner, None)
        if member in getattr(value, "__dataclass_fields__", ()):
            continue
        if not (hasattr(value, member) if member else hasattr(module, owner)):
            broken.append(f"{name} is gone")
        elif released is not None and not released.startswith("from "):
            value = getattr(value, member) if member else value
            if not takes_the_same_calls(value, released):
                broken.append(f"{name} took ({released}), and takes {inspect.signature(value)}")
    assert not broken


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_there(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    assert set(FLAGS[command]) <= set(re.findall(r"--[a-z0-9-]+", capsys.readouterr().out))


def test_every_budget_has_its_values():
    from gridood.binding import BindingSpec
    from gridood.experiments.binding_budgets import binding_spec
    from gridood.experiments.budgets import SPECS, budget_spec
    from gridood.training.spec import RunSpec

    for kind in (RunSpec, BindingSpec):
        assert dataclasses.asdict(kind()) == BUDGETS["defaults"][kind.__name__]
    specs = []
    for changes in BUDGETS["changes"]:
        if changes["task"] == "binding":
            values = BUDGETS["defaults"]["BindingSpec"] | changes
            specs.append(binding_spec(values["budget"], values["rule"]))
        else:
            values = BUDGETS["defaults"]["RunSpec"] | changes
            specs.append(budget_spec(*map(values.get, ("task", "budget", "reasoner", "method"))))
        assert dataclasses.asdict(specs[-1]) == values
    assert tuple(specs[:36]) == SPECS


def test_a_moved_class_is_the_same_class_and_old_pickles_find_it():
    from gridood.models.model import Model

    assert Model is gridood.nn.model.Model
    assert pickle.loads(b"cgridood.models.model\nModel\n.") is Model
    assert inspect.isfunction(importlib.import_module("gridood.binding.run").run)
    assert inspect.isfunction(gridood.binding.run)
    assert pickle.loads(pickle.dumps(gridood.results)) is gridood.results
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("gridood.training.nothing")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("gridood.training.loop.evaluate", "gridood.studies.relations.loop.evaluate"),
        ("gridood.ranks.count", "gridood._runtime.ranks.world_size"),
    ],
)
def test_a_patch_at_an_old_path_takes_effect_and_is_undone(old, new):
    path, _, name = new.rpartition(".")
    home = importlib.import_module(path)
    before = getattr(home, name)
    with mock.patch(old) as patched:
        assert getattr(home, name) is patched
    assert getattr(home, name) is before
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(old, print)
        assert getattr(home, name) is print
    assert getattr(home, name) is before


def python(program, folder):
    subprocess.run([sys.executable, "-W", "error", "-c", program], cwd=folder, check=True)


def test_old_paths_are_light_and_win_over_stale_folders(tmp_path):
    (tmp_path / "training/__pycache__").mkdir(parents=True)
    program = """
import sys, gridood
gridood.__path__.insert(0, ".")
from gridood.training.spec import RunSpec, SpecError
from gridood.experiments.claims import Claim
assert RunSpec(steps=5).steps == 5 and "torch" not in sys.modules
"""
    python(program, tmp_path)


@pytest.mark.slow
def test_the_current_names_never_load_the_old_ones(tmp_path):
    program = """
import pkgutil, sys, warnings, gridood
warnings.simplefilter("default")
for module in pkgutil.walk_packages(gridood.__path__, "gridood.", print):
    if "_compat" not in module.name and module.name.split(".")[-1][:2] not in ("__", "_C"):
        __import__(module.name)
gridood.evaluate(gridood.run(gridood.spec("analogy", budget="smoke", gate_steps=1, steps=1))[0])
assert not [name for name in sys.modules if name.startswith("gridood._compat.")]
"""
    python(program, tmp_path)
