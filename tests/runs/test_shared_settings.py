"""Settings whose names meet: in two parts, in a part and a trait, or in a part and its budgets."""

import pickle
import sys
from typing import ClassVar

import pytest

import gridood
from gridood import parts
from gridood.runs import registry
from gridood.runs.registry import load_plugins
from gridood.runs.spec import stored_spec
from gridood.tasks.analogy import Analogy
from gridood.tasks.regions import Regions

pytestmark = pytest.mark.usefixtures("registry_restored")


def test_a_default_is_not_lost_to_a_part_that_the_run_does_not_have():
    @gridood.register("method", "mine")
    class Mine(parts.Method):
        smoothing: float = 0.25
        encoder_size: int = 3
        hidden_size: int = 5

    spec = gridood.spec("analogy", budget="smoke", method="mine")
    assert spec.parts.method == Mine(0.25, 3, spec.parts.reasoner.hidden_size)
    assert stored_spec(spec.config) == spec != spec.replace(smoothing=10)


def test_gridoods_default_applies_to_a_setting_that_the_run_shares_with_its_part():
    @gridood.register("method", "mine")
    class Mine(parts.Method):
        forget_bias: float = 3.0
        fixed_band: bool = False

    method = gridood.spec("analogy", method="mine").parts.method
    assert method.forget_bias == gridood.spec("analogy").forget_bias
    assert method.fixed_band is False


def test_a_plugin_that_reuses_a_name_leaves_other_runs_readable():
    specs = gridood.spec("analogy"), gridood.spec("analogy", code="smoothed", method="none")

    @gridood.register("readout", "mine")
    class Mine(registry.find("readout", "choice")):
        smoothing: bool = True

    assert [stored_spec(spec.config) for spec in specs] == list(specs)
    with pytest.warns(gridood.UnusedSettingWarning, match="smoothing"):
        gridood.spec("analogy", smoothing=3.0)


def test_two_parts_never_run_with_two_values_of_one_setting():
    @gridood.register("method", "mine")
    class Method(parts.Method):
        level: float = 1.0

    @gridood.register("readout", "mine")
    class Readout(registry.find("readout", "choice")):
        level: float = 2.0

    with pytest.raises(gridood.SpecError, match="level: expected a value, as readout mine shares"):
        gridood.spec("analogy", method="mine", readout="mine")
    both = gridood.spec("analogy", method="mine", readout="mine", level=3).parts
    assert both.method.level == both.readout.level == 3


def test_none_is_a_value_of_its_own_and_the_order_of_keys_is_not():
    @gridood.register("method", "mine")
    class Mine(parts.Method):
        clip: float | None = 1.0
        weights: dict[str, int] | None = None

    spec = gridood.spec("analogy", method="mine")
    assert spec != spec.replace(clip=None)
    assert len({spec.replace(weights=w) for w in ({"a": 1, "b": 2}, {"b": 2, "a": 1})}) == 1


def test_a_setting_that_is_left_out_does_not_reach_the_task():
    @gridood.register("task", "far")
    class Far(parts.TaskPart):
        takes_test_regions = False

        def build(self):
            return Analogy(**self.task_arguments)

    with pytest.warns(gridood.UnusedSettingWarning):
        spec = gridood.spec("far", shift=10**6, foils="near")
    assert spec.parts.task.build().regions == Regions()


def test_a_setting_cannot_hide_a_trait():
    class Far(registry.find("task", "analogy")):
        reach: int = 10

    with pytest.raises(ValueError, match="rename its setting reach"):
        gridood.register("task", "far")(Far)


def test_a_misspelt_budget_or_setting_in_budgets_is_refused():
    class Mine(parts.Method):
        budgets: ClassVar = {"quik": {"steps": 5}}

    with pytest.raises(ValueError, match="not 'quik'"):
        gridood.register("method", "mine")(Mine)
    Mine.budgets = {"quick": {"stpes": 5}}
    gridood.register("method", "mine")(Mine)
    with pytest.raises(gridood.SpecError, match="did you mean steps"):
        gridood.spec("analogy", method="mine")


def test_a_worker_loads_the_plugin_that_replaced_a_part(tmp_path, monkeypatch):
    (plugin := tmp_path / "mine.py").write_text(
        "from gridood.parts import Method, register\n"
        "@register('method', 'none', replace=True)\n"
        "class Mine(Method):\n"
        "    level: int = 1\n"
    )
    own = registry.find("method", "none")
    load_plugins(plugin)
    sent = pickle.dumps(gridood.spec("analogy", method="none", level=2))
    monkeypatch.delitem(sys.modules, registry.find("method", "none").__module__)
    registry.parts_of("method")["none"] = own
    assert pickle.loads(sent).parts.method.level == 2
