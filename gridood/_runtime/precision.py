"""The precision of the matrix products in a training step."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from gridood.errors import SpecError


def check_precision(precision: str, device: torch.device) -> None:
    """Refuse TF32 on a device that would ignore it."""
    if precision != "tf32":
        return
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        expected = f"float32 or bfloat16 on {device}, since TF32 needs an Ampere or newer GPU"
        raise SpecError("precision", expected, precision)


@contextlib.contextmanager
def matmul_precision(precision: str) -> Iterator[None]:
    """Let a GPU round float32 products to TF32 if the precision is tf32, and otherwise not.

    torch has an older and a newer API for this, and reading the older raises an error while they
    disagree. Inductor reads it, so both are set.
    """
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    newer = [backend.fp32_precision for backend in backends]
    if precision != "tf32" and set(newer) <= {"none", "ieee"}:
        yield
        return
    for backend in backends:
        backend.fp32_precision = "ieee"  # This agrees with every value of the older API.
    older = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for backend, before in zip(backends, newer, strict=True):
            # A value that was inherited from `torch.backends.fp32_precision` must be so again.
            backend.fp32_precision = "none"
            if backend.fp32_precision != before:
                backend.fp32_precision = before
