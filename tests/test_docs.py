"""The manual's code runs, and its links lead somewhere. docs/contributing.md has the markers."""

import pkgutil
import re
import shutil
from pathlib import Path

import api_table
import griffe
import pytest
from doc_runner import run_page

from gridood.report.page import write_beside_others
from gridood.sweeps.store import read_store

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def empty_folder(tmp_path, monkeypatch, registry_restored):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.slow
@pytest.mark.usefixtures("empty_folder")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_code_runs(page):
    run_page(page.read_text("utf-8"), str(page))


@pytest.mark.usefixtures("empty_folder")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```python\nx = 1\n```\n```python\nassert x == 2, 'shared'\n```", "shared"),
        ("<!-- setup\nx = 1\n-->\n```python\nassert x == 2, 'set up'\n```", "set up"),
        ("```sh\ngridood run analogy \\\n  --no-such-flag\n```", "Unrecognized"),
        ("    torchrun -m gridood run analogy --steps -1 > log", "steps"),
        ("```sh\ncd x && gridood run analogy --heads 2\n```", "no effect"),
        ("```sh\ngridood sweep analogy --vary method=nothing --out x\n```", "status 2"),
        ("```sh\ngridood reproduce 99\n```", "status 2"),
        ("```sh\ngridood evaluate RUN --steps 5\n```", "only settings of the tests"),
        ("```sh\ngridood select rows.npy\n```", "-k"),
        ("<!-- run -->\n```sh\ngridood inspect nowhere\n```", "status 1"),
        ("<!-- not run -->\n```python\nx\n```", "needs its text"),
        ("<!-- not run: needs a GPU -->\n\nText.\n```python\nx\n```", "right before"),
        ("<!-- skip -->\n```python\nx\n```", "expected setup"),
    ],
)
def test_a_wrong_page_fails(text, message):
    with pytest.raises(AssertionError, match=message):
        run_page(text, "page.md")


def test_a_marked_command_runs_briefly_under_its_own_name(empty_folder):
    text = """
<!-- file: long.toml -->
```toml
task = "analogy"
budget = "paper"
```
<!-- run -->
```sh
gridood run --config long.toml
```
<!-- not run: needs a GPU -->
```python
raise RuntimeError
```
"""
    run_page(text, "page.md")
    assert [spec.steps for spec in read_store(empty_folder / "runs").runs] == [2]
    assert (empty_folder / "runs/analogy-dpp-paper-seed0").is_dir()


@pytest.mark.slow
def test_the_reference_is_current():
    page = api_table.PAGE.read_text("utf-8")
    assert page == api_table.with_tables(page), "Run `python scripts/site/api_table.py`."


def test_a_name_without_a_docstring_stops_the_reference():
    with pytest.raises(ValueError, match=r"gridood\.bare needs a docstring"):
        api_table.row("gridood.bare", griffe.Function("bare"))


def test_a_report_in_a_fresh_clone_replaces_the_pictures_that_the_pages_show(tmp_path):
    text = "".join(page.read_text("utf-8") for page in PAGES)
    pictures = set(re.findall(r"results/(figure-[\w.-]+\.png)", text))
    assert pictures
    (tmp_path / ".gridood").mkdir()
    for name in (*pictures, ".gridood/written.json"):
        shutil.copy(ROOT / "results" / name, tmp_path / name)
    written = write_beside_others(tmp_path, dict.fromkeys(pictures, b"new"), "report")
    assert set(written.values()) == pictures, "Commit results/.gridood/written.json with them."


def test_every_dotted_name_in_the_pages_exists():
    # Names in a path, an address or a file's name do not count, nor do torch's `torch.ops.gridood`.
    dotted = re.compile(r"(?<![\w./-])gridood(?:\.\w+)+")
    names = {name for page in PAGES for name in dotted.findall(page.read_text("utf-8"))}
    assert len(names) > 30
    assert [name for name in sorted(names) if not exists(name)] == []


def exists(name):
    try:
        value_of(name)
    except (ImportError, AttributeError):
        return False
    return True


def value_of(name):
    package, _, attribute = name.rpartition(".")
    return getattr(pkgutil.resolve_name(package), attribute)


def test_every_link_between_the_pages_leads_somewhere():
    broken = []
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        for path, anchor in re.findall(r"\]\(([^)#:\s]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
