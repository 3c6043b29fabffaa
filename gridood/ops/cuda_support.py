"""Whether the CUDA library, as it was built, can run on this machine's GPUs and driver."""

import ctypes
import json
import re
from collections.abc import Sequence
from pathlib import Path

import torch

# Older cards lack the shared memory: grid_code's backward pass takes 93 KB in float64.
_OLDEST_CARD = (8, 0)
# Jetson boards run no machine code but their own.
_JETSONS = ((8, 7), (10, 1))

Version = int | tuple[int, ...]  # of CUDA: 12, or (12, 8)


def _code_for(architecture: str, capability: tuple[int, int]) -> str | None:
    """`architecture` is in CMake's spelling: "80-real" is machine code, and "90" adds PTX."""
    number, special, only = re.findall(r"(\d+)([af]?)(-real|-virtual)?", architecture)[0]
    built = divmod(int(number), 10)
    same_family = capability[0] == built[0]
    if capability < built or (special and not same_family):
        return None
    if special == "a" and capability != built:
        return None
    fits = capability == built or (same_family and not {capability, built} & {*_JETSONS})
    if fits and only != "-virtual":
        return "machine code"
    return None if only == "-real" else "PTX"


def obstacle(
    architectures: Sequence[str],
    toolkit: Version,
    capabilities: Sequence[tuple[int, int]],
    driver: Version,
) -> str | None:
    """Why the library cannot run on one of these cards, if so, and the cure."""
    toolkit, driver = ((v,) if isinstance(v, int) else v for v in (toolkit, driver))
    old_driver = (
        f"gridood was built with CUDA {_dotted(toolkit)}, "
        f"but the driver supports only CUDA {_dotted(driver)}"
    )
    for capability in capabilities:
        card = _dotted(capability)
        codes = {_code_for(architecture, capability) for architecture in architectures}
        rebuild = f"install gridood again with TORCH_CUDA_ARCH_LIST={card}"
        if capability < _OLDEST_CARD:
            return (
                f"this GPU has compute capability {card}, and the kernels need "
                f"{_dotted(_OLDEST_CARD)}: choose a newer one by --device or CUDA_VISIBLE_DEVICES"
            )
        if driver[0] < toolkit[0]:
            return f"{old_driver}: upgrade the driver, or install gridood again with an older nvcc"
        if codes <= {None}:
            return f"gridood was not built for a GPU of compute capability {card}: {rebuild}"
        # Machine code runs on any driver of the toolkit's major version. PTX needs its minor too.
        if "machine code" not in codes and driver < toolkit:
            return (
                f"{old_driver}, and so cannot compile its PTX for compute capability {card}: "
                f"upgrade the driver, or {rebuild}"
            )
    return None


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _driver_version() -> tuple[int, int]:
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def errors_by_card(build_facts: Path) -> list[str | None]:
    """For each visible card, why the library cannot run on it, if so."""
    built = json.loads(build_facts.read_text())
    architectures = built["architectures"].split(";")
    toolkit, driver = tuple(map(int, str(built["toolkit"]).split("."))), _driver_version()
    return [
        obstacle(architectures, toolkit, [torch.cuda.get_device_capability(card)], driver)
        for card in range(torch.cuda.device_count())
    ]
