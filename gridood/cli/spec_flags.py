"""A run's settings as flags, and their help. Both come from the registered parts, plugins too."""

import argparse
import copy
import dataclasses
import functools
import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

from pydantic import ConfigDict, PydanticUserError, TypeAdapter

from gridood._runtime.text import flag_of, format_value
from gridood.cli.parsing import Parser, UsageError, add_setting
from gridood.errors import RunError
from gridood.runs import registry
from gridood.runs.api import read_config
from gridood.runs.registry import load_plugins
from gridood.runs.settings import Setting, Settings, settings_of
from gridood.runs.spec import BUDGETS, SEED, Spec, check_budget, spec_type_of

# Keeps the settings apart from a command's own flags.
_PREFIX = "setting:"
_NO_REAL_BOUND = f" to {2**31 - 1}"
# A group of settings: its kind, its name if it is a part, and its class.
_Owner = tuple[str, str, type[Settings]]
_BUDGET_HELP = (
    "The size of the run, which decides the defaults of the other flags. smoke only checks that a "
    "run works, quick learns the task in minutes, and paper has the published sizes."
)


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


def show_help(parser: Parser, chosen: Mapping[str, Any]) -> NoReturn:
    """The command's own flags, then those of the study, with the defaults of the chosen parts."""
    spec_type = spec_type_of(chosen["task"])
    values = spec_type.budget_values(chosen)
    check_budget(values["budget"])
    text = f"{_BUDGET_HELP} (default: quick)"
    parser.add_argument("--budget", choices=BUDGETS, help=text)
    _add_flag(parser, SEED, "The seed that decides the problems and the initial weights.", 0)
    named = ", ".join(f"{kind} {values[kind]}" for kind in spec_type.kinds()[1:])
    parser.add_argument_group(
        "defaults",
        f"Below are the flags of task {values['task']}, with their defaults at the "
        f"{values['budget']} budget for {named}. A flag of another part has the default "
        "that choosing that part would give. Add another task, budget or part to --help to "
        "see its flags and defaults.",
    )
    _add_groups(parser, spec_type, chosen)
    parser.print_help()
    parser.exit()


def show_test_help(parser: Parser, spec_type: type[Spec[Any]]) -> NoReturn:
    """The command's own flags, then those of the settings that can change after training."""
    group = parser.add_argument_group("testing", "A flag that you leave out keeps the run's value.")
    owners = list(spec_type.owners())
    homes = {name: owner for *_, owner in owners for name in settings_of(owner)}
    for name, owner in homes.items():
        if name in spec_type.test_settings:
            text = f"{_descriptions(owner).get(name, '')} {_users(name, owners)}"
            _add_flag(group, settings_of(owner)[name], text)
    parser.print_help()
    parser.exit()


def show_settings_help(parser: Parser, task: str, names: Collection[str]) -> NoReturn:
    """The command's own flags, then those of these settings, with the task's defaults."""
    spec_type, group = spec_type_of(task), parser.add_argument_group(task)
    values = spec_type.budget_values({"task": task})
    owners, ruled_out = _usable(spec_type, task)
    in_use = [owner for kind, part, owner in owners if part == values.get(kind, "")]
    homes = {name: owner for owner in in_use for name in settings_of(owner)}
    _add_flag(group, SEED, "The seed that decides the problems.", 0)
    for name in names:
        if name in homes and name not in ruled_out:
            setting = settings_of(homes[name])[name]
            default = values.get(name, setting.encode(setting.default))
            _add_flag(group, setting, _descriptions(homes[name]).get(name, ""), default)
    parser.print_help()
    parser.exit()


def _usable(spec_type: type[Spec[Any]], task: str) -> tuple[list[_Owner], set[str]]:
    """The groups that a run of this task can have, and those of their settings that it cannot."""
    part = registry.find("task", task)
    owners = [
        (kind, name, owner)
        for kind, name, owner in spec_type.owners()
        if (name == task if kind == "task" else not name or registry.find(kind, name).suits(part))
    ]
    return owners, {name for *_, owner in owners for name in owner.ruled_out_by(part)}


