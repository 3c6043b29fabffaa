import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest

import gridood
from gridood import SpecError, UnusedSettingWarning
from gridood.report.entries import command_of
from gridood.runs.folder import default_folder, sweep_folder
from gridood.runs.settings import settings_of
from gridood.runs.spec import spec_type_of, stored_spec


def test_a_budget_and_a_part_bring_their_defaults_and_a_setting_wins():
    assert gridood.spec("analogy", budget="paper").steps == 127_600
    spec = gridood.spec("analogy", reasoner="transformer", steps=40)
    assert (spec.reasoner, spec.layers, spec.batch_size, spec.steps) == ("transformer", 2, 128, 40)


def test_replacing_a_part_is_the_same_as_its_flag():
    changed = gridood.spec("analogy", steps=40).replace(reasoner="transformer")
    assert changed.settings == gridood.spec("analogy", steps=40, reasoner="transformer").settings


@pytest.mark.parametrize(
    ("task", "parts", "idle"),
    [
        ("analogy", {}, {"fixed_band": 3}),
        ("analogy", {}, {"layers": 6}),
        ("analogy", {}, {"penalty_weight": 2}),
        ("analogy", {}, {"finer_bands": 1}),
        ("analogy", {"method": "none"}, {"gate_steps": 1}),
        ("analogy", {"method": "greedy"}, {"gate_learning_rate": 1}),
        ("analogy", {"method": "fixed-band", "readout": "regression"}, {"gate_steps": 1}),
        ("analogy", {"reasoner": "mlp"}, {"input_gain": 1}),
        ("analogy", {"reasoner": "linear"}, {"hidden_size": 8}),
        ("analogy", {"reasoner": "linear"}, {"ladder": "fit"}),
        ("analogy", {"code": "sinusoid"}, {"phase_count": 4}),
        ("analogy", {"code": "one-hot", "method": "none"}, {"smoothing": 2}),
        ("analogy", {"shift": 500, "scale": 2}, {"space_size": 10**6}),
        ("binding", {}, {"weight_decay": 0.1}),
        ("binding", {}, {"cycles": 3}),
        ("binding", {}, {"fixed_inhibition": 1}),
        ("binding", {"rule": "chl"}, {"hebbian_share": 0.5}),
        ("binding", {"rule": "backprop"}, {"step_size": 0.5}),
    ],
)
def test_an_unused_setting_is_named_and_is_no_part_of_the_run(task, parts, idle):
    (name,), plain = idle, gridood.spec(task, **parts)
    with pytest.warns(UnusedSettingWarning, match=name) as caught:
        spec = gridood.spec(task, **parts, **idle)
    assert [warning.filename for warning in caught] == [__file__]
    assert (spec, hash(spec), spec.config) == (plain, hash(plain), plain.config)
    assert name not in spec.settings
    assert default_folder(spec) == default_folder(plain)


