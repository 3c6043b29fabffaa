import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / name))["main"]()


@pytest.mark.slow
def test_position_encoding_carries_to_far_places():
    # Ignoring position, the best guess is any one of three beads: about 45% with shared colours.
    assert min(run("position_encoding.py").values()) > 0.65


def test_diverse_selection():
    figures = run("diverse_selection.py")
    assert figures["log-det after"] > figures["log-det before"] + 10
    assert figures["topics in 8 greedy picks"] == 8
