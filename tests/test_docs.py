import re
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.usefixtures("registry_restored")
def test_the_guide_to_extending_runs():
    guide = (Path(__file__).parents[1] / "docs/extending.md").read_text("utf-8")
    names, results = {"__name__": __name__}, []
    for block in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(block, names)
        results.append(names["result"])
    noise, turned, far = results
    assert (noise.config["noise_level"], turned.config["angle"]) == (0.2, 0.1)
    assert [score.k for score in far.scores[2:]] == [10, 1000, 100_000]


@pytest.mark.slow
def test_the_readme_runs():
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    assert (names["picks"].shape, names["attention"].out_features) == ((32, 20), 64)
    assert names["result"].config["reasoner"] == "transformer"


def test_every_link_between_the_pages_leads_somewhere():
    root, broken = Path(__file__).parents[1], []
    for page in (root / "README.md", *root.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([^)#:\s]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
