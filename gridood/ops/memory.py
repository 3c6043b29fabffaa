"""Running out of memory, which torch and its libraries report in several ways."""

import re
from collections.abc import Callable
from typing import Any

import torch

_FAILED_ALLOCATION = re.compile(
    r": out of memory|DefaultCPUAllocator: |std::bad_alloc|_STATUS_\w*ALLOC\w*_FAILED"
)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_FAILED_ALLOCATION.search(str(error)))


def call_native(function: Callable[..., Any], *args: Any) -> Any:
    """Make a call. A failed allocation gets its type, which the stable ABI cannot pass."""
    try:
        return function(*args)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error) and not isinstance(error, torch.OutOfMemoryError):
            raise torch.OutOfMemoryError(str(error)) from None
        raise
