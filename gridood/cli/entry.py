"""The `gridood` command: its subcommands, and how it ends when something is wrong."""

import signal
import sys
from collections.abc import Sequence

from gridood._runtime import interrupts, openmp

_FAILED, _WRONG_USAGE = 1, 2
_INTERRUPTED, _TERMINATED = 128 + signal.SIGINT, 128 + signal.SIGTERM


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with interrupts.raising_on_sigterm(), openmp.passive_waiting():
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except interrupts.Terminated:
        return _complain("terminated", _TERMINATED)
    except KeyboardInterrupt:
        return _complain("interrupted", _INTERRUPTED)


def _dispatch(arguments: list[str]) -> int:
    # torch is imported here, so that Ctrl-C is clean while it loads and it reads `passive_waiting`.
    try:
        import gridood.ops  # noqa: F401
    except ValueError as error:  # a GRIDOOD_* variable has a wrong value
        return _complain(str(error), _WRONG_USAGE)

    from gridood._runtime.devices import out_of_memory_hint
    from gridood.cli.doctor import Doctor
    from gridood.cli.parsing import UsageError, parse
    from gridood.cli.report import Report
    from gridood.cli.reproduce import Reproduce
    from gridood.cli.run import run_command
    from gridood.errors import RunError, SpecError
    from gridood.tasks.from_file import DataError

    try:
        commands = run_command(arguments) | Reproduce | Report | Doctor
        command = parse(commands, arguments or ["--help"], prog="gridood")
        with out_of_memory_hint("close other programs, or choose a smaller --budget"):
            command.execute(arguments[1:])
    except UsageError as error:
        return _complain(f"{error} (see --help)", _WRONG_USAGE)
    except SpecError as error:
        flag = error.field if error.field == "task" else "--" + error.field.replace("_", "-")
        return _complain(f"{flag}: {error.complaint}", _WRONG_USAGE)
    except (RunError, DataError, OSError, FloatingPointError) as error:
        return _complain(str(error), _FAILED)
    return 0


def _complain(message: str, status: int) -> int:
    print(f"gridood: {message}", file=sys.stderr)
    return status
