"""`gridood run`."""

import contextlib
from typing import Any

from gridood._runtime import ranks
from gridood._runtime.devices import describe_hardware, out_of_memory_hint, rank_device
from gridood._runtime.progress import show_progress, silent
from gridood._runtime.text import flag_of
from gridood.cli import parsing
from gridood.cli.display import print_result
from gridood.cli.output import say
from gridood.cli.spec_flags import parse_run, run_parser
from gridood.runs import results
from gridood.runs.folder import default_folder, run_in_folder
from gridood.runs.loading import with_stored_files
from gridood.runs.spec import Spec, resolve
from gridood.runs.study import study_of


def main(arguments: list[str]) -> None:
    flags, given = parse_run(_parser(), arguments)
    spec = resolve(with_stored_files(given, flags.out))
    device = rank_device(flags.device)
    spec.warn_of_unused()
    spec, inputs = study_of(spec).read_inputs(spec)
    folder = flags.out or default_folder(spec)

    with ranks.joined(device), contextlib.ExitStack() as display:
        progress = silent

        def start() -> None:
            nonlocal progress
            part = spec.label_parts[-1]
            say(
                f"{spec.task}: {part} {spec.settings[part]}, {spec.budget} budget, "
                f"seed {spec.seed}, on {describe_hardware(device)}"
            )
            if ranks.rank() == 0:
                progress = display.enter_context(show_progress())

        with out_of_memory_hint(memory_cure(spec)):
            outcome = run_in_folder(
                *(spec, inputs, folder, device),
                lambda *report, **note: progress(*report, **note),
                overwrite=flags.overwrite,
                checkpoint_seconds=flags.checkpoint_seconds,
                tensorboard=flags.tensorboard,
                on_start=start,
            )
    if outcome.model is None:
        say(f"{folder} already holds this run. Pass --overwrite to train it again.")
    outcome.result.refuse_if_diverged()
    print_result(outcome.result)
    say(f"In {folder}: {', '.join(results.files_in_the_way(folder))}")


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
    parser.add_argument(
        "--out",
        type=parsing.folder,
        metavar="DIR",
        help="The folder to save the run in. By default, one under runs/ named after its settings.",
    )
    parser.add_device()
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="Train even if the folder holds a run, and replace that run at the end.",
    )
    parser.add_argument(
        "--checkpoint-seconds",
        type=float,
        metavar="SECONDS",
        help="The time between checkpoints. By default, saving takes 1%% of the run's time.",
    )
    parser.add_argument(
        "--tensorboard",
        action="store_true",
        help="Log the curves and the final scores for TensorBoard, in the run's folder.",
    )
    return parser
