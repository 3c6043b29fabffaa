"""Loads the native libraries, and says which backend serves each op and why."""

import ctypes
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch

from gridood.ops import cuda_support, torch_internals

OPS = (
    "grid_code",
    "block_logdet",
    "gated_logdet",
    "inv_quad_logdet",
    "greedy_map",
    "greedy_select",
    "kwta_settle",
    "leabra_update",
    "lstm_step",
    "encoder_layer",
    "rotary",
)
_CPU_ONLY = ("encoder_layer",)
LIBRARY_FOLDER = Path(__file__).parent / "lib"
CPU_LIBRARY = LIBRARY_FOLDER / "libgridood_cpu.so"
CUDA_LIBRARY = LIBRARY_FOLDER / "libgridood_cuda.so"
CUDA_BUILD_FACTS = LIBRARY_FOLDER / "cuda.json"
WHY_NO_CUDA = LIBRARY_FOLDER / "why-no-cuda.txt"  # The build writes it, since pip hides its output.
# The cards that the CUDA library cannot run on, each with the reason, when it runs on others.
UNSERVED_CARDS: dict[torch.device, str] = {}


class ReferenceFallbackWarning(UserWarning):
    """An op ran as plain PyTorch because its device has no native kernel."""


@dataclass(frozen=True)
class Backend:
    """The implementation that runs an op on one type of device.

    Attributes:
        op: The op's name.
        device: The type of device, such as `"cpu"` or `"cuda"`.
        name: `"cuda"` or a name such as `"cpu-avx2"` for a native kernel, `"reference"` for plain
            PyTorch, or `"unavailable"` if torch cannot use the device.
        reason: Why this implementation is used.
    """

    op: str
    device: str
    name: str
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
    if not hasattr(library, "gridood_has_bfloat16"):
        raise ImportError(f"{CPU_LIBRARY} is from an earlier release: install gridood again")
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
    missing = WHY_NO_CUDA.read_text() if WHY_NO_CUDA.exists() else missing
    errors = cuda_support.errors_by_card(CUDA_BUILD_FACTS) if CUDA_LIBRARY.exists() else [None]
    if failure := errors[0] if all(errors) else _load(CUDA_LIBRARY, missing):
        _STARTED["cuda"] = "reference", failure
        return
    UNSERVED_CARDS.update({torch.device("cuda", i): why for i, why in enumerate(errors) if why})
    exceptions = "".join(f", but not for {card}" for card in UNSERVED_CARDS)
    _STARTED["cuda"] = "cuda", f"the CUDA library is loaded{exceptions}"


def start_cuda_late() -> bool:
    """Load the CUDA library if torch has not had that done. Says whether this call tried to."""
    if waiting := _STARTED["cuda"] == _NO_GPU:
        _start_cuda()
    return waiting


_NO_GPU = "unavailable", "torch finds no GPU"
_STARTED = {"cpu": _start_cpu(), "cuda": _NO_GPU}
if torch.version.cuda is None:
    _STARTED["cuda"] = "unavailable", f"torch {torch.__version__} is built without CUDA"
elif torch_internals.AVAILABLE:
    # Runs when torch starts CUDA, before any tensor is on a GPU. Asking about the GPUs at import
    # would start CUDA now, and break programs that fork.
    torch_internals.when_cuda_starts(_start_cuda)
_warned: set[tuple[str, str]] = set()
# Whether the processor has instructions for bfloat16 products, which torch then uses.
CPU_HAS_BFLOAT16 = _STARTED["cpu"][0] != "reference" and bool(
    ctypes.CDLL(str(CPU_LIBRARY)).gridood_has_bfloat16()
)


def _serving(device: torch.device) -> tuple[str, str]:
    if UNSERVED_CARDS and device == torch.device("cuda"):
        device = torch.device("cuda", torch.cuda.current_device())
    if device in UNSERVED_CARDS:
        return "reference", UNSERVED_CARDS[device]
    return _STARTED.get(device.type, ("reference", f"there is no native {device.type} kernel"))


def backend(op: str, device: torch.device | str = "cpu") -> Backend:
    """Say which implementation runs the op named `op` on `device`, and why."""
    if op not in OPS:
        raise ValueError(f"op must be one of {', '.join(OPS)}, got {op!r}")
    device_type = torch.device(device).type
    if device_type == "cuda" and torch.cuda.is_available():
        torch.cuda.init()
        start_cuda_late()
    name, reason = _serving(torch.device(device))
    if op in _CPU_ONLY and device_type == "cuda" and name != "unavailable":
        name, reason = "reference", "its kernel is for the CPU alone: a GPU runs torch's own"
    return Backend(op, device_type, name, reason)


def has_kernel(op: str, device: torch.device | str) -> bool:
    """Whether `op` runs natively on tensors of `device`."""
    # "unavailable" is what an AMD GPU gets, which torch also calls cuda.
    return backend(op, device).name not in ("reference", "unavailable")


def backends() -> list[Backend]:
    """List every op's backend on the CPU and on CUDA."""
    return [backend(op, device) for device in _STARTED for op in OPS]


def warn_of_reference(device: torch.device) -> None:
    """Warn the first time that the reference stands in on a type of device, for each reason."""
    reason = _serving(device)[1]
    if (device.type, reason) not in _warned:
        _warned.add((device.type, reason))
        where = device if device in UNSERVED_CARDS else device.type
        warnings.warn(
            f"gridood's ops run as plain PyTorch on {where}, which is slower: {reason}",
            ReferenceFallbackWarning,
            stacklevel=2,
        )
