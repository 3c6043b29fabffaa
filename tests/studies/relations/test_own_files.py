"""Runs on users' files: the fitted region, the test regions, floats and test files."""

import csv
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import gridood
from gridood.cli import main
from gridood.errors import DataError, RunError, SpecError, UnusedSettingWarning
from gridood.parts import StoredProblems, TaskPart
from gridood.report.entries import command_of
from gridood.runs.results import read_result
from gridood.studies.relations.own_data.loading import with_data
from gridood.studies.relations.own_data.notes import describe_files
from gridood.studies.relations.presenter import guess_mse, regions_inside
from gridood.studies.relations.tasks import split_names
from gridood.tasks.analogy import Analogy
from gridood.tasks.arithmetic import Arithmetic
from gridood.tasks.problems import TRAIN, VALIDATION, Split
from gridood.tasks.rotation import Rotation

TINY = {"budget": "smoke", "steps": 2, "hidden_size": 4, "phase_count": 9, "gate_steps": 5}
TINY |= {"regions": 2, "batch_size": 8, "kernel_locations": 400}
FLAGS = [word for name, value in TINY.items() for word in (f"--{name}", str(value))]
MADE = Analogy(9).problems(TRAIN, torch.arange(300))
POINTS = torch.cat((MADE.context, MADE.answers[:, None]), dim=1).numpy()  # (300, 4, 2)
PLACES = {
    "near 50,000": POINTS + 50_000,
    "negative": POINTS * 3 - 700,
    "unit square": POINTS / 99,
    "metres": POINTS / 99 - 0.5,
    "far floats": POINTS / 99 + 1e8,
    "unlike axes": POINTS * [10, 1] + [0, -4000],
    "constant axis": POINTS * [1, 0] + [0, 7],
}


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, points):
    header = ",".join(f"{t}_{axis + 1}" for t in "abcd" for axis in range(points.shape[-1]))
    np.savetxt(name, points.reshape(len(points), -1), "%.17g", ",", header=header, comments="")
    return name


def save_choices(name, problems, shift=0):
    if problems.operation is None:
        arrays = {"ABC": problems.context + shift, "D_choices": problems.choices + shift}
        np.savez(name, **arrays, D_correct=problems.correct)
    else:
        arrays = {
            "AB": problems.context,
            "C_choices": problems.choices,
            "C_correct": problems.correct,
        }
        np.savez(name, **arrays, one_hot=np.eye(2)[problems.operation])
    return name


def read(task="analogy", **settings):
    return with_data(gridood.spec(task, budget="smoke", **settings))


def notes(task="analogy", **settings):
    return "\n".join(describe_files(*read(task, **settings)).get("notes", []))


def run(**settings):
    spec = gridood.spec("analogy", budget="smoke", **settings)
    tiny = {name: value for name, value in TINY.items() if name in spec.settings}
    return gridood.run(spec.replace(**tiny), progress=False)


@pytest.mark.parametrize("place", PLACES)
def test_the_region_and_the_ladder_fit_the_file_and_the_tests_lie_clear_of_it(place):
    points = PLACES[place]
    spec, task = read(data=save("own.csv", points), foils="uniform,near")
    locations = torch.cat(list(task.training_locations(torch.device("cpu"))))
    low, high = points.min((0, 1)), points.max((0, 1))
    side = (high - low).max()
    assert locations.amin(0).tolist() == pytest.approx(low, abs=side / 90)
    assert locations.amax(0).tolist() == pytest.approx(high, abs=side / 90)
    # The paper's finest band has this many cycles across the paper's region.
    finest = spec.parts.code.build(None).frequencies.max().item()
    assert finest * side == pytest.approx(4.48, rel=0.03)
    assert len(task.test_splits) == 2 * (9 + 8)
    for split in task.test_splits:
        problems = task.problems(split, torch.arange(60))
        a, b, c = problems.context.unbind(1)
        torch.testing.assert_close(problems.answers, c + b - a, rtol=0, atol=1e-6)
        for tested in (problems.context.numpy(), problems.answers.numpy()):
            assert not ((tested >= low) & (tested <= high)).all(-1).any()


@pytest.mark.parametrize("code", ["grid", "place", "raw", "fourier", "learned"])
def test_a_code_sees_a_file_alike_wherever_it_lies_and_whatever_its_unit(code, monkeypatch):
    monkeypatch.setattr("gridood.codes.learned._ASCENT_STEPS", 2)
    spreads = []
    for points in (POINTS, POINTS / 99 + 1e8):
        model, _ = run(data=save("own.csv", points), code=code, method="none")
        spreads.append(model.network.embedding(torch.tensor(points)).std((0, 1)).mean().item())
    assert spreads[1] == pytest.approx(spreads[0], rel=0.2)


