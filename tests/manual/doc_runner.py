"""Runs a page's code in this process and in the working folder, with its runs cut short."""

import contextlib
import importlib
import shlex
from pathlib import Path
from unittest import mock

from doc_blocks import PYTHONS, SHELLS, blocks_of, commands_of

from gridood.cli import main
from gridood.cli.spec_flags import parse_run, parse_settings, parse_with_settings
from gridood.runs.api import with_test_settings
from gridood.runs.spec import Spec, resolve
from gridood.sweeps import local

# The most that a run gets, whatever its budget or its flags say.
LENGTHS = {
    "steps": 2,
    "validate_every": 2,
    "gate_steps": 5,
    "train_problems": 1280,
    "validation_problems": 100,
    "test_problems": 100,
    "walk_visits": 0.1,
    "trials": 1,
    "test_items": 64,
}
# The most that a budget gives. A page's own values stay, since it may compare them.
WIDTHS = {"hidden_size": 32, "batch_size": 32, "encoder_size": 16, "mlp_size": 64, "patients": 2}
PROBLEMS_IN_A_FILE = 200


def run_page(text, name):
    """Returns the names that the page's Python blocks define."""
    names = {"__name__": __name__}
    for block in blocks_of(text):
        if block.marker == "file":
            Path(block.detail).write_text(block.code, "utf-8")
        elif block.language in PYTHONS:
            code = compile("\n" * (block.line - 1) + block.code, name, "exec")
            if block.marker != "not run":
                with short_runs():
                    exec(code, names)
        elif block.language in SHELLS and block.marker != "not run":
            for arguments, is_launched in commands_of(block.code):
                try:
                    try_command(arguments, block.marker == "run" and not is_launched)
                except Exception as error:
                    place = f"{name}:{block.line}: gridood {shlex.join(arguments)}"
                    raise AssertionError(f"{place}: {error}") from error
    return names


def try_command(arguments, should_run):
    command, *flags = arguments
    if {"-h", "--help", "--version"} & {*arguments}:
        with contextlib.suppress(SystemExit):
            succeed(arguments)
    elif command == "data":
        parse_with_settings(parser_of(command), flags)
        succeed([*arguments, "--count", str(PROBLEMS_IN_A_FILE)])
    elif should_run:
        if command == "run":
            check(command, flags)  # At its real size.
        with short_runs():
            succeed(arguments)
    else:
        check(command, flags)


def check(command, flags):
    """Parse a command and resolve its settings, but train nothing."""
    if command == "run":
        resolve(parse_run(parser_of(command), flags)[1]).warn_of_unused()
    elif command in ("sweep", "reproduce"):
        flags = [flag for flag in flags if flag != "--estimate"]
        with mock.patch("shutil.which", return_value="found"):  # Slurm's programs
            succeed([command, *flags, "--dry-run"])
    elif command == "evaluate":
        trained = resolve({"task": "analogy"})
        _, texts = parse_with_settings(parser_of(command), flags)
        with_test_settings(trained, parse_settings(texts, trained.settings))
    elif command == "inspect":
        with mock.patch("gridood.cli.inspect.inspect"):
            succeed([command, *flags])
    elif command == "doctor":
        succeed([command, *flags])
    else:
        parser_of(command).parse(flags)


def parser_of(command):
    return importlib.import_module(f"gridood.cli.{command}")._parser()


def succeed(arguments):
    status = main(arguments)
    assert status == 0, f"it ended with status {status}"


@contextlib.contextmanager
def short_runs():
    build, budget_values = Spec._build, Spec.budget_values.__func__
    with (
        mock.patch.object(Spec, "_build", lambda s, v, given: build(s, capped(v, LENGTHS), given)),
        mock.patch.object(
            Spec,
            "budget_values",
            classmethod(lambda kind, given: capped(budget_values(kind, given), LENGTHS | WIDTHS)),
        ),
        # Other tests start workers and draw the plots, which take far longer than these runs.
        mock.patch.object(local.Processes, "run", local.ThisProcess.run),
        mock.patch("matplotlib.figure.Figure.savefig"),
    ):
        yield


def capped(values, limits):
    small = {n: min(v, limits[n]) for n, v in values.items() if n in limits and type(v) is int}
    if "gate_learning_rate" in values:  # So few steps must be long ones, or no gate would shut.
        small["gate_learning_rate"] = 2.0
    return {**values, **small}
