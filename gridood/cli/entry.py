"""The `gridood` command: its subcommands, and how it ends when something is wrong."""

import contextlib
import gc
import importlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence

from gridood._runtime import openmp, signals
from gridood._runtime.text import flag_of
from gridood._version import __version__
from gridood.cli import output
from gridood.cli.parsing import UsageError
from gridood.errors import DataError, RunError, SpecError

_FAILED, _WRONG_USAGE = 1, 2
_INTERRUPTED, _TERMINATED = 128 + signal.SIGINT, 128 + signal.SIGTERM
_READER_LEFT = 128 + signal.SIGPIPE

# Each is a module of this package with a `main(arguments)`, imported only when it is used.
COMMANDS = {
    "run": "Train on a task, test far outside its training region, and save the run.",
    "evaluate": "Test a saved model again, on other regions or files, or with damaged cells.",
    "inspect": "Write a page that shows a run's bands, gates, cells, hidden units and errors.",
    "sweep": "Run every combination of some settings, and compare them in a report.",
    "reproduce": "Reproduce the papers' figures, and check their claims against the results.",
    "report": "Write a report again from the results that are stored in a folder.",
    "data": "Write a sample of a task's problems as a CSV or an .npz file.",
    "coreset": "Pick rows that represent files of embeddings, to label or to train on.",
    "select": "Pick rows of embeddings that are unlike each other, as for reranking.",
    "doctor": "Say which backend each op will use on each kind of device, and why.",
}


def main(argv: Sequence[str] | None = None) -> int:
    output.escape_what_cannot_be_encoded()
    with output.plain_warnings():
        try:
            with signals.raising_on_sigterm(), openmp.passive_waiting():
                if argv is not None:
                    return _dispatch(list(argv))
                with _rare_collections(), _flushed():
                    return _dispatch(sys.argv[1:])
        except BrokenPipeError:  # as under `| head`, which is no fault to report
            return _READER_LEFT
        except signals.Terminated:
            return _fail("terminated", _TERMINATED)
        except KeyboardInterrupt:
            return _fail("interrupted", _INTERRUPTED)


@contextlib.contextmanager
def _flushed() -> Iterator[None]:
    """Or else Python would flush as it exits, and complain if the reader of a pipe has left."""
    try:
        yield
    finally:
        try:
            print(end="", flush=True)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Importing torch makes a million lasting objects, and each full collection visits them all."""
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.freeze()  # So would those that Python makes as it exits.


def _dispatch(arguments: list[str]) -> int:
    command, *rest = arguments or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"gridood {__version__}" if command == "--version" else _help())
        sys.exit(0)
    if command not in COMMANDS:
        expected = f"expected {' or '.join(COMMANDS)}, got {command!r}"
        return _fail(f"command: {expected} (see --help)", _WRONG_USAGE)

    # torch is imported here, so that Ctrl-C is clean while it loads and it reads `passive_waiting`.
    try:
        import gridood.ops  # noqa: F401
    except ValueError as error:  # a GRIDOOD_* variable has a wrong value
        return _fail(str(error), _WRONG_USAGE)

    from gridood._runtime.devices import out_of_memory_hint

    try:
        with out_of_memory_hint("close other programs, or choose a smaller --budget"):
            importlib.import_module(f"gridood.cli.{command}").main(rest)
    except BrokenPipeError:
        raise
    except UsageError as error:
        return _fail(f"{error} (see --help)", _WRONG_USAGE)
    except SpecError as error:
        return _fail(f"{flag_of(error.field)}: {error.message}", _WRONG_USAGE)
    except (RunError, DataError, OSError, FloatingPointError) as error:
        return _fail(str(error), _FAILED)
    return 0


def _help() -> str:
    rows = "\n".join(f"  {name:11}{summary}" for name, summary in COMMANDS.items())
    return (
        f"usage: gridood COMMAND [flags]\n\ncommands:\n{rows}\n\n"
        "`gridood COMMAND --help` lists a command's flags."
    )


def _fail(message: str, status: int) -> int:
    output.tell(message)
    return status