def _add_groups(parser: Parser, spec_type: type[Spec[Any]], chosen: Mapping[str, Any]) -> None:
    values = spec_type.budget_values(chosen)
    owners, ruled_out = _usable(spec_type, values["task"])
    # A flag that several parts share stands once, with a chosen part's words if one has it.
    homes: dict[str, _Owner] = {}
    for home in sorted(owners, key=lambda o: values.get(o[0], "") != o[1]):
        for name in settings_of(home[2]):
            homes.setdefault(name, home)

    for kind, base in spec_type.groups().items():
        if kind in spec_type.kinds():
            group = parser.add_argument_group(kind)
            parts: Mapping[str, type] = {name: owner for own, name, owner in owners if own == kind}
            if kind == "task":
                parts = registry.parts_of(kind)
                group.add_argument(kind, metavar="TASK", help="One of these:")
            else:
                group.add_argument(flag_of(kind), choices=parts, help=f"(default: {values[kind]})")
            for name, choice in parts.items():
                group.add_argument(kind, metavar=f"  {name}", help=_literal(_summary(choice)))
        else:
            group = parser.add_argument_group(kind, _summary(base))
        for name, (own, part, owner) in homes.items():
            setting = settings_of(owner)[name]
            if own == kind and name not in ruled_out and not setting.schema.get("hidden"):
                text = f"{_descriptions(owner).get(name, '')} {_users(name, owners)}"
                defaults = spec_type.budget_values({**chosen, kind: part}) if part else values
                _add_flag(group, setting, text, defaults.get(name, setting.encode(setting.default)))


def _users(setting: str, owners: Collection[_Owner]) -> str:
    """Which parts have this setting, unless every run does."""
    users = []
    for kind in dict.fromkeys(kind for kind, _, _ in owners):
        having = {n: setting in settings_of(owner) for k, n, owner in owners if k == kind}
        if all(having.values()):
            return ""
        if names := [name for name, has in having.items() if has]:
            users.append(f"{kind} {', '.join(names)}")
    return f"For {'; '.join(users)}."


def _add_flag(
    group: argparse._ActionsContainer, setting: Setting, text: str, default: object = None
) -> None:
    notes = []
    if setting.takes_paths:
        metavar = "FILE"
    elif "enum" in setting.schema:
        metavar = f"{{{','.join(map(str, setting.schema['enum']))}}}"
    else:
        metavar = "A,B,..." if setting.type_name == "array" else setting.type_name.upper()
        if allowed := setting.allowed.removeprefix("a value ").removesuffix(_NO_REAL_BOUND):
            notes.append(allowed.removesuffix(" and up"))
    if isinstance(default, bool):
        notes.append(f"default: {'on' if default else 'off'}")
    elif default is not None:
        notes.append(f"default: {format_value(default) or 'none'}")
    action = add_setting(group, setting)
    action.metavar = metavar
    action.help = _literal(f"{text} ({'; '.join(notes)})" if notes else text)


def _literal(text: str) -> str:
    """argparse takes a help text for a format string."""
    return text.replace("%", "%%")


def _summary(part: type) -> str:
    """The first paragraph of its docstring. A dataclass without one is given its signature."""
    text = inspect.cleandoc(part.__doc__ or "").partition("\n\n")[0]
    return "" if text.startswith(f"{part.__name__}(") else text


def _descriptions(owner: Any) -> dict[str, str]:
    """The docstring under each field, which may be inherited."""
    bases: list[Any] = [base for base in reversed(owner.__mro__) if dataclasses.is_dataclass(base)]
    return {name: text for base in bases for name, text in _own_descriptions(base).items()}


@functools.cache
def _own_descriptions(owner: Any) -> dict[str, str]:
    try:
        # A dataclass takes a config only from a type around it.
        config = ConfigDict(use_attribute_docstrings=True)
        schema = TypeAdapter(list[owner], config=config).json_schema()
    except (PydanticUserError, OSError, TypeError):  # It has no source file, or no schema.
        return {}
    fields = schema["$defs"][schema["items"]["$ref"].rpartition("/")[2]]["properties"]
    return {name: field["description"] for name, field in fields.items() if "description" in field}