@pytest.mark.parametrize(
    ("parts", "setting"),
    [
        ({"method": "none", "readout": "regression"}, {"gate_steps": 1}),
        ({"reasoner": "linear", "foils": "lattice"}, {"ladder": "bicanski-burgess"}),
        ({"method": "tcn", "reasoner": "transformer"}, {"hidden_size": 8}),
    ],
)
def test_a_setting_that_any_part_uses_makes_another_run(parts, setting):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert gridood.spec("analogy", **parts, **setting) != gridood.spec("analogy", **parts)


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("shift", ["1e9", "1000000000", 10**9, 1e9, [10**9, 10**9], " 1e9, 1_000_000_000"]),
        (
            "foils",
            ["all", "relation,lattice, near,uniform", ("uniform", "near", "lattice", "relation")],
        ),
        ("steps", [1000, 1e3, np.int64(1000)]),
        ("learning_rate", [1, 1.0, np.float32(1)]),
        ("data", ["p.npz", "./p.npz", Path("p.npz").absolute()]),
    ],
)
def test_every_spelling_of_a_value_is_one_run(name, spellings):
    specs = {gridood.spec("analogy", **{name: value}) for value in spellings}
    assert len(specs) == 1
    assert gridood.spec("analogy") not in specs


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 0}, "steps: expected a value from 1 to 2147483647, got 0"),
        ({"steps": 2.5}, "steps: expected int"),
        ({"steps": True}, "steps: expected int"),
        ({"standardize": "no"}, "standardize: expected bool"),
        ({"learning_rate": float("nan")}, "learning_rate: expected a value above 0"),
        ({"layers": 0}, "layers: expected a value from 1"),
        ({"stpes": 3}, r"did you mean steps\?\), got 'stpes'"),
        ({"hebbian_share": 0.1}, "only settings that task analogy has"),
        ({"method": "dp"}, "method: expected dpp or "),
        ({"method": ["dpp"]}, "method: expected dpp or "),
        ({"budget": "slow"}, "budget: expected smoke or quick or paper"),
        (
            {"reasoner": "transformer", "hidden_size": 4096, "layers": 64, "heads": 64}
            | {"head_size": 512, "mlp_size": 16384},
            r"at most 2\^33 weights, not 4.3e\+10 \(hidden_size 4096, layers 64",
        ),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(SpecError, match=message):
        gridood.spec("analogy", **settings)


def test_a_spec_cannot_be_changed_in_place():
    with pytest.raises(AttributeError, match=r"spec.replace\(steps"):
        gridood.spec("analogy").steps = 5


@pytest.mark.parametrize("task", ["arithmetic", "binding"])
def test_a_spec_survives_storing_pickling_and_printing(task):
    spec = gridood.spec(task, budget="smoke", seed=4, batch_size=5)
    for copy in (stored_spec(spec.config), pickle.loads(pickle.dumps(spec)), eval(repr(spec))):
        assert copy.settings == spec.settings


def test_a_setting_that_is_newer_than_format_1_is_spelt_out_only_if_it_was_changed():
    plain, changed = gridood.spec("analogy"), gridood.spec("analogy", forget_bias=1)
    for spell in (repr, command_of):
        assert "forget" not in spell(plain)
        assert "forget" in spell(changed)


@pytest.mark.parametrize("task", ["analogy", "binding"])
def test_a_setting_has_one_default_which_is_what_format_1_means_by_a_missing_key(task):
    kind = spec_type_of(task)
    defaults = kind.declared_defaults()
    assert {name: defaults[name] for name in kind.format_1} == kind.format_1
    declared = [s for *_, owner in kind.owners() for s in settings_of(owner).values()]
    assert [s.name for s in declared if s.encode(s.default) != defaults[s.name]] == []


def test_a_setting_of_a_part_that_the_run_lacks_reads_as_its_default():
    spec = gridood.spec("analogy")
    assert (spec.layers, spec.encoder_gain) == (6, 1)
    with pytest.raises(AttributeError, match="no setting 'hebbian_share'"):
        _ = spec.hebbian_share


def test_folder_names_never_change():
    spec = gridood.spec("analogy", budget="smoke", shift="1e9")
    assert default_folder(gridood.spec("analogy")) == Path("runs/analogy-dpp-quick-seed0")
    assert sweep_folder(Path("x"), spec) == Path("x/runs/analogy-lstm-dpp-smoke-seed0-577e06b0")


def test_a_toml_file_gives_settings_and_arguments_win(tmp_path):
    path = tmp_path / "run.toml"
    text = (
        'task = "analogy"\r\nsteps = 1e3\r\n[testing]\r\nshift = [500, -3000]\r\ntest-problems = 5'
    )
    path.write_bytes(text.encode("utf-8-sig"))
    expected = gridood.spec("analogy", steps=1000, shift="500,-3000", test_problems=9)
    assert gridood.spec(config=path, test_problems=9) == expected
