"""Loads the native libraries, and says which backend serves each op and why."""

import ctypes
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch

from gridood.ops import cuda_support

OPS = (
    "grid_code",
    "block_logdet",
    "gated_logdet",
    "greedy_map",
    "kwta_settle",
    "leabra_update",
    "lstm_step",
    "encoder_layer",
)
_CPU_ONLY = ("encoder_layer",)
LIBRARY_FOLDER = Path(__file__).parent / "lib"
CPU_LIBRARY = LIBRARY_FOLDER / "libgridood_cpu.so"
CUDA_LIBRARY = LIBRARY_FOLDER / "libgridood_cuda.so"
CUDA_BUILD_FACTS = LIBRARY_FOLDER / "cuda.json"


class ReferenceFallbackWarning(UserWarning):
    """An op ran as plain PyTorch because its device has no native kernel."""


@dataclass(frozen=True)
class Backend:
    """What runs `op` on one type of device."""

    op: str
    device: str
    name: str  # "cpu-<SIMD level>", "cuda", "reference" or "unavailable"
    reason: str


def _load(path: Path, if_missing: str) -> str | None:
    """Register a library's kernels with torch. Returns the reason if that could not be done."""
    if choice := os.environ.get("GRIDOOD_BACKEND"):
        if choice != "reference":
            raise ValueError(f"GRIDOOD_BACKEND must be 'reference' or unset, got {choice!r}")
        return "GRIDOOD_BACKEND=reference is set"
    if not path.exists():
        return if_missing
    try:
        torch.ops.load_library(str(path))
    except OSError as error:
        return f"{path.name} did not load: {error.__cause__ or error}"
    return None


def _start_cpu() -> tuple[str, str]:
    if failure := _load(CPU_LIBRARY, "the CPU library is not built: run `pip install .`"):
        return "reference", failure
    library = ctypes.CDLL(str(CPU_LIBRARY))
    library.gridood_simd_levels.restype = ctypes.c_char_p
    levels = library.gridood_simd_levels().decode().split()  # widest first
    forced = os.environ.get("GRIDOOD_SIMD")
    if not forced:
        return f"cpu-{levels[0]}", "the widest SIMD level that this processor has"
    if not library.gridood_use_simd(forced.encode()):
        raise ValueError(
            f"GRIDOOD_SIMD must be one of {', '.join(levels)} on this processor, got {forced!r}"
        )
    return f"cpu-{forced}", f"GRIDOOD_SIMD={forced} is set"


def _start_cuda() -> None:
    missing = "gridood was built without nvcc: install the CUDA toolkit, then gridood again"
    failure = cuda_support.obstacle_here(CUDA_BUILD_FACTS) if CUDA_LIBRARY.exists() else None
    failure = failure or _load(CUDA_LIBRARY, missing)
    _STARTED["cuda"] = ("reference", failure) if failure else ("cuda", "the CUDA library is loaded")


_STARTED = {"cpu": _start_cpu(), "cuda": ("unavailable", "torch finds no GPU")}
if torch.version.cuda is None:
    _STARTED["cuda"] = "unavailable", f"torch {torch.__version__} is built without CUDA"
else:
    # Runs when torch starts CUDA, before any tensor is on a GPU. Asking about the GPUs at import
    # would start CUDA now, and break programs that fork.
    torch.cuda._lazy_call(_start_cuda)
_warned: set[str] = set()


def _serving(device_type: str) -> tuple[str, str]:
    return _STARTED.get(device_type, ("reference", f"there is no native {device_type} kernel"))


def backend(op: str, device: torch.device | str = "cpu") -> Backend:
    """Say what runs `op` on `device`, and why."""
    if op not in OPS:
        raise ValueError(f"op must be one of {', '.join(OPS)}, got {op!r}")
    device_type = torch.device(device).type
    if device_type == "cuda" and torch.cuda.is_available():
        torch.cuda.init()
    name, reason = _serving(device_type)
    if op in _CPU_ONLY and device_type == "cuda" and name != "unavailable":
        name, reason = "reference", "its kernel is for the CPU alone: a GPU runs torch's own"
    return Backend(op, device_type, name, reason)


def has_kernel(op: str, device: torch.device | str) -> bool:
    """Whether `op` runs natively on tensors of `device`."""
    return backend(op, device).name != "reference"


def backends() -> list[Backend]:
    """List every op's backend on the CPU and on CUDA."""
    return [backend(op, device) for device in _STARTED for op in OPS]


def warn_of_reference(device: torch.device) -> None:
    """Warn the first time that the reference stands in on a type of device."""
    if device.type not in _warned:
        _warned.add(device.type)
        warnings.warn(
            f"gridood's ops run as plain PyTorch on {device.type}, which is slower: "
            f"{_serving(device.type)[1]}",
            ReferenceFallbackWarning,
            stacklevel=2,
        )
