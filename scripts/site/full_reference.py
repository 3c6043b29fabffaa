"""An MkDocs hook that adds two pages to the site: every full docstring, and every command's help.

On the site, the names in docs/reference.md link to those docstrings in place of the source files.
"""

import contextlib
import io
import os
from unittest import mock

from api_table import MEMBERS, link, public_names
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from gridood.cli import main

_COMMANDS = (
    *("run analogy", "run raven", "run binding", "evaluate", "inspect"),
    *("sweep", "reproduce", "report", "coreset", "select", "data", "doctor"),
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    summary = files.get_file_from_path("reference.md")
    docstrings = ["# Docstrings"]
    for title, table in public_names().items():
        docstrings.append(f"## {title}")
        for name, found in table.items():
            docstrings.append(_docstring(name, found.path))
            summary.content_string = summary.content_string.replace(
                link(name, found), link(name, found, f"docstrings.md#{found.path}")
            )
    pages = {"docstrings.md": docstrings, "flags.md": ["# Flags", *map(_help, _COMMANDS)]}
    for uri, blocks in pages.items():
        files.append(File.generated(config, uri, content="\n\n".join(blocks)))
    return files


def _docstring(name: str, home: str) -> str:
    """It is headed by the name that users import, wherever it is defined."""
    options = f"heading: {name}, toc_label: {name.rpartition('.')[2]}, heading_level: 3"
    if name in MEMBERS:
        options += f", members: [{', '.join(MEMBERS[name])}]"
    return f"::: {home}\n    options: {{{options}}}"


def _help(command: str) -> str:
    with (
        contextlib.redirect_stdout(io.StringIO()) as text,
        mock.patch.dict(os.environ, COLUMNS="88"),
        contextlib.suppress(SystemExit),
    ):
        raise RuntimeError(f"{command} ended with status {main([*command.split(), '--help'])}")
    return f"## gridood {command}\n\n```text\n{text.getvalue()}```"
