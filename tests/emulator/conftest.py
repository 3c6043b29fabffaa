import os
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def build():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("build.py"))))


@pytest.fixture(scope="session")
def run_cases():
    """Run the cases of a driver whose names start with one of the prefixes."""

    def run(driver, *prefixes):
        # The leak checker needs ptrace, which containers often forbid.
        options = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
        return subprocess.run(
            [driver, *prefixes],
            env=os.environ | options,
            capture_output=True,
            text=True,
            timeout=600,
        )

    return run
