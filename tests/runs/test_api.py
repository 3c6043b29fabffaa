import subprocess
import sys

import pytest
import torch

import gridood

TINY = {"budget": "smoke", "region_size": 10, "steps": 4, "validate_every": 2, "regions": 2}
TINY |= {"test_problems": 30, "hidden_size": 4}
SPEC = gridood.spec("analogy", **TINY, method="dropout")
BINDING = gridood.spec("binding", budget="smoke", agent_locations=10, test_items=4)


def run(spec=SPEC, out=None, **options):
    return gridood.run(spec, out, "cpu", **{"progress": False, **options})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return folder, *run(out=str(folder))


def test_without_a_folder_nothing_is_written_and_progress_is_shown(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, result = gridood.run(SPEC)
    assert "train 4/4" in capsys.readouterr().err
    assert (list(tmp_path.iterdir()), model.training, model.result) == ([], False, result)


@pytest.mark.parametrize("spec", [SPEC, BINDING], ids=["relations", "binding"])
def test_a_saved_run_is_loaded_and_not_trained_again(tmp_path, spec):
    steps = []
    model, result = run(spec, tmp_path, callback=lambda step, *_: steps.append(step))
    assert steps == [validation.step for validation in result.history] != []
    again, same = run(spec, tmp_path, callback=lambda *_: pytest.fail("it trained"))
    assert same == result
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert gridood.spec(config=tmp_path / "result.json") == spec
    with pytest.raises(gridood.RunError, match=r"another run \(with seed 0\).*overwrite=True"):
        run(spec.replace(seed=1), tmp_path)


@pytest.mark.slow
def test_a_callback_gets_the_numbers_and_cannot_disturb_the_run(saved):
    calls = []

    def callback(step, numbers, model):
        calls.append((step, dict(numbers), model.training))
        torch.rand(3)

    model, result = run(callback=callback)
    expected = [(v.step, {"loss": v.loss, "validation": v.value}, False) for v in result.history]
    assert calls == expected
    torch.testing.assert_close(model.state_dict(), saved[1].state_dict(), rtol=0, atol=0)


def test_evaluating_gives_what_a_run_with_those_tests_would(saved, tmp_path):
    folder, model, first = saved
    tests = {"shift": 1e9, "foils": "near"}
    expected = run(SPEC.replace(**tests))[1]
    for source in (model, folder, gridood.load(folder)):
        found = gridood.evaluate(source, **tests)
        assert (found.scores, found.config) == (expected.scores, expected.config)
    assert gridood.evaluate(model).scores == first.scores != expected.scores
    gridood.evaluate(folder, out=tmp_path, **tests)
    assert gridood.load(tmp_path).result.scores == expected.scores


def test_evaluate_refuses_settings_of_training_and_keeps_the_run(saved):
    folder, _, first = saved
    with pytest.raises(gridood.SpecError, match=r"only settings of the tests .* got 'steps'"):
        gridood.evaluate(folder, steps=5)
    with pytest.raises(gridood.RunError, match="another run"):
        gridood.evaluate(folder, out=folder, shift=5000)
    with pytest.raises(gridood.RunError, match=r"a model from gridood.run"):
        gridood.evaluate(torch.nn.Linear(1, 1))
    assert gridood.load(folder).result == first


def test_a_result_prints_as_a_short_table_and_gives_a_frame_and_a_plot(saved):
    result = saved[2]
    title, _, *rows, note = (line.split() for line in str(result).splitlines())
    assert title[:3] == ["analogy:", "method", "dropout,"]
    assert [row[0] for row in rows] == ["train", "validation", "translation", "scale", "scale"]
    assert [row[-1] for row in rows[-2:]] == [f"{score.value:.2%}" for score in result.scores[-2:]]
    assert note[:2] == ["Note:", "under-trained:"]
    frame = result.to_frame()
    assert frame.columns.tolist() == ["split", "k", "metric", "value"]
    assert frame.value.tolist() == [score.value for score in result.scores]
    assert [axes.get_xlabel() for axes in result.plot().axes].count("test region K") == 2


def test_a_model_too_large_for_the_device_is_refused_before_anything_is_written(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("gridood.studies.relations.spec.memory_of", lambda _: 10**9)
    large = SPEC.replace(hidden_size=4096)
    with pytest.raises(gridood.SpecError, match=r"1 GB on cpu, not 2 GB \(hidden_size 4096\)"):
        run(large, tmp_path / "run")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_submodules_are_reachable_after_importing_the_package():
    program = "import gridood as g; g.dpp.fit_gates, g.nn.ties, g.tasks.analogy, g.runs.results"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_evaluating_into_the_runs_own_folder_replaces_nothing(saved):
    folder, _, result = saved
    before = (folder / "result.json").read_bytes()
    assert gridood.evaluate(folder, out=folder).scores == result.scores
    changed = gridood.load(folder)
    for weight in changed.parameters():
        torch.nn.init.zeros_(weight)
    with pytest.raises(gridood.RunError, match="holds this run with other scores"):
        gridood.evaluate(changed, out=folder)
    assert (folder / "result.json").read_bytes() == before


def test_a_run_whose_file_is_elsewhere_says_where_to_go():
    spec = SPEC.replace(data="gone.npz", data_sha256="0" * 64)
    with pytest.raises(ValueError, match="folder where the run was started"):
        run(spec)


def test_an_unused_setting_from_replace_is_named_when_the_run_starts():
    with pytest.warns(gridood.UnusedSettingWarning, match="fixed_band has no effect") as caught:
        run(SPEC.replace(fixed_band=3))
    assert [warning.filename for warning in caught] == [__file__]
