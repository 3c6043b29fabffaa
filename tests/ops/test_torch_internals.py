import re
import subprocess
import sys
from pathlib import Path

import pytest

import gridood
from gridood.ops import torch_internals


def test_this_torch_has_every_private_name():
    assert torch_internals.AVAILABLE


@pytest.mark.slow
def test_the_ops_work_with_any_one_of_them_gone():
    program = Path(__file__).with_name("without_private_names.py")
    names = list(torch_internals.PRIVATE_NAMES)
    done = subprocess.run([sys.executable, program, *names], capture_output=True, text=True)
    assert done.stdout.split() == names, done.stderr


def test_no_other_file_uses_a_private_name_of_torch():
    private = re.compile(r"\b(torch|forward_ad|nn)(\.\w+)*\._[A-Za-z]|from torch\S* import.*\b_")
    files = Path(gridood.__file__).parent.rglob("*.py")
    assert [path.name for path in files if private.search(path.read_text())] == [
        "torch_internals.py"
    ]
