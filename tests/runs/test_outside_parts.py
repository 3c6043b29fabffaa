import copy
import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import pytest
import torch
from torch import nn

import gridood
from gridood import parts
from gridood.runs import registry
from gridood.runs.folder import sweep_folder
from gridood.runs.registry import load_plugins
from gridood.tasks.analogy import Analogy

PLUGIN = Path(__file__).parents[2] / "examples/noise_plugin.py"
TINY = {"budget": "smoke", "region_size": 10, "steps": 2, "test_problems": 5, "hidden_size": 4}
pytestmark = pytest.mark.usefixtures("registry_restored")


def run(task="analogy", out=None, **settings):
    return gridood.run(gridood.spec(task, **{**TINY, **settings}), out, "cpu", progress=False)


def same_weights(model, other):
    return all(map(torch.equal, model.state_dict().values(), other.state_dict().values()))


def test_a_part_with_its_own_setting_runs_and_loads(tmp_path):
    load_plugins(PLUGIN)
    model, result = run(method="noise", noise_level=0.5, out=tmp_path)
    assert (result.config["noise_level"], result.plugins) == (0.5, {"method": str(PLUGIN)})
    assert gridood.load(tmp_path).network.attention.level == 0.5
    assert same_weights(gridood.load(tmp_path), model)
    assert not same_weights(run(method="noise", noise_level=0)[0], model)
    with pytest.raises(gridood.SpecError, match="noise_level: expected a value from 0"):
        run(method="noise", noise_level=-1)
    with pytest.warns(gridood.UnusedSettingWarning, match="noise_level"):
        gridood.spec("analogy", noise_level=1)


@pytest.mark.slow
def test_a_fresh_process_needs_the_plugin_or_an_entry_point(tmp_path):
    load_plugins(PLUGIN)
    run(method="noise", noise_level=0.5, out=tmp_path / "run")
    program = f"""
import gridood
try:
    print(gridood.load("run").network.attention.level)
except gridood.RunError as error:
    print(error)
    print(gridood.load("run", plugins={str(PLUGIN)!r}).network.attention.level)
"""
    paths = [tmp_path, PLUGIN.parent, Path(gridood.__path__[0]).parent]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}

    def output():
        command = [sys.executable, "-c", program]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    complaint, level = output().splitlines()
    assert "no method is registered as 'noise'" in complaint
    assert (f"--plugin {PLUGIN}" in complaint, "damaged" in complaint, level) == (
        True,
        False,
        "0.5",
    )
    (package := tmp_path / "noisy-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: noisy\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[gridood.parts]\nnoise = noise_plugin\n")
    assert output() == "0.5\n"


def test_loading_never_runs_the_plugin_that_a_result_names(tmp_path):
    run(method="none", out=tmp_path)
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    stored = json.loads((tmp_path / "result.json").read_text())
    stored["config"]["method"], stored["plugins"] = "trap", {"method": str(tmp_path / "trap.py")}
    (tmp_path / "result.json").write_text(json.dumps(stored))
    with pytest.raises(gridood.RunError, match=r"trap.py"):
        gridood.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_setting_that_is_added_later_renames_nothing(tmp_path):
    @gridood.register("method", "mine")
    class Mine(parts.Method):
        first: int = 1

    before = sweep_folder(tmp_path, gridood.spec("analogy", method="mine", first=2))

    @gridood.register("method", "mine")
    class Mine(parts.Method):  # noqa: F811
        first: int = 1
        second: tuple[float, ...] = (0.5, 1.0)

    assert sweep_folder(tmp_path, gridood.spec("analogy", method="mine", first=2)) == before
    changed = gridood.spec("analogy", method="mine", first=2, second=[3])
    assert (changed.parts.method.second, sweep_folder(tmp_path, changed) != before) == (
        (3.0,),
        True,
    )


def test_an_outside_band_rule_goes_with_the_exact_readout_and_not_with_learned_codes():
    @gridood.register("method", "last-band")
    class LastBand(parts.Method):
        def choose_bands(self, code, task, progress):
            return parts.BandChoice((len(code.frequencies) - 1,))

    assert run(method="last-band", readout="exact", regions=1)[1].bands == [8]
    with pytest.raises(gridood.SpecError, match="method: expected none or tcn"):
        run(method="last-band", code="one-hot-encoded")


