"""`gridood data`."""

import argparse
import warnings
from pathlib import Path
from typing import Any

from gridood._runtime.files import draft_of
from gridood._runtime.progress import show_progress
from gridood._runtime.text import flag_of
from gridood.cli import parsing
from gridood.cli.output import say
from gridood.cli.spec_flags import (
    add_help_flag,
    parse_settings,
    parse_with_settings,
    show_settings_help,
)
from gridood.errors import UnusedSettingWarning
from gridood.runs import registry
from gridood.runs.settings import settings_of
from gridood.runs.spec import spec_type_of
from gridood.studies.relations.tasks import TaskPart
from gridood.tasks.problems import TRAIN, VALIDATION, Split
from gridood.tasks.task import Task

# Of the settings that every task has, those that shape its problems.
_OF_EVERY_TASK = ("region_size", "dimensions", "choices")
_OF_TEST_REGIONS = ("regions", "space_size", "shift", "scale", "spread", "foils")
_OF_LATTICE_FOILS = ("ladder", "band_count")


def main(arguments: list[str]) -> None:
    parser = _parser()
    flags, texts = parse_with_settings(parser, arguments)
    tasks = {n: part for n, part in registry.parts_of("task").items() if issubclass(part, TaskPart)}
    if flags.help:
        chosen = flags.task if flags.task in tasks else "analogy"
        show_settings_help(parser, chosen, _settings(tasks[chosen]))
    if flags.task not in tasks:
        found = "none" if flags.task is None else repr(flags.task)
        parser.error(f"task: expected {' or '.join(tasks)}, got {found}")
    task = _task(parser, flags, texts, _settings(tasks[flags.task]))
    split = _split(parser, task, flags.split)
    for name in dict.fromkeys((*spec_type_of(flags.task).test_settings, *_OF_LATTICE_FOILS)):
        if name in texts and split in (TRAIN, VALIDATION):
            message = f"{name} has no effect on the {split.name} split; name a region with --split"
            warnings.warn(message, UnusedSettingWarning, stacklevel=1)
    _check(parser, flags, task)
    with show_progress() as progress, draft_of(flags.out, flags.overwrite) as draft:
        task.write_file(draft, split, flags.count, not flags.no_choices, progress)
    say(f"Wrote {flags.count:,} {flags.task} problem(s) of {_name_of(split)} to {flags.out}")


def _settings(part: type[TaskPart]) -> list[str]:
    own = [name for name in settings_of(part) if name not in settings_of(TaskPart)]
    regions = (*_OF_TEST_REGIONS, *_OF_LATTICE_FOILS) if part.takes_test_regions else ()
    return ["seed", *_OF_EVERY_TASK, *own, *regions]


def _task(
    parser: parsing.Parser, flags: argparse.Namespace, texts: dict[str, Any], known: list[str]
) -> Task:
    if others := [flag_of(name) for name in texts if name not in known]:
        parser.error(f"{' '.join(others)}: not among the flags that make {flags.task} problems")
    if flags.no_choices and (idle := [name for name in ("choices", "foils") if name in texts]):
        parser.error(f"{flag_of(idle[0])} cannot go with --no-choices")
    chosen = {"task": flags.task}
    spec = spec_type_of(flags.task)(**chosen, **parse_settings(texts, chosen))
    # Nothing is trained, so the other parts need not suit the task.
    spec.parts.task.check()
    spec.warn_of_unused()
    task: Task = spec.parts.task.build()
    return task


def _split(parser: parsing.Parser, task: Task, text: str) -> Split:
    splits = {_name_of(split): split for split in (TRAIN, VALIDATION, *task.test_splits)}
    if len({split.foils for split in task.test_splits}) == 1:
        splits |= {_name_of(Split(split.kind, split.k)): split for split in task.test_splits}
    if text not in splits:
        kinds: dict[str, list[str]] = {}
        for split in (TRAIN, VALIDATION, *task.test_splits):
            kinds.setdefault(split.name, []).append(_name_of(split))
        spans = (_listed(names) for names in kinds.values())
        parser.error(f"--split: expected one of {', '.join(spans)}, got {text!r}")
    return splits[text]


def _listed(names: list[str]) -> str:
    """Regions are given as a span only where none between its ends is missing."""
    if len(names) > 1 and names[-1].endswith(f":{len(names)}"):
        return f"{names[0]} to {names[-1]}"
    return ", ".join(names)


def _name_of(split: Split) -> str:
    return split.name if split.k is None else f"{split.name}:{split.k}"


def _check(parser: parsing.Parser, flags: argparse.Namespace, task: Task) -> None:
    if flags.count < 1:
        parser.error(f"--count: expected at least 1, got {flags.count}")
    if (out := flags.out) is None:
        parser.error("Missing from gridood data: --out FILE")
    if out.suffix.lower() not in task.file_suffixes:
        endings = " or ".join(task.file_suffixes)
        parser.error(f"--out: expected a name that ends in {endings}, got {out}")
    if not out.parent.is_dir():
        parser.error(f"--out: there is no folder {out.parent}")
    if out.exists() and not out.is_file():
        parser.error(f"--out: {out} is not an ordinary file")
    if out.exists() and not flags.overwrite:
        parser.error(f"--out: {out} exists; add --overwrite to replace it")


def _parser() -> parsing.Parser:
    parser = parsing.Parser(
        "data",
        "Write a sample of a task's problems to a file, in the form that --data reads.",
        add_help=False,
        usage="%(prog)s TASK --out FILE [flags]",
    )
    add = parser.add_argument
    add("task", nargs="?", metavar="TASK", help="A task such as analogy, arithmetic or rotation.")
    add_help_flag(parser)
    text = "The file to write. Its ending chooses the format, such as .csv or .npz."
    add("--out", type=Path, metavar="FILE", help=text)
    add("--overwrite", action="store_true", help="Replace the file if it exists.")
    add(
        "--count",
        type=parsing.whole,
        default=10_000,
        help="The number of problems to write. By default 10,000.",
    )
    text = "Which problems to write: train (the default), validation, or a test such as scale:3."
    add("--split", default=TRAIN.name, help=text)
    add("--no-choices", action="store_true", help="Write each answer without its wrong choices.")
    parser.add_plugin()
    return parser