def test_a_given_region_or_ladder_that_does_not_match_is_named():
    for place, size in (("near 50,000", 20), ("unit square", 100), ("negative", 1000)):
        with pytest.warns(UnusedSettingWarning, match=f"region_size {size} does not match own.csv"):
            read(data=save("own.csv", PLACES[place]), region_size=size)
    assert read(data=save("own.csv", PLACES["near 50,000"]), region_size=100)[0].ladder == "paper"
    assert "--ladder fit" in notes(data=save("own.csv", PLACES["metres"]), ladder="paper")
    assert "axis 2 spans only" in notes(data=save("own.csv", POINTS * [1, 0.001]))
    assert "outliers" in notes(data=save("own.csv", np.concatenate((POINTS, POINTS[:1] + 10**6))))


def test_a_file_of_the_papers_region_is_the_run_that_it_was():
    spec, task = read(data=save_choices("own.npz", MADE))
    assert spec.identity.keys() <= spec.format_1.keys()
    assert (spec.region_size, spec.ladder) == (100, "paper")
    assert describe_files(spec, task) == {}


def test_a_run_that_was_stored_unfitted_says_which_tests_overlap():
    spec, _ = read(data=save_choices("own.npz", MADE, shift=100))
    old = type(spec).stored({name: spec.config[name] for name in spec.format_1})
    found = describe_files(*with_data(old))["notes"]
    assert "outside this run's training region" in found[0]
    assert found[1:] == ["scale 1 overlaps the training data, so it is no test outside them"]


def test_a_small_shift_of_generated_problems_is_said_to_overlap():
    assert notes(shift=180, regions=9).startswith("translation 1 to 4 overlaps the training data")
    assert notes(shift="20,200", regions=2) == notes() == ""


def test_a_shift_that_stays_in_the_data_is_left_out_or_refused():
    save("own.csv", POINTS * 10)
    _, task = read(data="own.csv", shift="0,1800", scale=-3)
    assert [s.k for s in task.test_splits if s.name == "translation"] == [5, 6, 7, 8, 9]
    assert task.problems(Split("scale", 1), torch.arange(60)).choices.max() < 0
    assert "translation 1 to 4 was left out, as it overlaps" in notes(data="own.csv", shift=1800)
    with pytest.raises(SpecError, match=r"shift: .* overlaps the training data"):
        read(data="own.csv", shift=500)
    assert "past the range" in notes(data=save("own.csv", POINTS * 10**7))


@pytest.mark.parametrize("kind", [Arithmetic, Rotation])
def test_generated_tests_are_placed_past_the_file(kind):
    split = Split("addition", 3) if kind is Arithmetic else TRAIN
    made = kind(0, 40).problems(split, torch.arange(200))
    _, task = read(kind.__name__.lower(), data=save_choices("own.npz", made))
    assert {s.name for s in task.test_splits} == {"addition" if kind is Arithmetic else "radius"}
    for split in task.test_splits:
        problems = task.problems(split, torch.arange(50))
        assert problems.choices.min() > made.choices.max()
        assert not task.kind.doubts(problems).get(split.kind)


@pytest.mark.parametrize(
    ("relation", "kinds", "words"),
    [
        (lambda a, b, c: c + (b - a)[:, ::-1], {"translation", "scale"}, None),
        (lambda a, b, c: c + b - a + 20, {"translation"}, "fixed offset"),
        (lambda a, b, c: a + b + c, set(), "depend on where a problem lies"),
        (lambda a, b, c: (a * b + c) % 100, {"translation", "scale"}, "could not be confirmed"),
    ],
)
def test_held_out_problems_are_moved_only_in_ways_that_keep_them_true(relation, kinds, words):
    answers = relation(*POINTS[:, :3].swapaxes(0, 1))
    save("own.csv", np.concatenate((POINTS[:, :3], answers[:, None]), axis=1))
    assert {split.name for split in read(data="own.csv")[1].test_splits} == kinds
    found = notes(data="own.csv")
    assert words in found if words else "relation" not in found


def test_a_sorted_file_is_shuffled_or_named():
    order = MADE.context[:, 0, 0].argsort()
    assert "seems to be sorted" in notes(data=save_choices("own.npz", MADE.take(order)))
    _, task = read(data=save("own.csv", POINTS[order]))
    held_out = task.problems(VALIDATION, torch.arange(60)).context[:, 0, 0]
    assert held_out.double().mean() == pytest.approx(50, abs=10)
    twice = MADE.take(torch.arange(300) % 150)
    assert "100% of the validation problems repeat" in notes(data=save_choices("own.npz", twice))


