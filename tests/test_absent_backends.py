"""What conftest.py does with tests whose backend this machine lacks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
SAMPLE = """
import pytest

def test_plain(): pass

@pytest.mark.cuda
def test_marked(): pass

@pytest.mark.cuda
@pytest.mark.skipif(True, reason="no GPU")
def test_marked_and_skipped(): pass

@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_with_its_own_backends(backend): pass

@pytest.mark.cuda
def test_unwanted(): pass

@pytest.mark.simd("baseline")
def test_present_level(): pass

@pytest.mark.simd("avx1024")
def test_absent_level(): pass

@pytest.mark.oracle("torch")
def test_present_oracle(): pass

@pytest.mark.oracle("no_such_package")
def test_absent_oracle(): pass

def test_real_skip(): pytest.skip("a real reason")
"""


def run_sample(folder, *arguments, require_cuda):
    shutil.copy(HERE / "conftest.py", folder)
    (folder / "test_sample.py").write_text(SAMPLE)
    settings = ["-c", HERE.parent / "pyproject.toml", "--rootdir", folder, "--confcutdir", folder]
    return subprocess.run(
        [sys.executable, "-m", "pytest", *settings, "-k", "not unwanted", *arguments, folder],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "GRIDOOD_REQUIRE_CUDA": require_cuda},
        capture_output=True,
        text=True,
    )


def deselections(output):
    (line,) = (line for line in output.splitlines() if line.startswith("Tests deselected: "))
    return line


def test_they_are_deselected_in_one_line_even_under_xdist(tmp_path):
    result = run_sample(tmp_path, "--numprocesses", "1", require_cuda="0")
    assert result.returncode == 0, result.stdout
    line = deselections(result.stdout)
    assert line.startswith("Tests deselected: 3 for CUDA (")
    assert line.endswith(
        "1 for avx1024 (not on this processor), 1 for no_such_package (not installed)"
    )
    assert "3 passed, 1 skipped" in result.stdout
    assert "a real reason" in result.stdout


def test_a_required_gpu_fails_every_marked_test(tmp_path):
    result = run_sample(tmp_path, require_cuda="1")
    assert result.returncode == 1
    assert "3 passed, 1 skipped, 3 deselected, 3 errors" in result.stdout
    assert "GRIDOOD_REQUIRE_CUDA=1 is set, but there is no CUDA (" in result.stdout
    assert "CUDA" not in deselections(result.stdout)
