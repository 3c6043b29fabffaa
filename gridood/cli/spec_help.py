"""Help for a run's settings, grouped by the parts that own them."""

import dataclasses
import functools
import inspect
import shutil
import sys
import textwrap
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NoReturn

from pydantic import ConfigDict, PydanticUserError, TypeAdapter

from gridood._runtime.text import flag_of
from gridood.cli.parsing import Parser
from gridood.errors import SpecError
from gridood.runs import registry
from gridood.runs.settings import Setting, Settings, settings_of
from gridood.runs.spec import BUDGETS, SEED, Spec, spec_type_of

_INDENT, _WIDEST = 24, 110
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
    named = ", ".join(f"{kind} {values[kind]}" for kind in spec_type.kinds()[1:])
    lines = [
        parser.format_help().rstrip(),
        _entry(f"--budget {{{','.join(BUDGETS)}}}", f"{_BUDGET_HELP} (default: quick)"),
        _flag(SEED, "The seed that decides the problems and the initial weights.", 0),
        "",
        _wrapped(
            f"Below are the flags of task {values['task']}, with their defaults at the "
            f"{values['budget']} budget for {named}. A flag of another part has the default "
            "that choosing that part would give. Add another task, budget or part to --help to "
            "see its flags and defaults."
        ),
    ]
    _finish([*lines, *_sections(spec_type, chosen)])


def show_test_help(parser: Parser, spec_type: type[Spec[Any]]) -> NoReturn:
    """The command's own flags, then those of the settings that can change after training."""
    owners = list(spec_type.owners())
    flags = {
        name: _flag(setting, f"{_descriptions(owner).get(name, '')} {_users(name, owners)}")
        for *_, owner in owners
        for name, setting in settings_of(owner).items()
        if name in spec_type.test_settings
    }
    heading = "testing (a flag that you leave out keeps the run's own value):"
    _finish([parser.format_help(), heading, *flags.values()])


def show_settings_help(parser: Parser, task: str, names: Collection[str]) -> NoReturn:
    """The command's own flags, then those of these settings, with the task's defaults."""
    spec_type = spec_type_of(task)
    values = spec_type.budget_values({"task": task})
    flags = {"seed": _flag(SEED, "The seed that decides the problems.", 0)}
    owners, ruled_out = _usable(spec_type, task)
    for kind, part, owner in owners:
        for name, setting in settings_of(owner).items():
            if name in names and name not in ruled_out and part == values.get(kind, ""):
                default = values.get(name, setting.encode(setting.default))
                flags[name] = _flag(setting, _descriptions(owner).get(name, ""), default)
    _finish([parser.format_help(), f"{task}:", *(flags[name] for name in names if name in flags)])


def _finish(lines: Collection[str]) -> NoReturn:
    print("\n".join(lines))
    sys.exit(0)


def _usable(spec_type: type[Spec[Any]], task: str) -> tuple[list[_Owner], set[str]]:
    """The groups that a run of this task can have, and those of their settings that it cannot."""
    part = registry.find("task", task)
    owners = [
        (kind, name, owner)
        for kind, name, owner in spec_type.owners()
        if (name == task if kind == "task" else not name or registry.find(kind, name).suits(part))
    ]
    return owners, {name for *_, owner in owners for name in owner.ruled_out_by(part)}


def _sections(spec_type: type[Spec[Any]], chosen: Mapping[str, Any]) -> Iterator[str]:
    values = spec_type.budget_values(chosen)
    owners, ruled_out = _usable(spec_type, values["task"])
    # A flag that several parts share stands once, with a chosen part's words if one has it.
    homes: dict[str, _Owner] = {}
    for home in sorted(owners, key=lambda o: values.get(o[0], "") != o[1]):
        for name in settings_of(home[2]):
            homes.setdefault(name, home)

    for kind, group in spec_type.groups().items():
        if kind in spec_type.kinds():
            usable = {name: owner for own, name, owner in owners if own == kind}
            parts = registry.parts_of(kind) if kind == "task" else usable
            default = "" if kind == "task" else f" (default: {values[kind]})"
            flag = "TASK" if kind == "task" else flag_of(kind)
            yield f"\n{kind}:\n  {flag} {{{','.join(parts)}}}{default}"
            yield from (_entry(f"  {name}", _summary(part)) for name, part in parts.items())
        else:
            yield f"\n{kind}:\n{_wrapped(_summary(group), 2)}"
        for name, (own, part, owner) in homes.items():
            setting = settings_of(owner)[name]
            if own == kind and name not in ruled_out and not setting.schema.get("hidden"):
                text = f"{_descriptions(owner).get(name, '')} {_users(name, owners)}"
                defaults = spec_type.budget_values({**chosen, kind: part}) if part else values
                yield _flag(setting, text, defaults.get(name, setting.encode(setting.default)))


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


def _flag(setting: Setting, text: str, *default: object) -> str:
    flag, notes = flag_of(setting.name), []
    if setting.type_name == "bool":
        flag += f", --no-{flag[2:]}"
    elif setting.takes_paths:
        flag += " FILE [FILE ...]"
    elif "enum" in setting.schema:
        flag += f" {{{','.join(map(str, setting.schema['enum']))}}}"
    else:
        flag += " " + {"array": "A,B,..."}.get(setting.type_name, setting.type_name.upper())
        allowed = setting.allowed.removeprefix("a value ").removesuffix(_NO_REAL_BOUND)
        notes += [allowed.removesuffix(" and up")] if allowed else []
    for value in default:
        shown = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        shown = ("on" if value else "off") if isinstance(value, bool) else shown
        notes.append(f"default: {shown or 'none'}")
    return _entry(flag, f"{text} ({'; '.join(notes)})" if notes else text)


def _entry(term: str, text: str) -> str:
    body = _wrapped(text, _INDENT)
    if len(term) + 4 > _INDENT:
        return f"  {term}\n{body}".rstrip()
    return f"  {term:{_INDENT - 2}}{body.lstrip()}".rstrip()


def _wrapped(text: str, indent: int = 0) -> str:
    width = min(max(shutil.get_terminal_size().columns - 2, 2 * _INDENT), _WIDEST)
    lines = textwrap.wrap(
        " ".join(text.split()), width - indent, break_on_hyphens=False, break_long_words=False
    )
    return "\n".join(" " * indent + line for line in lines)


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
