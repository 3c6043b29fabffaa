"""Finds torch and nvcc for the build."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_OLDEST_NVCC = (11, 8)  # which added cudaLaunchKernelEx
_OLDEST_CARD = 80  # as in gridood/ops/cuda_support.py
# Machine code serves the later cards of its major version. The oldest PTX serves all the others.
_DEFAULT_ARCHITECTURES = "8.0+PTX;9.0;10.0;12.0"
_PROBE = "#include <cuda_bf16.h>\n#include <functional>\n__global__ void f() {}\n"
_FIND_TORCH = "import importlib.util as u; s = u.find_spec('torch'); print(s.origin if s else '')"


def torch_root() -> Path | None:
    """The torch package of the environment being installed into, or else of the build's own."""
    if given := os.environ.get("GRIDOOD_TORCH_ROOT"):
        return Path(given)
    # pip isolates a build through PYTHONPATH, which -E ignores.
    command = [sys.executable, "-E", "-c", _FIND_TORCH]
    if origin := subprocess.check_output(command, text=True).strip():
        return Path(origin).parent
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def check_torch(root: Path) -> None:
    header = root / "include/torch/headeronly/version.h"
    text = header.read_text() if header.exists() else ""
    version = [int(part) for part in re.findall(r"define TORCH_VERSION_M..OR (\d+)", text)]
    if version < [2, 11]:
        raise SystemExit(f"gridood needs the headers of torch 2.11 or newer; {root} lacks them")


def nvcc() -> str | None:
    """The CUDA compiler. GRIDOOD_CUDA=0 does without it, and GRIDOOD_CUDA=1 insists on it."""
    wanted = os.environ.get("GRIDOOD_CUDA", "")
    if wanted not in ("", "0", "1"):
        raise SystemExit(f"GRIDOOD_CUDA must be 0, 1 or unset, got {wanted!r}")
    if wanted == "0":
        return None
    home = os.environ.get("CUDA_HOME")
    places = [f"{home}/bin/nvcc"] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    found = next(filter(None, map(shutil.which, places)), None)
    if wanted == "1" and not found:
        raise SystemExit(f"GRIDOOD_CUDA=1 is set, but there is no {' or '.join(places)}")
    return found


def nvcc_error(compiler: str) -> str | None:
    """Why this nvcc cannot build the kernels, if so, and the cure."""
    release = re.search(r"release (\d+)\.(\d+)", _run(compiler, "--version").stdout)
    if not release or (int(release[1]), int(release[2])) < _OLDEST_NVCC:
        found = f"is {release[0]}" if release else "does not run"
        cure = "set CUDA_HOME to a toolkit of {}.{} or newer".format(*_OLDEST_NVCC)
        return f"{compiler} {found}: {cure}"
    if not (architectures := cuda_architectures(compiler)):
        return f"TORCH_CUDA_ARCH_LIST names no GPU from 8.0 on that {compiler} knows: unset it"
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.cu")
        source.write_text(_PROBE)
        host = [f"-ccbin={given}"] if (given := os.environ.get("CUDAHOSTCXX")) else []
        flags = [*host, *shlex.split(os.environ.get("CUDAFLAGS", "")), "-std=c++17"]
        target = "-arch=sm_" + architectures.split(";")[0].removesuffix("-real")
        probe = _run(compiler, *flags, target, "-c", str(source), "-o", f"{source}.o")
    if not probe.returncode:
        return None
    lines = probe.stdout.strip().splitlines() or ["no message"]
    cause = next((line for line in lines if "error" in line), lines[-1]).strip()
    return (
        f"{compiler} cannot compile with the host's C++ compiler ({cause}): "
        "set CUDAHOSTCXX to a g++ that it supports, or CUDA_HOME to a newer toolkit"
    )


def cuda_architectures(compiler: str | None = None) -> str:
    """TORCH_CUDA_ARCH_LIST, such as "8.0;9.0+PTX", in CMake's spelling.

    Containers set that variable for torch's sake. So cards too old for the kernels are left out,
    and so are those that `compiler` does not know.
    """
    known = _run(compiler, "--list-gpu-code").stdout.split() if compiler else None
    entries = os.environ.get("TORCH_CUDA_ARCH_LIST") or _DEFAULT_ARCHITECTURES
    names, ptx_left_out = [], False
    for entry in re.findall(r"[^; ]+", entries):
        match = re.fullmatch(r"(\d+)\.(\d)([af]?)(\+PTX)?", entry)
        if not match:
            raise SystemExit(f"TORCH_CUDA_ARCH_LIST takes the forms 8.0 and 9.0+PTX, got {entry!r}")
        number = match[1] + match[2]
        if int(number) >= _OLDEST_CARD and (known is None or f"sm_{number}" in known):
            names.append(number + match[3] + ("" if match[4] else "-real"))
        else:
            ptx_left_out |= bool(match[4])
    if names and ptx_left_out:
        names[-1] = names[-1].removesuffix("-real")  # Newer cards were meant to be served.
    return ";".join(names)


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
    except OSError as error:
        return subprocess.CompletedProcess(command, 1, str(error))
