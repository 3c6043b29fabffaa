"""How flags, config files and plugins become a spec, and the help that describes them."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gridood
from gridood.cli import main
from gridood.cli.spec_flags import parse_run, run_parser
from gridood.runs.spec import resolve

RELEASED = json.loads((Path(__file__).parents[1] / "stored/0.1.0/flags.json").read_text())
TINY = "--budget smoke --region-size 10 --steps 2 --test-problems 5 --regions 1 --device cpu"
PLUGIN = '''
from dataclasses import dataclass
import gridood
from gridood.parts import Attention, Method

@gridood.register("method", "odd")
@dataclass(frozen=True)
class Odd(Method):
    """Keeps 100%(prog)s of {cells} [bold]as they are[/] \\N{SNOWMAN}"""

    odd_share: float = 0.5
    """50% of {0} [/red]"""
    odd_sizes: tuple[int, ...] = (1, 2)
    odd_switch: bool = True

    def build(self, cells):
        return Attention(cells.width)
'''


def spec_of(line):
    return resolve(parse_run(run_parser("run", ""), line.split())[1])


def help_of(capsys, line):
    with pytest.raises(SystemExit, match="0"):
        main([*line.split(), "--help"])
    return capsys.readouterr().out


def entry(text, flag):
    (found,) = re.findall(rf"^  {flag}\b.*(?:\n {{20,}}.*)*", text, re.MULTILINE)
    return " ".join(found.split())


@pytest.fixture
def plugin(tmp_path, registry_restored):
    (tmp_path / "odd.py").write_text(PLUGIN)
    return "--plugin odd.py"


@pytest.mark.parametrize(
    "line",
    [
        "analogy --steps 1000 --hidden-size 8 --no-standardize --shift=-5,1000000",
        "--steps 1e3 --hidden_size 8 --no_standardize analogy --shift -5,1e6",
        "--shift -5e0,1e6 --steps=7 --steps=1000 --hidden_size=8 --no-standardize -- analogy",
    ],
)
def test_every_spelling_gives_the_same_spec(line):
    settings = {"steps": 1000, "hidden_size": 8, "standardize": False, "shift": (-5, 10**6)}
    assert spec_of(line) == gridood.spec("analogy", **settings)


def test_a_value_may_be_spelt_like_a_task_and_a_shared_flag_has_its_own_studys_range():
    assert spec_of("--data binding analogy").data == "binding"
    assert spec_of("--learning-rate 500 binding").learning_rate == 500
    with pytest.raises(gridood.SpecError, match="learning_rate"):
        spec_of("--learning-rate 500 analogy")


@pytest.mark.parametrize("command", ["run analogy", "run binding"])
def test_help_has_each_released_flag_once_and_with_words(capsys, command):
    text = help_of(capsys, command)
    for flag in set(RELEASED[command]) - {"--help", "--no-standardize"}:
        assert len(entry(text, f"{flag}(?!-)").split()) > 3


def test_help_groups_flags_by_part_with_ranges_and_the_chosen_defaults(capsys):
    text = help_of(capsys, "run --budget smoke --reasoner transformer")
    assert text.index("\nreasoner:") < text.index("  --layers") < text.index("\nmethod:")
    assert entry(text, "--layers") == (
        "--layers INT The number of layers. For reasoner transformer. (from 1 to 64; default: 2)"
    )
    assert entry(text, "--reasoner").endswith(
        "{lstm,transformer,mlp,linear} (default: transformer)"
    )
    assert "An LSTM of one layer." in text
    assert entry(help_of(capsys, "run --budget paper"), "--hidden-size").endswith("default: 512)")
    assert "--foils" in help_of(capsys, "evaluate")


@pytest.mark.parametrize(
    ("task", "kind", "part", "name"),
    [
        ("analogy", "reasoner", "transformer", "layers"),
        ("analogy", "reasoner", "transformer", "mlp_size"),
        ("rotation", "readout", "vote", "finer_bands"),
        ("raven", "readout", "exact", "shared_bands"),
    ],
)
def test_help_gives_a_flag_the_default_that_its_part_would_get(capsys, task, kind, part, name):
    value = gridood.spec(task, **{kind: part}).settings[name]
    found = entry(help_of(capsys, f"run {task}"), "--" + name.replace("_", "-"))
    assert found.endswith(f"default: {'on' if value is True else value})")


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("analogy", ["ranges 60", "confounders 2"]),
        ("arithmetic", ["spread 1000"]),
        ("rotation", ["dimensions 3", "shift 500", "spread 1000", "no-voting"]),
        ("raven", ["dimensions 2", "choices 7", "warp log", "shift 500", "orientations 1"]),
        ("raven", ["regions 2", "foils near", "smoothing 2 --code smoothed --method none"]),
    ],
)
def test_help_leaves_out_the_flags_that_a_task_cannot_use(capsys, task, flags):
    text = help_of(capsys, f"run {task}")
    assert entry(text, "--steps")
    for words in flags:
        name = words.split()[0].removeprefix("no-")
        assert not re.search(rf"^  --{name}[ ,]", text, re.MULTILINE)
        with contextlib.suppress(gridood.SpecError):
            assert name in spec_of(f"{task} --{words}").unused


def test_a_plugins_settings_are_flags_and_its_words_stay_text(capsys, plugin):
    text = " ".join(help_of(capsys, f"run {plugin}").split())
    assert "Keeps 100%(prog)s of {cells} [bold]as they are[/]" in text
    assert "--odd-share FLOAT 50% of {0} [/red] For method odd. (default: 0.5)" in text
    spec = spec_of(f"--odd-sizes 3,4 --no-odd-switch analogy --method odd {plugin}")
    assert (spec.parts.method.odd_sizes, spec.odd_switch) == ((3, 4), False)


def test_a_plugins_run_names_the_plugin_that_it_needs(tmp_path, refusal, request):
    (tmp_path / "odd.py").write_text(PLUGIN)
    request.getfixturevalue("registry_restored")
    assert main(f"run analogy {TINY} --plugin odd.py --method odd --out a".split()) == 0
    del gridood.runs.registry.parts_of("method")["odd"]
    assert f"--plugin {tmp_path / 'odd.py'}" in refusal("evaluate", "a")
    (tmp_path / "again.py").write_text(PLUGIN)
    assert main(["evaluate", "a", "--plugin", "again.py"]) == 0


@pytest.mark.parametrize("encoding", ["ascii", "latin-1", "cp1252"])
def test_help_errors_progress_and_tables_suit_any_encoding(plugin, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    with contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
        with pytest.raises(SystemExit, match="0"):
            main(f"run {plugin} --help".split())
        assert main(["run", "analogy", "--shift", "λ"]) == 2
        assert main(f"run analogy {TINY} --method none --out λ".split()) == 0
    stream.seek(0)
    text = stream.read()
    assert all(words in text for words in ("\\u2603", "got '\\u03bb'", "region K", "In \\u03bb: "))


@pytest.mark.slow
def test_the_first_help_needs_no_torch_and_a_command_imports_no_other():
    program = """
