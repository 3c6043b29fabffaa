"""Builds the native libraries with CMake and Ninja, and does without CUDA's if it has to."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import toolchain

_NO_NVCC = "no nvcc was found or GRIDOOD_CUDA=0 was set: provide the CUDA toolkit"


def install(source: Path, torch_root: Path, target: Path) -> None:
    nvcc = toolchain.nvcc()
    error = toolchain.nvcc_error(nvcc) if nvcc else _NO_NVCC
    settings = [
        "-DCMAKE_BUILD_TYPE=Release",
        f"-DTORCH_ROOT={torch_root}",
        f"-DGRIDOOD_STRICT={os.environ.get('GRIDOOD_STRICT') == '1'}",
    ]
    # A fresh folder: pip's isolated CMake and Ninja are gone by the next build.
    with tempfile.TemporaryDirectory() as folder:

        def build(*more: str) -> bool:
            configure = ["-S", str(source), "-B", folder, "-GNinja", *settings, *more]
            return _cmake(*configure) and _cmake("--build", folder)

        if error is None:
            architectures = toolchain.cuda_architectures(nvcc)
            print(f"gridood: compiling the CUDA kernels for {architectures}", file=sys.stderr)
            cuda = [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DCMAKE_CUDA_ARCHITECTURES={architectures}"]
            if not build("-DGRIDOOD_CUDA=ON", *cuda):
                error = f"the build with {nvcc} failed: `pip install -v` shows what to mend"
        if error and os.environ.get("GRIDOOD_CUDA") == "1":
            raise SystemExit(f"GRIDOOD_CUDA=1 is set, but {error}")
        if error and not build("-DGRIDOOD_CUDA=OFF"):
            raise SystemExit("gridood's native build failed: see the output above")
        for stale in target.glob("*"):
            stale.unlink()
        if not _cmake("--install", folder, "--prefix", str(target)):
            raise SystemExit(f"gridood's libraries could not be copied to {target}")
    if error:
        message = f"gridood was built without CUDA, since {error}, and install gridood again"
        (target / "why-no-cuda.txt").write_text(message)
        print(message, file=sys.stderr)


def _cmake(*arguments: str) -> bool:
    return subprocess.call(["cmake", *arguments]) == 0