def test_an_outside_task_gets_the_budgets_and_can_change_them(tmp_path):
    class Tagged(Analogy):
        operations = ("even", "odd")

        def problems(self, split, indices):
            return replace(super().problems(split, indices), operation=indices % 2)

    @gridood.register("task", "tagged")
    class TaggedPart(parts.TaskPart):
        budgets: ClassVar = {"paper": {"steps": 7}}

        def build(self):
            return Tagged(**self.task_arguments)

    assert [gridood.spec("tagged", budget=b).steps for b in ("smoke", "quick", "paper")] == [
        20,
        3000,
        7,
    ]
    assert gridood.spec("tagged", reasoner="transformer").layers == 2
    _, result = run("tagged", tmp_path, method="none", regions=1)
    assert [score.split for score in result.scores] == [
        "train",
        "validation",
        "translation",
        "scale",
    ]
    assert gridood.load(tmp_path).task.operations == ("even", "odd")


def test_a_task_that_drops_the_test_regions_does_not_ignore_them_silently():
    @gridood.register("task", "own")
    class Own(parts.TaskPart):
        def build(self):
            return Analogy(self.spec.seed)

    with pytest.raises(gridood.SpecError, match="task_arguments"):
        gridood.spec("own", shift=5000)
    Own.takes_test_regions = False
    with pytest.warns(gridood.UnusedSettingWarning, match="shift"):
        gridood.spec("own", shift=5000)


def test_an_outside_code_reasoner_and_readout_work_together(tmp_path):
    @gridood.register("code", "turned")
    class Turned(parts.CodePart):
        angle: float = 0.3

        def build(self, bands):
            return gridood.GridCode([0.1, 0.2], bands=bands, orientations=self.angle)

    class Sum(parts.Reasoner):
        def __init__(self, inputs, width):
            super().__init__()
            self.width, self.mix = width, nn.Linear(inputs, width)
            self.tied = self.mix

        def forward(self, context, choices):
            return self.mix(context.sum(2) + choices).tanh()

    @gridood.register("reasoner", "sum")
    class SumPart(parts.ReasonerPart):
        hidden_size: Annotated[int, parts.Field(ge=1)] = 128

        def build(self, width):
            return Sum(width, self.hidden_size)

    @gridood.register("readout", "plain")
    class Plain(parts.ReadoutPart):
        flavour: Literal["a", "b"] = "a"

        def build(self, network):
            return gridood.studies.relations.readouts.choice.ChoiceReadout(network.reasoner.width)

    settings = {"code": "turned", "angle": 1, "reasoner": "sum", "readout": "plain", "flavour": "b"}
    model, result = run(out=tmp_path, gate_steps=60, **settings)
    assert len(result.band_scores) == 2
    assert model.network.embedding.code.orientations.tolist() == pytest.approx([1])
    assert same_weights(gridood.load(tmp_path), model)


def test_an_outside_learning_rule_reads_its_own_setting(tmp_path):
    from gridood.studies.binding.rules.logistic import BackpropRule

    class Scaled(BackpropRule):
        def learn(self, network, trials, rate):
            return super().learn(network, trials, rate * self.spec.rate_factor)

    @gridood.register("rule", "scaled")
    class ScaledPart(parts.RulePart):
        rate_factor: float = 1.0

        def build(self):
            return Scaled(self.spec)

    small = {"budget": "smoke", "rule": "scaled", "agent_locations": 10, "test_items": 4}
    spec = gridood.spec("binding", **small, rate_factor=0)
    model, _ = gridood.run(spec, tmp_path, "cpu", progress=False)
    assert same_weights(gridood.load(tmp_path), type(model)(spec))
    assert same_weights(copy.deepcopy(model), model)


def test_a_wrong_registration_says_what_to_change():
    with pytest.raises(ValueError, match="kind: expected task or"):
        gridood.register("methods", "x")
    with pytest.raises(ValueError, match="name: expected letters"):
        gridood.register("method", "../x")
    with pytest.raises(TypeError, match=r"subclass of gridood.parts.Method"):
        gridood.register("method", "x")(parts.Attention)
    with pytest.raises(TypeError, match="code x must define build"):
        gridood.register("code", "x")(type("X", (parts.CodePart,), {}))
    with pytest.raises(ValueError, match=r"method dpp is already .* replace=True"):
        gridood.register("method", "dpp")(type("DPP", (parts.Method,), {}))

    @dataclass(frozen=True)
    class Clashing(parts.Method):
        device: str = "cpu"

    with pytest.raises(ValueError, match="rename its setting device"):
        gridood.register("method", "x")(Clashing)
    assert "x" not in registry.parts_of("method")


def test_a_plugin_that_fails_is_named_with_its_line(tmp_path):
    (path := tmp_path / "broken.py").write_text("\nundefined\n")
    with pytest.raises(gridood.RunError, match=r"broken.py failed at line 2: NameError"):
        load_plugins(path)
    with pytest.raises(gridood.SpecError, match="plugin: expected a Python file that exists"):
        load_plugins(tmp_path / "absent.py")
