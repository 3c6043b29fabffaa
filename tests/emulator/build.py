"""Compiles the CUDA sources for the CPU. Objects are cached by what went into them."""

import fcntl
import functools
import hashlib
import os
import pathlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

HERE = pathlib.Path(__file__).resolve().parent
SOURCES = HERE.parents[1] / "csrc"
# Outside the checkout, so that a fresh clone compiles only what differs from an earlier one.
CACHE = pathlib.Path(
    os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gridood/emulator"
).expanduser()
COMPILER = os.environ.get("CXX", "g++")

SANITIZERS = {
    "address": ("-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
    "thread": ("-fsanitize=thread",),
}
# The kernels spell out their fused multiply-adds, and to_turns must not gain one.
COMMON_FLAGS = ("-std=c++17", "-ffp-contract=off", "-Wno-psabi", "-fPIC", "-fvisibility=hidden")
# Like nvcc, the kernels read arrays through wider types.
KERNEL_FLAGS = ("-fno-strict-aliasing", "-fno-math-errno")
# Translated PTX is long and already optimised, so the time saved in compiling it outweighs the time
# lost in running it. Its registers must fit a fiber's stack.
PTX_FLAGS = ("-O0", "-fwrapv", "-frounding-math", "-Werror=frame-larger-than=90000")
# These give the PTX that the default build ships.
NVCC_FLAGS = ("-std=c++17", "-DNDEBUG", "-arch=compute_80", "-code=compute_80")
if "CUDAHOSTCXX" in os.environ:
    NVCC_FLAGS += (f"-ccbin={os.environ['CUDAHOSTCXX']}",)


def shared_library() -> pathlib.Path:
    """A library, built for speed, whose `gridood_emulated_kernels()` returns the CUDA table."""
    return _link([*_kernels(SOURCES, ("-O3",)), *_emulator()], ("-shared",), ".so")


def emulator_driver(sanitizer: str, sources: pathlib.Path = SOURCES) -> pathlib.Path:
    """The driver over the CUDA kernels under `sources`."""
    flags = SANITIZERS[sanitizer]
    table = _compile(HERE / "driver" / "emulator_table.cpp", ("-O1",))
    kernels = _kernels(sources, ("-Og", "-g1", *flags))
    return _link([*_driver(), table, *kernels, *_emulator()], flags)


def ptx_driver(nvcc: str, sources: pathlib.Path = SOURCES) -> pathlib.Path:
    """The driver over nvcc's own host objects, whose launches run a translation of its PTX."""
    address = "-fsanitize=address"
    objects = [
        *_driver(),
        _compile(HERE / "driver" / "emulator_table.cpp", ("-O1",)),
        _compile(HERE / "ptx" / "machine.cpp", ("-O2", "-g1", address, *_processor_flags())),
        _nvcc_object(nvcc, HERE / "ptx" / "cudart.cpp"),
        _nvcc_object(nvcc, HERE / "runtime.cpp"),
        _scheduler(),
    ]

    def host_and_device(source: pathlib.Path) -> tuple[pathlib.Path, pathlib.Path]:
        host = _nvcc_object(nvcc, source, sources)
        return host, ptx_object(host.with_suffix(".ptx"))

    files = [*sorted(sources.glob("*/*.cu")), HERE / "ptx" / "intrinsics_cases.cu"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects += [each for pair in pool.map(host_and_device, files) for each in pair]
    return _link(objects, (address,))


def ptx_object(ptx: pathlib.Path) -> pathlib.Path:
    """The kernels of a PTX file, translated to C++ and compiled."""
    flags = (*COMMON_FLAGS, *PTX_FLAGS, *KERNEL_FLAGS, *_processor_flags())
    translator = sorted((HERE / "ptx").glob("*.py"))
    inputs = [ptx, *translator, *_with_includes(HERE / "ptx" / "machine.h", [HERE])]

    def make(output: pathlib.Path) -> None:
        translation = output.with_suffix(".cpp")
        _run(sys.executable, HERE / "ptx" / "translate.py", ptx, translation)
        _run(COMPILER, *flags, f"-I{HERE}", "-c", translation, "-o", output)

    return _cached(f"ptx-{_digest([*flags, *(file.read_text() for file in inputs)])}.o", make)


def cpu_driver(vector_bytes: int) -> pathlib.Path:
    """The driver over the CPU kernels, tiled for vectors of that size on any processor."""
    sanitize = SANITIZERS["address"]
    level = ("-DGRIDOOD_LEVEL=checked", f"-DGRIDOOD_VECTOR_BYTES={vector_bytes}")
    objects = [
        _compile(SOURCES / "cpu" / "level.cpp", ("-O0", "-g1", *sanitize, *level)),
        _compile(SOURCES / "greedy_select" / "level.cpp", ("-O0", "-g1", *sanitize, *level)),
        _compile(SOURCES / "rotary" / "level.cpp", ("-O0", "-g1", *sanitize, *level)),
        _compile(SOURCES / "cpu" / "reasoners.cpp", ("-O0", "-g1", *sanitize, *level)),
        _compile(HERE / "driver" / "cpu_only.cpp", ("-O1",)),
        _compile(SOURCES / "cpu" / "scratch.cpp", ("-Og", "-g1", *sanitize)),
        _compile(HERE / "driver" / "cpu_table.cpp", ("-O1",)),
    ]
    return _link([*_driver(), *objects], sanitize)


def _kernels(sources: pathlib.Path, flags: Sequence[str]) -> list[pathlib.Path]:
    flags = (*flags, *KERNEL_FLAGS, *_processor_flags())
    return [_compile(source, flags, sources) for source in sorted(sources.glob("*/*.cu"))]


def _emulator() -> list[pathlib.Path]:
    return [_scheduler(), _compile(HERE / "runtime.cpp", ("-O2", *_processor_flags()))]


def _scheduler() -> pathlib.Path:
    flags = ("-O2", "-fcf-protection=none", *_processor_flags())  # Fibers break a shadow stack.
    return _compile(HERE / "scheduler.cpp", flags)


def _driver() -> list[pathlib.Path]:
    """The cases and their oracles. They need no sanitizer, so every driver shares them."""
    folder = HERE / "driver"
    files = [folder / "main.cpp", *sorted(folder.glob("*_cases.cpp"))]
    return [_compile(file, ("-O1",)) for file in files]


@functools.cache
def _processor_flags() -> tuple[str, ...]:
    """Without these, every fma and rint is a library call."""
    features = set(pathlib.Path("/proc/cpuinfo").read_text().split())
    return ("-mavx2", "-mfma", "-mf16c") if {"avx2", "fma", "f16c"} <= features else ()


@functools.cache
def _version(compiler: str) -> str:
    return subprocess.check_output([compiler, "--version"], text=True)


def _with_includes(source: pathlib.Path, folders: Sequence[pathlib.Path]) -> list[pathlib.Path]:
    """`source` and every file of ours that it includes, however indirectly."""
    found = [source]
    for file in found:
        for name in re.findall(r'^#include ["<](.+?)[">]', file.read_text(), re.MULTILINE):
            paths = (folder / name for folder in (file.parent, *folders))
            path = next((path for path in paths if path.is_file()), None)
            if path and path not in found:
                found.append(path)
    return found


def _compile(
    source: pathlib.Path, flags: Sequence[str], sources: pathlib.Path = SOURCES
) -> pathlib.Path:
    folders = (sources, HERE, HERE / "shim")
    flags = (*COMMON_FLAGS, *flags)
    texts = [file.read_text() for file in _with_includes(source, folders)]
    arguments = [*flags, *(f"-I{folder}" for folder in folders), "-x", "c++", "-c", str(source)]
    name = f"{source.stem}-{_digest([*flags, *texts])}.o"
    return _cached(name, lambda output: _run(COMPILER, *arguments, "-o", output))


def _nvcc_object(nvcc: str, source: pathlib.Path, sources: pathlib.Path = SOURCES) -> pathlib.Path:
    """Compiles over CUDA's own headers. The PTX of a .cu file is kept beside the object."""
    folders = (sources, HERE)
    texts = [file.read_text() for file in _with_includes(source, folders)]
    digest = _digest([_version(nvcc), *NVCC_FLAGS, *texts])
    name = f"{source.parent.name}-{source.stem}-{digest}"

    def make(output: pathlib.Path) -> None:
        keep = ("--keep", "--keep-dir", output.parent)
        _run(nvcc, *NVCC_FLAGS, *(f"-I{f}" for f in folders), *keep, "-c", source, "-o", output)
        if source.suffix == ".cu":
            (output.parent / f"{source.stem}.ptx").rename(CACHE / f"{name}.ptx")

    return _cached(f"{name}.o", make)


def _link(objects: Sequence[pathlib.Path], flags: Sequence[str], suffix: str = "") -> pathlib.Path:
    digest = _digest([*flags, *(file.name for file in objects)])
    command = (COMPILER, *flags, "-pthread", *objects)
    return _cached(f"kernels-{digest}{suffix}", lambda output: _run(*command, "-o", output))


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join([_version(COMPILER), *parts]).encode()).hexdigest()[:16]


def _run(*command: str | pathlib.Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{result.stderr}")


def _cached(name: str, make: Callable[[pathlib.Path], None]) -> pathlib.Path:
    """Makes a file unless it exists. Of several processes, one builds and all wait."""
    output = CACHE / name
    if output.exists():
        return output
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                make(pathlib.Path(scratch, name))
                pathlib.Path(scratch, name).rename(output)
    return output


if __name__ == "__main__":
    print(shared_library())
