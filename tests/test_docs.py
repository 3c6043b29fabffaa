import re
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.usefixtures("registry_restored")
def test_the_guide_to_extending_runs():
    guide = (Path(__file__).parents[1] / "docs/extending.md").read_text()
    names, results = {"__name__": __name__}, []
    for block in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(block, names)
        results.append(names["result"])
    noise, turned, far = results
    assert (noise.config["noise_level"], turned.config["angle"]) == (0.2, 0.1)
    assert [score.k for score in far.scores[2:]] == [10, 1000, 100_000]