def test_dimensions_and_choices_follow_the_files_and_a_clash_is_named():
    save("solid.csv", np.concatenate((POINTS, POINTS[::-1, :, :1]), axis=2))
    spec, _ = read(data="solid.csv", shift="900,0,0", choices=3)
    assert (spec.dimensions, spec.choices) == (3, 3)
    assert read(test_data="solid.csv")[0].dimensions == 3
    line = save("line.csv", POINTS[..., :1] * 50)
    assert read(data=line, dimensions=1, choices=150)[0].choices == 150
    with pytest.raises(SpecError, match="2 for rotation, got 3"):
        read("rotation", data="solid.csv")
    with pytest.raises(DataError, match=r"solid\.csv has 3 dimensions, but the run was given 2"):
        read(data="solid.csv", dimensions=2)
    with pytest.raises(DataError, match=r"solid\.csv has 3 dimensions, but flat\.csv has 2"):
        read(data=save("flat.csv", POINTS), test_data=["solid.csv"])


@pytest.mark.parametrize("readout", ["choice", "vote", "regression", "coordinates"])
def test_floats_go_through_training_and_choose(readout):
    model, result = run(data=save("own.csv", PLACES["metres"]), readout=readout)
    held_out = model.task.problems(VALIDATION, torch.arange(60))
    chosen = model.choose(held_out.context.tolist(), held_out.choices.numpy())
    assert chosen.dtype == torch.int64
    assert len(chosen.unique()) > 3
    if readout != "regression":
        assert (chosen == held_out.correct).double().mean() == result.by_split()["validation"][
            0
        ].value


def test_a_loaded_model_is_exact_on_floats_far_away_without_its_file():
    save("own.csv", PLACES["far floats"])
    parts = "--code raw --method none --reasoner linear --readout coordinates --steps 1"
    command = f"run analogy --budget smoke --data own.csv {parts} --learning-rate 1e-12 --out run"
    assert main(command.split()) == 0
    Path("own.csv").unlink()
    model, points = gridood.load("run"), PLACES["far floats"] + 10
    choices = points[:, 3:] + np.array([[1e-3, 0], [0, 0], [0, -1e-3]])
    assert model.choose(points[:, :3], choices).tolist() == [1] * 300
    assert model.answer(points[:, :3]).numpy() == pytest.approx(points[:, 3], abs=1e-4, rel=0)


@pytest.mark.parametrize("part", [{"readout": "exact"}, {"code": "one-hot", "method": "none"}])
def test_what_cannot_take_floats_refuses_them(part):
    part = {"region_size": 5, **part}
    for flag in ("data", "test_data"):
        with pytest.raises(DataError, match=r"own\.csv has floats, but .* only whole numbers"):
            read(**{flag: save("own.csv", PLACES["unit square"])}, **part)
    model = gridood.spec("analogy", hidden_size=4, **part).build_model([0]).eval()
    assert model.choose(np.ones((1, 3, 2)), np.ones((1, 1, 2))).tolist() == [0]
    with pytest.raises(ValueError, match=r"choices: .* only whole numbers, got 0\.5"):
        model.choose(np.ones((1, 3, 2)), np.ones((1, 1, 2)) / 2)


@pytest.mark.slow
def test_each_test_file_is_a_split_that_is_scored_whole(capsys):
    four = Analogy(3, choices=4).problems(VALIDATION, torch.arange(250))
    save_choices("far, $away$.npz", four, shift=10**6)
    save("train.csv", np.concatenate((POINTS[:10], POINTS[:30] + 500)))
    files = ["--test-data", "far, $away$.npz", "train.csv"]
    command = ["run", "analogy", *FLAGS, "--seed", "9", *files, "--out", "run"]
    assert main(command) == 0
    printed, model = capsys.readouterr().out, gridood.load("run")
    right = model.choose(four.context + 10**6, four.choices + 10**6) == four.correct
    assert model.result.by_split()["far, $away$"][0].value == right.double().mean()
    assert model.result.details["test_files"]["far, $away$"]["inside"] == 0
    for shown in (printed, repr(model.result)):
        assert "far, $away$: it has 4 choices, so chance is 25%" in shown
        assert "train.csv: 25% of its problems overlap the training region" in shown
        assert "train.csv: 25% of its problems repeat a training problem" in shown
    bars = model.result.plot().axes[-1]
    assert [label.get_text() for label in bars.get_xticklabels()] == ["far, $away$", "train.csv"]
    assert [bool(bar.get_hatch()) for bar in bars.patches] == [False, True]

    assert main(["run", "--config", "run", "--out", "run"]) == 0
    assert "already holds this run" in capsys.readouterr().out
    save("train.csv", POINTS + 500)
    assert main(command) == 1
    assert "holds another run (with test_data_sha256" in capsys.readouterr().err
    with pytest.raises(DataError, match=r"train\.csv no longer holds"):
        gridood.evaluate(model)
    again = gridood.evaluate(model, test_data=Path("train.csv"), out="again")
    assert list(again.details["test_files"]) == ["train.csv"]
    assert "notes" not in again.details
    save("train.csv", POINTS + 600)
    with pytest.raises(RunError, match="holds another run"):
        gridood.evaluate(model, test_data="train.csv", out="again")