import contextlib, sys
from gridood.cli import main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert "torch" not in sys.modules
assert main(["doctor"]) == 0
assert not {"gridood.cli.run", "gridood.studies", "matplotlib", "pydantic"} & set(sys.modules)
"""
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(gridood.__path__[0])}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def test_flags_override_a_toml_file_which_may_name_the_task(tmp_path):
    text = 'task = "rotation"\r\nbudget = "smoke"\r\n[training]\r\nsteps = 1e3\r\nbatch-size = 4'
    (tmp_path / "a.toml").write_text(text, encoding="utf-8-sig")
    expected = gridood.spec("rotation", budget="smoke", steps=1000, batch_size=4)
    assert spec_of("--config a.toml") == expected
    assert spec_of("analogy --steps 9 --config a.toml") == expected.replace(task="analogy", steps=9)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("stepz = 3", "did you mean steps?"),
        ("steps = ", "a.toml is not a TOML file"),
        ("steps = 'many'", "--steps: expected int"),
        ("budget = [1]", "--budget: expected smoke"),
        ("method = [1]", "--method: expected dpp"),
        ("steps = 1\n[more]\nsteps = 2", "sets steps twice"),
    ],
)
def test_a_wrong_config_file_gets_one_line(tmp_path, refusal, text, named):
    (tmp_path / "a.toml").write_text(text)
    assert named in refusal("run", "analogy", "--config", "a.toml")


def test_a_result_repeats_its_run_and_a_budget_or_part_on_top_brings_its_defaults(capsys):
    assert main(f"run analogy {TINY} --method none --seed 3 --out a".split()) == 0
    assert main(["run", "--config", "a/result.json", "--out", "a"]) == 0
    printed = capsys.readouterr()
    assert ("already holds this run" in printed.out, "warning" in printed.err) == (True, False)
    same_flags = f"analogy {TINY.removesuffix('--device cpu')} --method none --seed 3"
    for more in ("--steps 5", "--budget paper", "--reasoner transformer", "--reasoner linear"):
        assert spec_of(f"--config a {more}") == spec_of(f"{same_flags} {more}")
    assert gridood.spec(config="a", budget="paper").hidden_size == 512
