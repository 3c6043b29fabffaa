"""An MkDocs hook that makes links to the rest of the repository work on the site.

Pages are written for GitHub, where they can link to any file. On the site the README is the home
page, a linked source file or folder gets a page, and any other linked file is served as it is.
"""

import os
import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
_ROOT_PAGES = {ROOT / "README.md": "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
_LANGUAGES = {
    **{".py": "python", ".toml": "toml", ".json": "json", ".yml": "yaml", ".cff": "yaml"},
    **dict.fromkeys((".h", ".cpp", ".cu", ".cuh"), "cpp"),
    **dict.fromkeys(("", ".txt"), "text"),
}
# Code is matched first, so that what only looks like a link is left alone.
_CODE_OR_LINK = re.compile(r"(`+).*?\1|\]\((?P<path>[^)#:\s]+)(?=[)#])", re.DOTALL)
_UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    sources = {uri: path for path, uri in _ROOT_PAGES.items()}
    for uri, path in sources.items():
        files.append(File.generated(config, uri, content=path.read_text("utf-8")))
    for page in files.documentation_pages():
        source = sources.get(page.src_uri, DOCS / page.src_uri)
        page.content_string = _relinked(page.content_string, source, page.src_uri, files, config)
    return files


def _relinked(text: str, source: Path, uri: str, files: Files, config: MkDocsConfig) -> str:
    def replace(found: re.Match[str]) -> str:
        # MkDocs itself reports a link that leads nowhere.
        if not found["path"] or not (target := source.parent / found["path"]).exists():
            return found[0]
        return "](" + _link(uri, _publish(Path(os.path.normpath(target)), files, config))

    return _CODE_OR_LINK.sub(replace, text)


def _link(from_uri: str, to_uri: str) -> str:
    return posixpath.relpath(to_uri, posixpath.dirname(from_uri) or ".")


def _publish(path: Path, files: Files, config: MkDocsConfig) -> str:
    """Where a file or folder of the repository is on the site. It is added if need be."""
    if path in _ROOT_PAGES:
        return _ROOT_PAGES[path]
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    name = path.relative_to(ROOT).as_posix()
    is_page = path.is_dir() or path.suffix in _LANGUAGES
    # Web servers often hide names that start with a dot.
    uri = f"repository/{name}{'.md' * is_page}".replace("/.", "/dot-")
    if files.get_file_from_path(uri) is None:
        contents = {"abs_src_path": str(path)}
        if is_page:
            body = _listing(path, uri, files, config) if path.is_dir() else _source(path)
            contents = {"content": f"{_UNSEARCHED}# `{name}`\n\n{body}\n"}
        files.append(File.generated(config, uri, **contents, inclusion=InclusionLevel.NOT_IN_NAV))
    return uri


def _source(path: Path) -> str:
    fence = "`" * 8  # longer than any in the file
    return f"{fence}{_LANGUAGES[path.suffix]}\n{path.read_text('utf-8')}\n{fence}"


def _listing(folder: Path, uri: str, files: Files, config: MkDocsConfig) -> str:
    """Subfolders are only named, since one of them holds hundreds of runs."""
    return "\n".join(
        f"- `{path.name}/`, in the repository"
        if path.is_dir()
        else f"- [`{path.name}`]({_link(uri, _publish(path, files, config))})"
        for path in sorted(folder.iterdir())
        if not path.name.startswith((".", "__pycache__"))
    )
