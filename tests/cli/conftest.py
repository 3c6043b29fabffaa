import pytest

from gridood.cli import main
from gridood.runs import runner


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail before training, and returns its one line."""

    def line(*arguments):
        capsys.readouterr()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(runner, "execute", lambda *_, **__: pytest.fail("training began"))
            assert main(list(map(str, arguments))) != 0
        (message,) = capsys.readouterr().err.splitlines()
        return message

    return line
