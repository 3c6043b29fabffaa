"""Runs a test on every implementation of the ops, and deselects those that this machine lacks."""

import collections
import ctypes
import functools
import importlib.util
import os
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import hypothesis
import pytest
import torch

from gridood import ops
from gridood.ops import native

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

NATIVE = ["avx512", "avx2", "baseline", "emulator", "cuda"]
BACKEND_FIXTURES = ("backend", "native_backend", "device_backend")
BACKEND_MARKS = {
    "avx512": pytest.mark.simd("avx512"),
    "avx2": pytest.mark.simd("avx2"),
    "emulator": pytest.mark.emulator,
    "cuda": pytest.mark.cuda,
}

DESELECTED = pytest.StashKey[dict[str, int]]()  # How many tests, by what they lack.


@functools.cache
def missing_cuda():
    found = ops.backend("grid_code", "cuda")
    return None if found.name == "cuda" else f"CUDA ({found.reason})"


@functools.cache
def missing_simd(level):
    if not ops.backend("grid_code").name.startswith("cpu-"):
        return None  # A broken build must fail its tests.
    levels = ctypes.CDLL(str(native.CPU_LIBRARY)).gridood_simd_levels
    levels.restype = ctypes.c_char_p
    return None if level in levels().decode().split() else f"{level} (not on this processor)"


@functools.cache
def missing_oracle(package):
    return None if importlib.util.find_spec(package) else f"{package} (not installed)"


def missing_for(item):
    checks = {"simd": missing_simd, "oracle": missing_oracle}
    if os.environ.get("GRIDOOD_REQUIRE_CUDA") != "1":
        checks["cuda"] = missing_cuda
    marks = (mark for mark in item.iter_markers() if mark.name in checks)
    return next(filter(None, (checks[mark.name](*mark.args) for mark in marks)), None)


def pytest_itemcollected(item):
    """Marks a test by its backend, even where it chose the fixture's parameters itself."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    for fixture in BACKEND_FIXTURES:
        if mark := BACKEND_MARKS.get(parameters.get(fixture)):
            item.add_marker(mark)
    if item.get_closest_marker("emulator"):  # The first of them builds it.
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(trylast=True)  # After -k and -m, so that only wanted tests are counted.
def pytest_collection_modifyitems(config, items):
    absent = {item: missing for item in items if (missing := missing_for(item))}
    items[:] = [item for item in items if item not in absent]
    config.hook.pytest_deselected(items=list(absent))
    config.stash[DESELECTED] = dict(collections.Counter(absent.values()))
    if hasattr(config, "workeroutput"):
        config.workeroutput["deselected"] = config.stash[DESELECTED]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist only the workers collect, and they all find the same."""
    if deselected := getattr(node, "workeroutput", {}).get("deselected"):
        node.config.stash[DESELECTED] = deselected


def pytest_terminal_summary(terminalreporter, config):
    if deselected := config.stash.get(DESELECTED, None):
        counts = (f"{count} for {missing}" for missing, count in sorted(deselected.items()))
        terminalreporter.write_line(f"Tests deselected: {', '.join(counts)}")


@pytest.hookimpl(tryfirst=True)  # Before any skip.
def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and missing_cuda():
        pytest.fail(f"GRIDOOD_REQUIRE_CUDA=1 is set, but there is no {missing_cuda()}", False)


@dataclass
class Backend:
    name: str
    ops: ModuleType
    device: torch.device

    def __call__(self, op, *args, **options):
        """Run an op on CPU tensors, and bring the result back. Gradients flow through."""
        moved = [arg.to(self.device) if torch.is_tensor(arg) else arg for arg in args]
        result = getattr(self.ops, op)(*moved, **options)
        return result.cpu() if torch.is_tensor(result) else tuple(part.cpu() for part in result)


@functools.cache
def emulated_kernels():
    build = runpy.run_path(str(Path(__file__).parent / "emulator/build.py"))
    table = ctypes.CDLL(str(build["shared_library"]())).gridood_emulated_kernels
    table.restype = ctypes.c_void_p
    return ctypes.c_void_p(table())


def use_backend(name):
    if name == "reference":
        yield Backend(name, ops.reference, torch.device("cpu"))
    elif name == "cuda":
        yield Backend(name, ops, torch.device("cuda", torch.cuda.current_device()))
    else:
        default = ops.backend("grid_code")
        assert default.name.startswith("cpu-"), default.reason
        library = ctypes.CDLL(str(native.CPU_LIBRARY))
        if name == "emulator":
            library.gridood_use_kernels(emulated_kernels())
        elif name != "cpu":
            assert library.gridood_use_simd(name.encode())
        yield Backend(name, ops, torch.device("cpu"))
        library.gridood_use_simd(default.name.removeprefix("cpu-").encode())


@pytest.fixture(params=["reference", *NATIVE])
def backend(request):
    yield from use_backend(request.param)


@pytest.fixture(params=NATIVE)
def native_backend(request):
    yield from use_backend(request.param)


@pytest.fixture(params=["cpu", "cuda"])
def device_backend(request):
    """One backend per device, for slow tests of what lies above the kernels."""
    yield from use_backend(request.param)


@pytest.fixture
def gpu(request):
    assert request.node.get_closest_marker("cuda"), "a test that uses a GPU needs the `cuda` mark"
    return torch.device("cuda", torch.cuda.current_device())


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _saved_runs_are_not_drawn(request, monkeypatch):
    """A plot takes longer than a small run does. A test that needs one has the `draws` mark."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("gridood.runs.folder._plot_file", lambda result: b"no plot")


@pytest.fixture
def blank_pictures(monkeypatch):
    """A page's figures are built, but not laid out or encoded, which is most of their cost."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture
def registry_restored():
    """Forgets the parts that a test registers, and the plugins that it loads."""
    from gridood.runs import registry

    tables = [registry.parts_of(kind) for kind in registry.kinds()]
    before = [dict(table) for table in tables]
    yield
    for table, earlier in zip(tables, before, strict=True):
        table.clear()
        table.update(earlier)
    for name in [name for name in sys.modules if name.startswith("_gridood_plugin_")]:
        del sys.modules[name]
