"""What the commands write loses nothing, stays text, and may be piped."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gridood
from gridood.cli import main
from gridood.tasks import files
from gridood.tasks.arithmetic import Arithmetic
from gridood.tasks.problems import TRAIN


@pytest.mark.parametrize(
    ("command", "work"),
    [
        ("select rows.npy -k {} --out out.txt --device cpu", "gridood.cli.select._select"),
        ("data analogy --count {} --out out.txt", "gridood.tasks.files.sample"),
    ],
)
def test_of_two_commands_with_one_out_the_later_is_refused(command, work, monkeypatch, capsys):
    np.save("rows.npy", np.eye(4))
    module, _, name = work.rpartition(".")
    usual, written = getattr(__import__(module, fromlist=[name]), name), []

    def overtaken(*arguments, **options):
        monkeypatch.setattr(work, usual)
        assert main(command.format(2).split()) == 0
        written.append(Path("out.txt").read_text())
        return usual(*arguments, **options)

    monkeypatch.setattr(work, overtaken)
    assert main(command.format(3).split()) == 1
    assert "out.txt was made meanwhile" in capsys.readouterr().err
    assert [Path("out.txt").read_text()] == written
    assert sorted(os.listdir()) == ["out.txt", "rows.npy"]


def test_an_operations_name_is_no_formula_and_is_read_back():
    class Named(Arithmetic):
        operations = ("-a+b", "=b")

    Named(0).write_file(path := Path("a.csv"), TRAIN, 2, False, lambda *_: None)
    assert [row.split(",")[-1] for row in path.read_text().split()[1:]] == ["'-a+b", "'=b"]
    assert files.read_file(path, 2, Named.operations).operation.tolist() == [0, 1]


def test_a_name_cannot_steer_the_terminal(capsys):
    assert main(["data", "analogy", "--count", "1", "--out", "a\x1b[2J\n.csv"]) == 0
    assert main(["report", "b\x1b[2J"]) == 1
    printed = capsys.readouterr()
    assert printed.out.endswith("to a\\x1b[2J\\n.csv\n")
    assert "b\\x1b[2J is not a folder" in printed.err


@pytest.mark.slow
@pytest.mark.parametrize("command", ["--help", "reproduce 3 --dry-run"])
def test_a_reader_that_leaves_early_gets_no_complaint(command):
    reader, writer = os.pipe()
    os.close(reader)
    environment = os.environ | {"PYTHONPATH": str(Path(gridood.__path__[0]).parent)}
    words = [sys.executable, "-m", "gridood", *command.split()]
    ended = subprocess.run(words, stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert (ended.stderr, ended.returncode in (0, 141)) == (b"", True)
