"""Builds the native libraries with CMake and Ninja. The metadata is in pyproject.toml."""

import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "scripts/build"))

import libraries  # noqa: E402
import toolchain  # noqa: E402


class BuildWithCMake(build_ext):
    def run(self) -> None:
        torch_root = toolchain.torch_root()
        if torch_root is None:
            raise SystemExit("gridood builds against torch: install torch 2.11 or newer first")
        toolchain.check_torch(torch_root)
        target = (ROOT if self.inplace else Path(self.build_lib).resolve()) / "gridood/ops/lib"
        libraries.install(ROOT, torch_root, target)

    def get_outputs(self) -> list[str]:
        return []

    def get_output_mapping(self) -> dict[str, str]:
        return {}


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        # The libraries use torch's stable ABI and nothing of Python's.
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension("gridood.ops.lib", sources=[])],
    cmdclass={"build_ext": BuildWithCMake, "bdist_wheel": WheelForAnyPython},
)