@pytest.mark.parametrize("fate", ["not at", "no longer holds"])
def test_test_files_are_scored_without_the_training_file(fate, capsys):
    model, _ = run(data=save("own.csv", POINTS))
    files = [save("far.csv", POINTS + 500), save("same.csv", POINTS)]
    whole = gridood.evaluate(model, test_data=files, lesion=0.5)
    Path("own.csv").unlink() if fate == "not at" else save("own.csv", POINTS + 1)

    alone = gridood.evaluate(model, test_data=files, lesion=0.5)
    assert alone.scores == whole.scores[-2:]
    assert alone.details["test_files"]["same"] == whole.details["test_files"]["same"] | {
        "repeated": None
    }
    assert fate in alone.details["notes"][0]
    assert alone.plot().axes[-1].get_title() == "test files"
    for asked in ({}, {"test_data": files, "shift": 1e6}, {"test_data": files, "out": "again"}):
        with pytest.raises(DataError, match=f"{fate}.*{''.join(list(asked)[1:])}"):
            gridood.evaluate(model, **asked)
    assert not Path("again").exists()


def test_a_report_reads_the_scores_by_the_files_region():
    spec, _ = read(data=save("own.csv", PLACES["near 50,000"]), code="place", readout="regression")
    plain = gridood.spec("analogy", code="place", readout="regression")
    assert [("scale", 1) in regions_inside(each) for each in (plain, spec)] == [True, False]
    assert guess_mse(spec) == pytest.approx(guess_mse(plain), rel=0.1)


def test_a_bad_test_file_stops_the_run_before_it_starts(capsys):
    assert main(["run", "analogy", *FLAGS, "--test-data", "none.csv", "--out", "run"]) == 1
    assert "cannot read none.csv" in capsys.readouterr().err
    assert not Path("run").exists()
    with pytest.raises(SpecError, match="each file once"):
        gridood.spec("analogy", test_data=["a.csv", "./a.csv"])


@pytest.mark.slow
def test_a_sweep_reports_its_test_files_and_its_commands_give_the_same_runs(capsys):
    save("own.csv", PLACES["metres"])
    Path("run.toml").write_text(f"test-data = {json.dumps([save('a, b.csv', POINTS / 99)])}")
    found = gridood.sweep(
        "analogy", {"data": ["own.csv"]}, config="run.toml", out="s", dry_run=True, **TINY
    )
    ((spec, folder),) = found.folders.items()
    assert main([*shlex.split(command_of(spec))[1:], "--out", str(folder)]) == 0
    assert (
        main(
            [
                "sweep",
                "analogy",
                *FLAGS,
                "--config",
                "run.toml",
                "--vary",
                "data=own.csv",
                "--out",
                "s",
            ]
        )
        == 0
    )
    assert "1 run(s), 0 to do" in capsys.readouterr().out
    rows = list(csv.DictReader(Path("s/results.csv").read_text().splitlines()))
    assert [float(r["value"]) for r in rows if r["split"] == "a, b"] == [
        read_result(folder).scores[-1].value
    ]
    assert "overlap the training region" in next(Path("s").glob("*.html")).read_text()
    assert with_data(gridood.spec(config=folder))[0] == spec


def test_names_of_splits_never_clash():
    paths = ["x/Scale.csv", "a/t.csv", "b/t.csv", "u.csv", "u.npz", "p/q/v", "r/q/v", "w\udce9.csv"]
    names = ["Scale.csv", "a:t.csv", "b:t.csv", "u.csv", "u.npz", "v:6", "v:7", "w\\udce9"]
    assert split_names(paths, {"scale"}) == names


def test_a_task_reads_its_own_format_and_may_keep_its_region(registry_restored):
    class FromJson(Analogy):
        kinds = test_splits = ()

        def read_file(self, path):
            points = torch.tensor(json.loads(path.read_text()))
            return StoredProblems(points[:, :3], points[:, 3])

    @gridood.register("task", "json")
    @dataclass(frozen=True)
    class Json(TaskPart):
        fits_region = takes_test_regions = False

        def build(self):
            return FromJson(**self.task_arguments)

    Path("own.json").write_text(json.dumps((POINTS // 10).tolist()))
    spec, task = read("json", data="own.json", test_data="own.json")
    assert (spec.region_size, spec.ladder, task.fitted) == (100, "paper", None)
    assert task.test_splits == (Split("own"),)
    assert (
        task.problems(Split("own"), torch.arange(300)).answers.tolist()
        == (POINTS[:, 3] // 10).tolist()
    )
    assert "inside" not in describe_files(spec, task)["test_files"]["own"]
