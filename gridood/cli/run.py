"""`gridood run`."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from gridood._runtime.devices import describe_hardware, out_of_memory_hint, rank_device
from gridood._runtime.progress import Progress, reporting
from gridood._runtime.text import flag_of
from gridood.cli import parsing
from gridood.cli.output import is_first_rank, say
from gridood.cli.spec_flags import parse_run, run_parser
from gridood.report.presenter import presenter_of
from gridood.runs import results
from gridood.runs.folder import default_folder
from gridood.runs.loading import with_stored_files
from gridood.runs.results import Result
from gridood.runs.runner import start_run
from gridood.runs.spec import Spec, resolve


def main(arguments: list[str]) -> None:
    flags, given = parse_run(_parser(), arguments)
    spec = resolve(with_stored_files(given, flags.out))
    device = rank_device(flags.device)
    spec.warn_of_unused()
    with out_of_memory_hint(memory_cure(spec)), _progress_under_heading(spec, device) as progress:
        outcome = start_run(
            spec,
            flags.out or default_folder,
            device,
            progress,
            overwrite=flags.overwrite,
            checkpoint_seconds=flags.checkpoint_seconds,
            tensorboard=flags.tensorboard,
        )
    if outcome.model is None:
        say(f"{outcome.folder} already holds this run. Pass --overwrite to train it again.")
    outcome.result.refuse_if_diverged()
    print_result(outcome.result, outcome.folder)


def print_result(result: Result, folder: Path | None = None) -> None:
    """Every score and note, and then the files that the run was saved in."""
    if not is_first_rank():
        return
    presenter = presenter_of(result)
    for item in (*presenter.printout(), *presenter.note_lines()):
        if isinstance(item, str):
            print(item)  # rich would wrap a long line.
        else:
            Console(markup=False, emoji=False).print(item)
    if folder:
        say(f"In {folder}: {', '.join(results.files_in_the_way(folder))}")


@contextlib.contextmanager
def _progress_under_heading(spec: Spec[Any], device: torch.device) -> Iterator[Progress]:
    """It shows nothing until its first report, so a run that is finished or refused has none."""
    with contextlib.ExitStack() as display:

        @functools.cache
        def begun() -> Progress:
            part = spec.label_parts[-1]
            say(
                f"{spec.task}: {part} {spec.settings[part]}, {spec.budget} budget, "
                f"seed {spec.seed}, on {describe_hardware(device)}"
            )
            return display.enter_context(reporting(True))

        yield lambda *report, **note: begun()(*report, **note)


def memory_cure(spec: Spec[Any]) -> str:
    """Names the flags that decide how much memory this run takes."""
    names = (name for group in vars(spec.parts).values() for name in group.memory_settings())
    flags = dict.fromkeys(flag_of(name) for name in names if name in spec.settings)
    return f"lower one of {', '.join(flags)}"


def _parser() -> parsing.Parser:
    parser = run_parser(
        "run",
        "Train a model on a task in one region, then test it far outside that region. "
        "Give the same command again to resume the run, or to see its result.",
    )
    parser.add_path(
        "--out",
        "The folder to save the run in. By default, one under runs/ named after its settings.",
    )
    parser.add_device()
    parser.add_switch(
        "--overwrite", "Train even if the folder holds a run, and replace that run at the end."
    )
    parser.add_argument(
        "--checkpoint-seconds",
        type=float,
        metavar="SECONDS",
        help="The time between checkpoints. By default, saving takes 1%% of the run's time.",
    )
    parser.add_switch(
        "--tensorboard", "Log the curves and the final scores for TensorBoard, in the run's folder."
    )
    return parser
