"""The precision of the matrix products in a training step."""

import contextlib
from collections.abc import Iterator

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
    """Let a GPU round float32 products to TF32 if the precision is tf32, and otherwise not."""
    # This setting can be read whichever of torch's two APIs the program uses. `allow_tf32` and
    # `get_float32_matmul_precision` raise an error once the newer one has been used.
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    if (before == "tf32") == (precision == "tf32"):
        yield
        return
    matmul.fp32_precision = "tf32" if precision == "tf32" else "ieee"
    try:
        yield
    finally:
        # A value that was inherited from `torch.backends.fp32_precision` must be so again.
        matmul.fp32_precision = "none"
        if matmul.fp32_precision != before:
            matmul.fp32_precision = before
