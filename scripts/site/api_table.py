"""Rewrites the tables of names in docs/reference.md. It reads the source, and imports nothing."""

import functools
import re
from pathlib import Path

import griffe
from attribute_comments import AttributeComments

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/reference.md"

# Every name that these export is public. One that several export is listed under the first.
PACKAGES = (
    "gridood",
    "gridood.codes",
    "gridood.nn",
    "gridood.dpp",
    "gridood.ops",
    "gridood.parts",
    "gridood.tasks.files",
)
# What the manual names, or public calls return, but no package exports.
OTHER_NAMES = (
    "gridood.nn.model.Model",
    "gridood.studies.binding.model.BindingModel",
    "gridood.nn.damage.damaged",
    "gridood.nn.damage.random_cells",
    "gridood.nn.ties.credit",
    "gridood.nn.ties.pick",
    "gridood.tasks.foils.uniform_choices",
    "gridood.runs.registry.Part",
    "gridood.runs.settings.Settings",
    "gridood.runs.results.Score",
    "gridood.studies.sweep.SweepResult",
    "gridood.studies.relations.insides.states.HiddenStates",
    "gridood.studies.relations.insides.states.AttentionMaps",
    "gridood.studies.relations.insides.gates.Gates",
    "gridood.errors.DataWarning",
    "gridood.profiling.phase",
)
# The members to show, of classes whose others serve only the runner.
MEMBERS = {"gridood.Spec": ("replace", "config", "check", "require")}


@functools.cache
def public_names() -> dict[str, dict[str, griffe.Object]]:
    """For each table's title, the names that users write and their definitions."""
    extensions = griffe.load_extensions(AttributeComments)
    modules = griffe.load("gridood", search_paths=[ROOT], extensions=extensions).modules_collection
    tables, listed = {}, set()
    for package in PACKAGES:
        tables[f"`{package}`"] = table = {}
        for name in sorted(map(str, modules[package].exports), key=str.lower):
            found = _definition(modules, f"{package}.{name}")
            if found is not None and not found.is_module and found.path not in listed:
                table[f"{package}.{name}"] = found
                listed.add(found.path)
    tables["Other names"] = {name: modules[name] for name in OTHER_NAMES}
    return tables


def _definition(modules: griffe.ModulesCollection, name: str) -> griffe.Object | None:
    """None for another library's name. Imports come first, as `dpp.select` is also a module."""
    if not name.startswith("gridood."):
        return None
    module, _, attribute = name.rpartition(".")
    source = modules[module].imports.get(attribute, name)
    return modules[name] if source == name else _definition(modules, source)


def row(name: str, found: griffe.Object) -> str:
    if not found.docstring:
        raise ValueError(f"{name} needs a docstring")
    paragraph = " ".join(found.docstring.value.split("\n\n")[0].split())
    summary = re.split(r"(?<=\.) ", paragraph)[0]
    if methods := _methods(name, found):
        summary += " Methods: " + ", ".join(f"`{method}`" for method in methods) + "."
    cells = (link(name, found) + _signature(found), summary)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def link(name: str, found: griffe.Object, address: str | None = None) -> str:
    """By default, it leads to the name's source file."""
    label = name.removeprefix("gridood.") if name in OTHER_NAMES else found.name
    address = address or f"../{found.filepath.relative_to(ROOT).as_posix()}"
    return f"[**`{label}`**]({address})"


def _methods(name: str, found: griffe.Object) -> list[str]:
    """Those with a docstring, less the inherited ones."""
    own = [member for member in found.members.values() if member.is_function and member.docstring]
    public = [method.name for method in own if not method.name.startswith("_")]
    return [method for method in public if method in MEMBERS.get(name, public)]


def _signature(found: griffe.Object) -> str:
    """Without annotations, which would make a row too long to read."""
    if found.is_attribute:
        return ""
    stars = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
    words = []
    for parameter in found.parameters:
        is_starred = any(word.startswith("*") for word in words)
        if parameter.kind is griffe.ParameterKind.keyword_only and not is_starred:
            words.append("*")
        if parameter.kind in stars:
            words.append(stars[parameter.kind] + parameter.name)
        elif parameter.default is not None:
            words.append(f"{parameter.name}={parameter.default}")
        elif parameter.name != "self":
            words.append(parameter.name)
    return f"`({', '.join(words)})`" if words or found.is_function else ""


def with_tables(page: str) -> str:
    """The page, with new tables in its section on the Python API."""
    before, heading, rest = page.partition("## Python API\n")
    lines = []
    for title, table in public_names().items():
        lines += ["", f"### {title}", "", "| name | what it is |", "| --- | --- |"]
        lines += [row(name, found) for name, found in table.items()]
    return before + heading + "\n".join(lines) + "\n" + rest[rest.index("\n## ") :]


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text("utf-8")), "utf-8")
