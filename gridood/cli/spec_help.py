"""Help for a run's settings, grouped by the parts that own them."""

import argparse
import dataclasses
import functools
import inspect
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from pydantic import ConfigDict, PydanticUserError, TypeAdapter

from gridood._runtime.text import flag_of, format_value
from gridood.cli.parsing import Parser, add_setting
from gridood.errors import SpecError
from gridood.runs import registry
from gridood.runs.settings import Setting, Settings, settings_of
from gridood.runs.spec import BUDGETS, SEED, Spec, spec_type_of

_NO_REAL_BOUND = f" to {2**31 - 1}"
# A group of settings: its kind, its name if it is a part, and its class.
_Owner = tuple[str, str, type[Settings]]
_BUDGET_HELP = (
    "The size of the run, which decides the defaults of the other flags. smoke only checks that a "
    "run works, quick learns the task in minutes, and paper has the published sizes."
)


def show_help(parser: Parser, chosen: Mapping[str, Any]) -> NoReturn:
    """The command's own flags, then those of the study, with the defaults of the chosen parts."""
    spec_type = spec_type_of(chosen["task"])
    values = spec_type.budget_values(chosen)
    if values["budget"] not in BUDGETS:
        raise SpecError("budget", " or ".join(BUDGETS), values["budget"])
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
