import dataclasses
import errno
from pathlib import Path

import pytest
import torch

import gridood
from gridood.cli import main
from gridood.parts import TaskPart
from gridood.tasks import files
from gridood.tasks.analogy import Analogy
from gridood.tasks.problems import TRAIN, VALIDATION, Split


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def data(words):
    return main(["data", *words.split()])


@pytest.mark.parametrize("name", ["own.csv", "own.NPZ"])
@pytest.mark.parametrize(
    ("task", "settings", "words", "split"),
    [
        ("analogy", {"dimensions": 8, "seed": 3}, "train", TRAIN),
        ("analogy", {"shift": "1e9", "choices": 3}, "translation:9", Split("translation", 9)),
        ("arithmetic", {"dimensions": 1, "region_size": 50}, "validation", VALIDATION),
        ("rotation", {"foils": "near"}, "radius:2", Split("radius/near", 2)),
    ],
)
def test_the_file_holds_the_tasks_problems(task, settings, words, split, name, monkeypatch):
    monkeypatch.setattr(files, "problems_at_once", lambda *_: 7)
    flags = " ".join(f"--{key} {value}" for key, value in settings.items())
    assert data(f"{task} {flags} --split {words} --count 20 --out {name}") == 0
    built = gridood.spec(task, **settings).parts.task.build()
    wanted = files.StoredProblems.of(built.problems(split, torch.arange(20)))
    assert files.digest(built.read_file(Path(name))) == files.digest(wanted)


def test_without_choices_a_row_ends_with_its_answer():
    assert data("analogy --no-choices --count 3 --out own.csv") == 0
    header, *rows = Path("own.csv").read_text().splitlines()
    assert header == "a_x,a_y,b_x,b_y,c_x,c_y,d_x,d_y"
    a, b, c, d = torch.tensor([[*map(int, row.split(","))] for row in rows]).split(2, dim=1)
    assert (len(rows), d.tolist()) == (3, (c + b - a).tolist())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("analogy", "Missing from gridood data: --out FILE"),
        ("binding --out own.csv", "task: expected analogy or arithmetic"),
        ("analogy --out own.xlsx", "--out: expected a name that ends in .npz or .csv"),
        ("analogy --out none/own.csv", "there is no folder none"),
        ("analogy --out own.csv --count 0", "--count: expected at least 1"),
        ("analogy --out own.csv --count 1e9", "at most 10,000,000 problems"),
        ("analogy --out own.csv --split scale:10", "scale:1 to scale:9, got 'scale:10'"),
        ("analogy --out own.csv --steps 5", "--steps: not among the flags"),
        ("analogy --out own.csv --choices 3 --no-choices", "cannot go with --no-choices"),
        ("rotation --out own.csv --dimensions 3", "--dimensions: expected 2"),
    ],
)
def test_a_wrong_command_writes_nothing(words, message, capsys):
    assert data(words) != 0
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_a_test_setting_on_the_training_split_gets_a_warning(capsys):
    assert data("analogy --out own.csv --count 1 --shift 500") == 0
    assert "--shift has no effect on the train split" in capsys.readouterr().err


def test_a_file_is_replaced_only_on_request_and_only_by_a_whole_one(capsys, monkeypatch):
    def fill_the_disk(path, *_):
        path.write_text("a_x")
        raise OSError(errno.ENOSPC, "No space left on device")

    (own := Path("own.csv")).write_text("mine")
    assert data("analogy --count 1 --out own.csv") == 2
    with monkeypatch.context() as patch:
        patch.setattr(files, "write_file", fill_the_disk)
        assert data("analogy --count 1 --out own.csv --overwrite") == 1
    assert "cannot write own.csv: No space left" in capsys.readouterr().err
    assert (list(Path().iterdir()), own.read_text()) == ([own], "mine")
    assert data("analogy --count 1 --out own.csv --overwrite") == 0
    assert len(files.read_file(own, 3)) == 1


@pytest.mark.usefixtures("registry_restored")
def test_a_task_may_have_settings_and_a_format_of_its_own(capsys):
    class Listed(Analogy):
        file_suffixes = (".json",)

        def write_file(self, path, split, count, with_choices, progress):
            path.write_text(str([self.seed, count, with_choices]))

    @gridood.register("task", "listed")
    @dataclasses.dataclass(frozen=True)
    class ListedPart(TaskPart):
        offset: int = 0

        def build(self):
            return Listed(**self.task_arguments | {"seed": self.offset})

    assert data("listed --offset 4 --count 2 --out own.json") == 0
    assert Path("own.json").read_text() == "[4, 2, True]"
    with pytest.raises(SystemExit):
        data("listed --help")
    shown = capsys.readouterr().out
    assert "--offset" in shown
    assert "--steps" not in shown
