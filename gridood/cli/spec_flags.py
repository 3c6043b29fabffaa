"""A run's settings as flags. They come from the registered parts, so a plugin's are there too."""

import argparse
import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gridood._runtime.text import flag_of
from gridood.cli.parsing import Parser, UsageError, add_setting
from gridood.errors import RunError
from gridood.runs import registry
from gridood.runs.config_files import read_config
from gridood.runs.registry import load_plugins
from gridood.runs.settings import Setting, settings_of
from gridood.runs.spec import SEED, Spec, spec_type_of

# Keeps the settings apart from a command's own flags.
_PREFIX = "setting:"


def run_parser(command: str, description: str) -> Parser:
    """A parser for `parse_run`, with TASK, --config and --plugin. Add the command's own flags."""
    parser = Parser(command, description, add_help=False, usage="%(prog)s TASK [flags]")
    parser.add_argument("task", nargs="?", help=argparse.SUPPRESS)
    add_help_flag(parser)
    text = "Read settings from a TOML file, or from an earlier run's folder. Flags override them."
    parser.add_argument("--config", metavar="FILE", help=text)
    parser.add_plugin()
    return parser


def add_help_flag(parser: Parser) -> None:
    """For help that depends on the other flags, and so waits until they are read."""
    parser.add_argument("-h", "--help", action="store_true", help="Show this help.")


def parse_run(
    parser: Parser, arguments: Sequence[str]
) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The command's own flags, and the settings for `resolve`, from --config and the flags.

    It loads the plugins, and answers --help.
    """
    flags, texts = parse_with_settings(parser, arguments)
    if flags.task is not None:
        texts["task"] = flags.task
    from_file = {} if flags.config is None else read_config(flags.config, texts)
    chosen = from_file | texts
    if flags.help:
        from gridood.cli.spec_help import show_help

        show_help(parser, {"task": "analogy", **chosen})
    if "task" not in chosen:
        raise UsageError(f"Missing from {parser.prog}: {{{','.join(registry.parts_of('task'))}}}")
    return flags, from_file | parse_settings(texts, chosen)


def parse_with_settings(
    parser: Parser, arguments: Sequence[str]
) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The parser's own flags, and the text of each setting given. The plugins are loaded first."""
    early = Parser("", add_help=False)
    early.add_plugin()
    load_plugins(early.parse_intermixed(arguments)[0].plugin)

    # Until the task is found among the words, the flags of every study are accepted.
    parser, known = copy.deepcopy(parser), dict[str, Setting]()
    for spec_type in dict.fromkeys(map(spec_type_of, registry.parts_of("task"))):
        known = flag_settings(spec_type, {}) | known
    for name, setting in known.items():
        try:
            add_setting(parser, setting, dest=_PREFIX + name, default=argparse.SUPPRESS)
        except argparse.ArgumentError as error:
            raise RunError(f"a plugin must rename its setting {name}: {error.message}") from error
    flags = parser.parse(arguments)
    given = [key for key in vars(flags) if key.startswith(_PREFIX)]
    texts = {key.removeprefix(_PREFIX): vars(flags).pop(key) for key in given}
    return flags, {n: text if isinstance(text, list) else str(text) for n, text in texts.items()}


def parse_settings(texts: Mapping[str, str], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The values of settings as they are typed, in a run with the task and parts of `chosen`."""
    known = flag_settings(spec_type_of(chosen["task"]), chosen)
    if unknown := [flag_of(name) for name in texts if name not in (*known, "task")]:
        raise UsageError(f"Unrecognized options for task {chosen['task']}: {' '.join(unknown)}")
    return {n: text if n == "task" else known[n].parse(text) for n, text in texts.items()}


def flag_settings(spec_type: type[Spec[Any]], chosen: Mapping[str, Any]) -> dict[str, Setting]:
    """Every flag of a study. Where parts share a name, the chosen part's type and range hold."""
    values = spec_type.budget_values(chosen)
    names: Collection[str] = ("budget", *spec_type.kinds()[1:])
    known = {name: Setting(name, values[name], str) for name in names} | {"seed": SEED}
    for kind, name, owner in spec_type.owners():
        in_use = values.get(kind, "") == name
        known = known | settings_of(owner) if in_use else settings_of(owner) | known
    return {name: setting for name, setting in known.items() if not setting.schema.get("hidden")}
